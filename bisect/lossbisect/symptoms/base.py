"""What an investigation asks of a symptom. Only `name` and `compare` have no default."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from lossbisect.comparison.observations import GOOD, Observations, Unavailable
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.evidence import Evidence
from lossbisect.explanation.functions.contract import Trial
from lossbisect.explanation.inspection import Inspection, hints_from
from lossbisect.explanation.kind import Classification
from lossbisect.result import Change
from lossbisect.runs.model import WHOLE, Experiment, Failure

# The side of a cure's candidate, which follows the good and the bad one.
CURE = 2


@dataclass(frozen=True)
class Gaps:
    """How far two candidates are from the good one, at most. Infinite where a value is lacking."""

    metric: str
    before: float
    after: float


@dataclass(frozen=True)
class Symptom(ABC):
    """Each method that takes `Observations` is pure, and asks for the runs that it reads."""

    overrides: Overrides = field(default_factory=Overrides)

    # As --symptom takes it.
    name: ClassVar[str]
    # Those of --metric, --exact, --atol, --rtol and --seeds that mean something for it.
    options: ClassVar[tuple[str, ...]] = ()

    # The experiment.

    experiment: ClassVar[Experiment] = WHOLE
    # Whether a run that is stopped after some steps can show it.
    stops_early: ClassVar[bool] = False
    # False where a run's outcome depends on the state of the machine.
    reuses_stored_runs: ClassVar[bool] = True
    # Whether other runs, or installs, would disturb a run.
    runs_alone: ClassVar[bool] = False
    # About how many runs it takes to judge one candidate.
    runs_per_candidate: ClassVar[int] = 1

    def is_shown_by(self, failure: Failure) -> bool:
        """Whether a failed run shows the symptom. Any other failure makes it untestable."""
        return False

    def without_noise(self, seen: Observations) -> Experiment:
        """An experiment in which two noisy ends repeat, or else the present one."""
        return seen.experiment

    # The criterion.

    # Whether a quick comparison is wrong at times, so that a bisection has to be checked.
    quick_may_err: ClassVar[bool] = False

    @abstractmethod
    def compare(self, seen: Observations) -> Verdict:
        """An agreement counts as a cure only if its `difference` says how much was compared."""

    def at_first_sight(self, seen: Observations) -> Verdict:
        """The difference that one run of each side shows. It is never more than "unsure"."""
        return Verdict("unsure")

    def is_plain_to_see(self, seen: Observations) -> bool:
        """Whether the difference at first sight is large enough to be announced unchecked."""
        return False

    def sure_to_need(self, seen: Observations) -> Experiment | None:
        """An experiment that `compare` will want of the good one of two ends that differ."""
        return None

    def nearer_end(self, seen: Observations) -> Literal["good", "bad"] | None:
        """The sides are two ends that differ at first sight, and a candidate between them."""
        return None

    def judge_cure(self, seen: Observations) -> Trial:
        """The sides are the good one, the bad one, and the bad one with a cure."""
        verdict = self.compare(seen.of(GOOD, CURE))
        if verdict.agrees or verdict.better:
            return Trial("good", how=self.cured(verdict), covered=seen.coverage(verdict.difference))
        return Trial("bad" if verdict.relation == "diverged" else "other")

    def gaps(self, seen: Observations) -> Gaps | None:
        """The sides are the good one, one that differs from it, and a later one."""
        return None

    def share(self, seen: Observations, change: Verdict) -> float | None:
        """A change's part of the gap. The sides are the two ends, and then the change's two."""
        return None

    def remarks(self, seen: Observations) -> list[Evidence]:
        """What else the runs of two ends show, when they don't diverge."""
        return []

    # The explanation.

    # Whether `inspect` finds the tensor or the module in which a change first shows.
    has_a_place: ClassVar[bool] = False
    # Whether the bad side is plainly the worse one, so that a change can't be a bug fix.
    bad_is_worse: ClassVar[bool] = True

    def cheapest_inspection(self, seen: Observations) -> Experiment:
        return seen.experiment

    def inspect(self, seen: Observations) -> Inspection:
        """Run both sides so as to learn what code they use, and where to look first."""
        inspected = seen.but(inspect=1)
        self.failures(inspected)
        return Inspection(inspected.attempts(), hints_from(*inspected.attempts()))

    def classify(self, seen: Observations) -> Classification:
        return Classification("unknown")

    def failures(self, seen: Observations) -> list[Failure | None]:
        """How each side failed. One that fails otherwise than the target does is untestable."""
        known = seen.target.failure if seen.target else None
        found = seen.failures(
            lambda failure: self.is_shown_by(failure) and (not known or known.is_like(failure))
        )
        sought = known or next(filter(None, found), None)
        for side, run in zip(seen.sides, seen.attempts(), strict=True):
            if skipped := run.skipping(sought):
                raise Unavailable(side, skipped)
        return found

    # The words.

    def what_changes(self, change: Change) -> str:
        return f"the {self.name} changes"

    def description(self, change: Change) -> str:
        """A sentence on the bad side for the headline, if there is more to say than its kind."""
        return ""

    def restoring(self, change: Change) -> str:
        """What restoring the proved functions does, for the headline."""
        return "undoes it"

    def cured(self, verdict: Verdict) -> str:
        """What a cure was seen to do. `{over}` stands for how far it was tested."""
        return "brings the good result back {over}"

    def no_change(self, good: str, bad: str, verdict: Verdict) -> str:
        if verdict.better:
            return f"Nothing got worse: {bad} takes less {self.name} than {good}."
        return f"No change: {good} and {bad} take about the same {self.name}."
