"""A symptom and the oracle together: what the stages compare two candidates with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from lossbisect.comparison.observations import Observations
from lossbisect.comparison.verdict import Blocked, Verdict
from lossbisect.environments.model import Candidate
from lossbisect.investigation.guide import Guide
from lossbisect.investigation.oracle import Oracle
from lossbisect.runs.model import Experiment
from lossbisect.symptoms.base import Symptom

T = TypeVar("T")
Question = Callable[[Observations], T]


@dataclass(frozen=True)
class Judge:
    oracle: Oracle
    symptom: Symptom
    experiment: Experiment
    # A long run may be stopped once its steps have taken this many seconds. None never stops one.
    patience: float | None = None
    # The difference that the search is after, once its ends have shown one.
    target: Verdict | None = None
    # For a slow job: a small script that is tried first, and says which runs to make.
    guide: Guide | None = None
    _verdicts: dict[object, Verdict] = field(default_factory=dict, init=False, repr=False)

    def targeting(self, verdict: Verdict) -> Judge:
        return replace(self, target=verdict)

    def running(self, experiment: Experiment) -> Judge:
        return self if experiment == self.experiment else replace(self, experiment=experiment)

    def shortened(self, good: Candidate, step: int | None) -> Judge:
        """One whose runs stop soon after this step, if that saves time. Else this one."""
        short = self.try_evaluate(lambda seen: next(seen.growing(step)).experiment, [good])
        return self.running(short or self.experiment)

    def evaluate(
        self, question: Question[T], candidates: Sequence[Candidate], quick: bool = False
    ) -> T | Blocked:
        def in_context(seen: Observations) -> T:
            return question(replace(seen, target=self.target, quick=quick))

        return self.oracle.evaluate(in_context, candidates, self.experiment)

    def try_evaluate(self, question: Question[T], candidates: Sequence[Candidate]) -> T | None:
        """For a question that can be done without. None if it is blocked."""
        answer = self.evaluate(question, candidates)
        return None if isinstance(answer, Blocked) else answer

    def quick_compare(self, good: Candidate, bad: Candidate) -> Verdict:
        """A cheap verdict, which may steer a search and never accuses."""
        return self._verdicts.get((good, bad, False)) or self._verdict(good, bad, quick=True)

    def compare(self, good: Candidate, bad: Candidate) -> Verdict:
        """A verdict from experiments on these very two. It may rest on stored runs."""
        return self._verdict(good, bad, quick=False)

    def compare_fresh(self, good: Candidate, bad: Candidate) -> Verdict:
        """The same, with the runs of both made or reproduced in this invocation."""
        verdict = self.compare(good, bad)
        blocked = verdict.blocked or self.oracle.reproduce([good, bad], self.experiment)
        return blocked.verdict if blocked else verdict

    def differ(self, good: Candidate, bad: Candidate) -> bool | None:
        """By a quick comparison, whether the two differ as much as counts. None if that is open."""
        verdict = self.quick_compare(good, bad)
        return None if verdict.is_open else not verdict.agrees_for(self.target)

    def agree(self, good: Candidate, bad: Candidate) -> bool:
        return self.differ(good, bad) is False

    def obstacle(self, *candidates: Candidate, may_be_bad: int = 1) -> Blocked | None:
        """The first of the candidates that doesn't run. A stored failure is tried again.

        Those from position `may_be_bad` on may fail with the symptom.
        """
        runs = self.oracle.observe(candidates, self.experiment)
        for position, (candidate, run) in enumerate(zip(candidates, runs, strict=True)):
            failure = run.failure
            if failure and not (position >= may_be_bad and self.symptom.is_shown_by(failure)):
                out_of_runs = self.oracle.reproduce([candidate], self.experiment)
                return out_of_runs or Blocked(candidate, failure)
        return None

    def _verdict(self, good: Candidate, bad: Candidate, quick: bool) -> Verdict:
        if (good, bad, quick) not in self._verdicts:
            answer = self.evaluate(self.symptom.compare, (good, bad), quick)
            verdict = answer.verdict if isinstance(answer, Blocked) else answer
            self._verdicts[good, bad, quick] = verdict
        return self._verdicts[good, bad, quick]
