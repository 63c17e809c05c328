"""Two candidates that were compared, and the evidence on them, as data."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lossbisect.comparison.verdict import Blocked, Verdict
from lossbisect.environments.model import Candidate, Setting
from lossbisect.environments.stack import Stack
from lossbisect.errors import Untestable
from lossbisect.evidence import Evidence
from lossbisect.explanation.functions.find import Proof
from lossbisect.investigation.records import run_name
from lossbisect.result import Change, GradientRow, Status, Table
from lossbisect.runs.model import Experiment

# A relative difference is a trifle when it is under the first, and under that part of the ends'.
_TRIFLE, _TRIFLING_PART = 1e-5, 1e-3


@dataclass(frozen=True)
class Finding:
    good: Candidate
    bad: Candidate
    verdict: Verdict
    experiment: Experiment
    # All but its `evidence`, which is worded at the end.
    change: Change
    table: Table
    # The candidate of the searched line that brings the change. A commit has its release's.
    arrives_at: Candidate
    # False for two that agree, or that couldn't be compared.
    is_change: bool = True
    # What was learnt beyond the verdict.
    evidence: tuple[Evidence, ...] = ()
    # False when noise, --max-runs or a change of stack left the cause open.
    settled: bool = True
    # For a guess: whether the user was told of it.
    announced: bool = False
    # Whether the two are one release on two stacks.
    one_release: bool = False
    # False for one that a later change takes back, and for one that takes an earlier one back.
    stands: bool = True
    # Whether it leads nearer to the good end.
    mends: bool = False
    # The stack on which its package's commits can be tried.
    stack: Stack | None = None
    # What swapping its functions showed.
    proof: Proof | None = None
    advice: tuple[Evidence, ...] = ()
    # The setting that was seen to work, as the recorder takes it.
    working_setting: str = ""
    # For `compare`: the condition that both ran under, each parameter's gradient, and their sum.
    condition: Setting = ()
    gradients: tuple[GradientRow, ...] = ()
    gist: Evidence | None = None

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
    def dtype_changed(self) -> bool:
        place = self.change.location
        return bool(self.verdict.dtype_change or (place and place.good_dtype != place.bad_dtype))

    @property
    def blames_its_package(self) -> bool:
        """Whether one package is accused, and it is one whose versions were searched."""
        packages = self.change.packages
        return len(packages) == 1 and packages[0] in self.bad.packages and not self.one_release

    @property
    def names_a_release(self) -> bool:
        """Or a commit: whether it points at one version of one package."""
        return self.status == "found" and self.blames_its_package

    def changed(self, **fields: Any) -> Finding:
        return replace(self, change=replace(self.change, **fields))

    def adding(self, *evidence: Evidence) -> Finding:
        return replace(self, evidence=(*self.evidence, *evidence))

    def advised_as(self, other: Finding) -> Finding:
        """A commit takes the advice that was found for its release."""
        keys = ("undone_in", "pin", "setting", "lines", "patch")
        fields = {key: getattr(other.change, key) for key in keys}
        advised = replace(self, advice=other.advice, working_setting=other.working_setting)
        return advised.changed(**fields)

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
    moved: tuple[str, ...] = ()
    with contextlib.suppress(Untestable):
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
        ratio=verdict.ratio.value if verdict.ratio else None,
        ratio_interval=verdict.ratio.interval if verdict.ratio else None,
        failure=verdict.failure.cause if verdict.failure else None,
    )
    names = run_name(good, experiment.mode), run_name(bad, experiment.mode)
    table = Table(good.label, bad.label, difference.curves, good_run=names[0], bad_run=names[1])
    is_change = verdict.differs
    return Finding(good, bad, verdict, experiment, change, table, bad, is_change, settled=is_change)


def obstacle_in(findings: Sequence[Finding]) -> Blocked | None:
    """Why the first pair that couldn't be compared couldn't."""
    return next((found.verdict.blocked for found in findings if found.verdict.blocked), None)


def choose_answer(findings: Sequence[Finding], ends: Verdict | None) -> int | None:
    """The first change beyond rounding, or else the first."""
    gap = ends.difference.largest_relative if ends else 0.0

    def weight(found: Finding) -> int:
        if found.is_rounding:
            return 2
        # Where rounding can't be measured, a trifle doesn't stand before what makes the gap.
        trifle = found.verdict.difference.largest_relative < min(_TRIFLE, gap * _TRIFLING_PART)
        aside = found.one_release or found.verdict.better
        return 1 if (trifle and found.verdict.against == "nothing") or aside else 0

    changes = (position for position, found in enumerate(findings) if found.is_change)
    return min(changes, key=lambda n: weight(findings[n]), default=None)


def main_of(findings: Sequence[Finding]) -> int | None:
    """Of the changes that the bad end suffers from, the one with the largest share of the gap."""
    real = [n for n, found in enumerate(findings) if found.is_change and not found.is_rounding]
    standing = [n for n, found in enumerate(findings) if found.stands and not found.mends]
    if shares := {n: share for n in standing if (share := findings[n].change.share) is not None}:
        return max(shares, key=shares.__getitem__)
    first = next((n for n in real if n in standing), None)
    return None if [first] == real[:1] else first
