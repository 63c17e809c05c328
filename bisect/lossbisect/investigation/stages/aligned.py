"""The search with the random streams aligned, since other random numbers can mask a change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.comparison import text
from lossbisect.comparison.difference import differ
from lossbisect.comparison.metrics import TEXT, metrics_of
from lossbisect.comparison.observations import Observations
from lossbisect.evidence import Coverage, shown
from lossbisect.investigation.finding import Finding, obstacle_in
from lossbisect.investigation.stages.ends import Ends


def aligned_ends(ends: Ends, findings: Sequence[Finding]) -> Ends | None:
    """The ends with their random streams aligned. None if nothing can be hidden between them."""
    found = next((one for one in findings if one.change.kind == "rng"), None)
    if found is None or len(ends.line.candidates) == 2:
        return None
    pairs = zip(ends.line.ends, (found.good, found.bad), strict=True)
    if all(ends.judge.try_evaluate(_identical, pair) for pair in pairs):
        return None  # No bit changes anywhere else in the range.
    judge = replace(ends.judge, experiment=ends.judge.experiment.but(align=True), target=None)
    verdict = judge.quick_compare(*ends.line.ends)
    return replace(ends, judge=judge.targeting(verdict), verdict=verdict)


def not_among(known: Sequence[Finding], findings: Sequence[Finding]) -> list[Finding]:
    places = {found.arrives_at for found in known}
    return [found for found in findings if found.arrives_at not in places or not found.is_change]


def with_hidden(
    findings: Sequence[Finding], aligned: Ends, hidden: Sequence[Finding]
) -> list[Finding]:
    """All the changes in order. The one of random numbers says what the aligned search showed."""
    merged, verdict = list(findings), aligned.verdict
    position = next(n for n, found in enumerate(merged) if found.change.kind == "rng")
    if blocked := verdict.blocked or obstacle_in(hidden):
        why = blocked.leaving_open("Whether it hides another change")
        merged[position] = merged[position].adding(why)
    elif verdict.agrees:
        difference, stopped_at = verdict.difference, aligned.judge.experiment.steps
        covered = Coverage(difference.metrics, difference.steps_compared, stopped_at)
        why = shown("aligned ends", covered, how="noise" if verdict.noisy else verdict.relation)
        merged[position] = merged[position].adding(why)
    merged += [found for found in hidden if found.is_change]
    return sorted(merged, key=lambda found: aligned.line.candidates.index(found.arrives_at))


def _identical(seen: Observations) -> bool:
    good, bad = seen.traces()
    by_text = seen.target is not None and seen.target.difference.metric == TEXT
    same_text = not (by_text and text.at_first_sight(seen.runs(), seen.target).first)
    return same_text and not differ(good, bad, metrics_of(good, bad).results).exceeded
