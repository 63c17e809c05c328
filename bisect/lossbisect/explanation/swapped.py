"""Which numbers the bad release gives with some of its code swapped for the old."""

from __future__ import annotations

from dataclasses import replace

from lossbisect.comparison import noise
from lossbisect.comparison.difference import differ
from lossbisect.comparison.metrics import DEVICE, TEXT, metrics_of
from lossbisect.comparison.observations import BAD, GOOD, Criterion, Observations
from lossbisect.explanation.functions import Trial

PATCHED = 2


def judge_patch(seen: Observations, criterion: Criterion) -> Trial:
    """The good numbers count as back only if the criterion finds so over the whole run."""
    assert seen.sought
    if seen.experiment.mode.measure or seen.sought.difference.metric in (TEXT, DEVICE):
        return _by_the_criterion(seen, criterion)
    for view in seen.growing(seen.sought.step):
        if (trial := _judge(view, criterion)).outcome != "good":
            break
    return trial


def _by_the_criterion(seen: Observations, criterion: Criterion) -> Trial:
    assert seen.sought
    verdict = criterion(seen.of(GOOD, PATCHED))
    if verdict.ratio and (verdict.agrees or verdict.better):
        # That was enough to steer by. The figure that is reported comes from more runs.
        verdict = criterion(replace(seen.of(GOOD, PATCHED), proving=True))
    if verdict.agrees_for(seen.sought) or verdict.better:
        texts = seen.sought.difference.metric == TEXT and verdict.relation == "same"
        plain = "succeeds" if seen.sought.failure else "text" if texts else verdict.relation
        return Trial("good", how=verdict.ratio or plain, covered=seen.coverage(verdict.difference))
    if seen.experiment.mode.measure:
        return Trial("bad" if verdict.relation == "diverged" else "other")
    return Trial(
        "bad" if len({run.text.lines for run in seen.of(BAD, PATCHED).runs()}) == 1 else "other"
    )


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
