"""A boundary between two candidates, and the evidence for it, as data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.environments.stack import Stack
from lossbisect.evidence import Evidence
from lossbisect.explanation.functions import Proof
from lossbisect.result import Change, Status
from lossbisect.runs.model import Experiment


@dataclass(frozen=True)
class Finding:
    good: Candidate
    bad: Candidate
    verdict: Verdict
    experiment: Experiment
    # All but its `evidence`, which is worded at the end.
    change: Change
    # What was learnt beyond the verdict.
    evidence: tuple[Evidence, ...] = ()
    # False when noise, --max-runs or a change of stack left the cause open.
    settled: bool = True
    # Whether the two are one release on two stacks.
    one_release: bool = False
    # The stack on which its package's commits can be tried.
    stack: Stack | None = None
    # What swapping its functions showed.
    proof: Proof | None = None
    advice: tuple[Evidence, ...] = ()

    @property
    def status(self) -> Status:
        if not self.settled:
            return "inconclusive"
        several = self.one_release and len(self.change.packages) > 1
        return "ambiguous" if self.change.untested or several else "found"

    @property
    def is_rounding(self) -> bool:
        return self.change.kind == "rounding"

    @property
    def blames_its_package(self) -> bool:
        """Whether one package is accused, and it is one whose versions were searched."""
        packages = self.change.packages
        return len(packages) == 1 and packages[0] in self.bad.packages and not self.one_release

    def changed(self, **fields: Any) -> Finding:
        return replace(self, change=replace(self.change, **fields))

    def adding(self, *evidence: Evidence) -> Finding:
        return replace(self, evidence=(*self.evidence, *evidence))

    def advised_as(self, other: Finding) -> Finding:
        """A commit takes the advice that was found for its release."""
        keys = ("undone_in", "pin", "setting", "lines", "patch")
        fields = {key: getattr(other.change, key) for key in keys}
        return replace(self, advice=other.advice).changed(**fields)

    def advising(self, *advice: Evidence) -> Finding:
        return replace(self, advice=(*self.advice, *advice))


def finding(
    good: Candidate,
    bad: Candidate,
    verdict: Verdict,
    experiment: Experiment,
    package: str | None,
    untested: Sequence[str] = (),
) -> Finding:
    """`package` is the one that varies. What else differs between the two moved with it."""
    moved = good.environment().differences(bad.environment())
    difference = verdict.difference
    change = Change(
        packages=(package,) if package else moved,
        moved_with=tuple(name for name in moved if package and name != package),
        last_good=good.label,
        first_bad=bad.label,
        untested=tuple(untested),
        metric=difference.metric,
        first_step=difference.first_step,
        steps_compared=difference.steps_compared,
        margin=difference.margin,
        kind="rounding" if verdict.relation == "rounding" else "unknown",
        confidence=verdict.confidence,
        symptom=experiment.mode.measure or "numbers",
        ratio=verdict.ratio.value if verdict.ratio else None,
        ratio_interval=verdict.ratio.interval if verdict.ratio else None,
        failure=verdict.failure.cause if verdict.failure else None,
    )
    return Finding(good, bad, verdict, experiment, change)


def choose_answer(findings: Sequence[Finding], ends: Verdict | None) -> int | None:
    """The first change beyond rounding, or else the first."""
    gap = ends.difference.largest_relative if ends else 0.0

    def weight(found: Finding) -> int:
        if found.is_rounding:
            return 2
        # Where rounding can't be measured, a trifle doesn't stand before what makes the gap.
        trifle = found.verdict.difference.largest_relative < min(1e-5, gap / 1000)
        aside = found.one_release or found.verdict.better
        return 1 if (trifle and found.verdict.against == "nothing") or aside else 0

    return min(range(len(findings)), key=lambda n: weight(findings[n]), default=None)
