"""The search with a setting that works, since the change that it undoes can mask a later one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.evidence import Coverage, shown
from lossbisect.investigation.finding import Finding, obstacle_in
from lossbisect.investigation.stages.ends import Ends


def ends_with_setting(ends: Ends, findings: Sequence[Finding]) -> Ends | None:
    """From the release on which a setting works to the bad end. None if there is no such range."""
    found = _first_with_setting(findings)
    if found is None or found.arrives_at not in ends.line.candidates[:-1]:
        return None
    later = ends.line.candidates[ends.line.candidates.index(found.arrives_at) :]
    line, experiment = replace(ends.line, candidates=later), found.experiment
    judge = replace(ends.judge.running(experiment.but(setting=found.working_setting)), target=None)
    verdict = judge.compare(*line.ends)
    return replace(ends, line=line, judge=judge.targeting(verdict), verdict=verdict)


def with_masked(
    ends: Ends, findings: Sequence[Finding], searched: Ends, masked: Sequence[Finding]
) -> list[Finding]:
    """All the changes in order. The one with the setting says what the search showed."""
    found, verdict = _first_with_setting(findings), searched.verdict
    assert found
    new = [one for one in masked if one.is_change]
    end = searched.line.ends[1].label
    if blocked := verdict.blocked or obstacle_in(masked):
        what = f"Whether that setting is enough on {end}"
        why = shown("no advice", what=what, cause=blocked.failure.cause)
    elif verdict.agrees:
        difference, stopped_at = verdict.difference, searched.judge.experiment.steps
        covered = Coverage(difference.metrics, difference.steps_compared, stopped_at)
        why = shown("setting holds", covered, end=end, release=found.arrives_at.label)
    else:
        why = shown("setting falls short", end=end, sure=verdict.differs)
    merged = [one.advising(why) if one is found else one for one in findings]
    merged += [one.changed(condition=found.change.setting, after_another=True) for one in new]
    order = {candidate: position for position, candidate in enumerate(ends.line.candidates)}
    return sorted(merged, key=lambda one: order.get(one.arrives_at, 0))


def _first_with_setting(findings: Sequence[Finding]) -> Finding | None:
    return next((found for found in findings if found.working_setting and found.stands), None)
