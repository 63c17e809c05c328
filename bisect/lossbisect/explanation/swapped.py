"""Which numbers the bad release gives with some of its code swapped for the old."""

from __future__ import annotations

from lossbisect.comparison import noise
from lossbisect.comparison.difference import differ
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.observations import BAD, GOOD, Criterion, Observations
from lossbisect.explanation.functions import Trial

PATCHED = 2


def judge_patch(seen: Observations, criterion: Criterion) -> Trial:
    """The good numbers count as back only if the criterion finds so over the whole run."""
    assert seen.sought
    for view in seen.growing(seen.sought.step):
        if (trial := _judge(view, criterion)).outcome != "good":
            break
    return trial


def _judge(seen: Observations, criterion: Criterion) -> Trial:
    assert seen.sought
    good, bad, patched = seen.traces()
    names = (*metrics_of(good, bad).results, seen.sought.difference.metric or "")
    if not differ(bad, patched, names).exceeded:
        return Trial("bad")
    if (known := seen.sought.contrast) and noise.is_nearer_the_bad_side(patched, known):
        return Trial("bad")
    verdict = criterion(seen.of(GOOD, PATCHED))
    # A difference that only the gradients show gives the criterion nothing to tell apart.
    telling = verdict.relation == "same" or not criterion(seen.of(GOOD, BAD)).agrees
    # What the patched release doesn't report at all has not come back.
    complete = set(names) & set(good.metrics) <= set(patched.metrics)
    if verdict.agrees_for(seen.sought) and telling and complete:
        how = "noise" if verdict.noisy else verdict.relation
        return Trial("good", how=how, covered=seen.coverage(verdict.difference))
    gap, left = (differ(bad, side, names).largest_relative for side in (good, patched))
    return Trial("bad" if left <= gap / 1000 < float("inf") else "other")
