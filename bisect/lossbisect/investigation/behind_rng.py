"""Searching again with the random streams aligned, since other random numbers can mask a change."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lossbisect.comparison.observations import Observations
from lossbisect.evidence import Coverage, shown
from lossbisect.investigation.bisect import first_other_bit
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.spaces import Line, Space


def behind_the_random_numbers(
    judge: Judge,
    space: Space,
    line: Line,
    findings: Sequence[Finding],
    explain: Callable[[Judge, Sequence[Finding]], list[Finding]],
) -> list[Finding]:
    found = list(findings)
    position = next((n for n, one in enumerate(found) if one.change.kind == "rng"), None)
    if position is None or len(line.candidates) == 2:
        return found
    sides = found[position].good, found[position].bad
    if all(judge.ask(_identical, pair) is True for pair in zip(line.ends, sides, strict=True)):
        return found  # No bit changes anywhere else in the range.
    aligned = judge.but(align=True)
    ends = aligned.screen(*line.ends)
    more: list[Finding] | Blocked = []
    if isinstance(ends, Blocked):
        more = ends
    elif ends.agrees:
        metrics = tuple(curve.metric for curve in ends.difference.curves)
        covered = Coverage(metrics, ends.difference.steps_compared, judge.experiment.steps)
        how = "noise" if ends.noisy else ends.relation
        found[position] = found[position].adding(shown("aligned ends", covered, how=how))
    elif ends.relation == "diverged":
        aligned = aligned.seeking(ends)
        more = space.search(aligned, line)
    if isinstance(more, Blocked):
        why = shown("failed", what="Whether it hides another change", cause=more.failure.cause)
        found[position] = found[position].adding(why)
        return found
    known = {one.bad.label for one in found}
    found += explain(aligned, [one for one in more if one.bad.label not in known])
    labels = [candidate.label for candidate in line.candidates]
    return sorted(found, key=lambda one: labels.index(one.bad.label))


def _identical(seen: Observations) -> bool:
    return first_other_bit(seen) is None and len({run.text.lines for run in seen.runs()}) == 1
