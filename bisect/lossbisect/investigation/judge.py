"""A criterion and the oracle together: what the stages compare two candidates with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from lossbisect.comparison.observations import Criterion, Observations
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.investigation.oracle import Blocked, Oracle
from lossbisect.runs.model import WHOLE, Experiment

T = TypeVar("T")


@dataclass(frozen=True)
class Judge:
    oracle: Oracle
    criterion: Criterion
    experiment: Experiment = WHOLE
    # The difference that the search is after, once its ends have shown one.
    sought: Verdict | None = None
    # A guess at whether two candidates agree. It only orders a search.
    alike: Callable[[Candidate, Candidate], bool] = lambda *_: False
    _verdicts: dict[object, Verdict | Blocked] = field(default_factory=dict, init=False, repr=False)

    @property
    def on_numbers(self) -> bool:
        """Whether runs record numbers, which the experiments on steps, dtypes and seeds need."""
        return not self.experiment.mode.measure

    def seeking(self, verdict: Verdict) -> Judge:
        return replace(self, sought=verdict)

    def but(self, **mode: Any) -> Judge:
        return replace(self, experiment=self.experiment.but(**mode), sought=None)

    def shortened(self, good: Candidate, step: int | None) -> Judge:
        """One whose runs stop soon after this step, if that saves time. Else this one."""
        short = self.ask(lambda seen: next(seen.growing(step)).experiment, [good])
        if isinstance(short, Blocked) or short == self.experiment:
            return self
        return replace(self, experiment=short)

    def ask(
        self,
        question: Callable[[Observations], T],
        candidates: Sequence[Candidate],
        screening: bool = False,
    ) -> T | Blocked:
        def in_context(seen: Observations) -> T:
            return question(replace(seen, sought=self.sought, screening=screening))

        return self.oracle.ask(in_context, candidates, self.experiment)

    def screen(self, good: Candidate, bad: Candidate) -> Verdict | Blocked:
        """A cheap verdict, which may steer a search and is never reported."""
        return self._verdict(good, bad, screening=True)

    def compare(self, good: Candidate, bad: Candidate) -> Verdict | Blocked:
        """A verdict from experiments on these very two. It may rest on stored runs."""
        return self._verdict(good, bad, screening=False)

    def confirm(self, good: Candidate, bad: Candidate) -> Verdict | Blocked:
        """The same, with the runs of both made or reproduced in this invocation."""
        verdict = self.compare(good, bad)
        if isinstance(verdict, Blocked):
            return verdict
        return self.oracle.reproduce([good, bad], self.experiment) or verdict

    def agree(self, good: Candidate, bad: Candidate) -> bool:
        verdict = self.screen(good, bad)
        return isinstance(verdict, Verdict) and verdict.agrees_for(self.sought)

    def _verdict(self, good: Candidate, bad: Candidate, screening: bool) -> Verdict | Blocked:
        if (good, bad, screening) not in self._verdicts:
            known = self._verdicts.get((good, bad, False))
            self._verdicts[good, bad, screening] = known or self.ask(
                self.criterion, (good, bad), screening
            )
        return self._verdicts[good, bad, screening]
