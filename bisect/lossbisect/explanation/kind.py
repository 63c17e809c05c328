"""What kind a change is, by experiment: line up the random numbers, then widen the dtypes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from lossbisect.comparison import rounding, text
from lossbisect.comparison.difference import differ
from lossbisect.comparison.dtypes import is_low_precision
from lossbisect.comparison.metrics import DEVICE, TEXT, Names, metrics_of
from lossbisect.comparison.numbers import Numbers
from lossbisect.comparison.observations import Observations
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.evidence import Evidence, shown
from lossbisect.result import Kind
from lossbisect.runs.model import Draws
from lossbisect.trace import Series

# What is left in float64 is faint when it is under this part of the gap, or of a large gap.
_FAINT, _LARGE_GAP = 1e-3, 1e-2


@dataclass(frozen=True)
class Classification:
    kind: Kind
    evidence: tuple[Evidence, ...] = ()


def classify(seen: Observations, chosen: Names = ()) -> Classification:
    """Of the target difference. Any kind but `behaviour` must hold for the whole run."""
    assert seen.target
    verdict = seen.target
    if verdict.difference.metric == DEVICE:
        return Classification("unknown")
    if verdict.against == "tolerance":  # It may have let rounding through.
        measured = Numbers(Overrides(chosen))(replace(seen, target=None))
        if measured.relation == "rounding":
            return Classification("rounding", measured.evidence)
        verdict = measured if measured.relation == "diverged" else verdict
    if verdict.relation == "rounding":
        return Classification("rounding")
    for view in seen.growing(None if verdict.dtype_change else verdict.step):
        if (found := _by_randomness(view, verdict, chosen)).kind == "behaviour":
            break
    return found


def _by_randomness(seen: Observations, verdict: Verdict, chosen: Names) -> Classification:
    if seen.experiment.mode.align:
        return _by_precision(seen, verdict, chosen)
    aligned = seen.but(align=True)
    if failure := aligned.failure():
        what = "Whether only the random numbers differ"
        return Classification("unknown", (shown("failed", what=what, cause=failure.cause),))
    good, bad = (run.draws for run in aligned.runs())
    if good.history == bad.history:
        return _by_precision(seen, verdict, chosen)
    lined_up = Numbers(Overrides(chosen))(replace(aligned, quick=True))
    if lined_up.agrees:
        covered = aligned.coverage(lined_up.difference)
        agreement = shown("aligned", covered, how="noise" if lined_up.noisy else lined_up.relation)
        return Classification("rng", (_other_draws(good, bad), agreement))
    if lined_up.relation == "unsure":
        return Classification("unknown", lined_up.evidence)
    found = _by_precision(aligned, replace(lined_up, dtype_change=verdict.dtype_change), chosen)
    return Classification(found.kind, (*found.evidence, shown("remains aligned")))


def _other_draws(good: Draws, bad: Draws) -> Evidence:
    for line in good.by_line | bad.by_line:
        before, after = good.by_line.get(line, 0), bad.by_line.get(line, 0)
        if before != after and line:
            return shown("draw count", line=line, before=before, after=after)
    return shown("draw order")


def _by_precision(seen: Observations, verdict: Verdict, chosen: Names) -> Classification:
    native = good, bad = seen.traces()
    if not (good.dtypes and bad.dtypes):
        return Classification("unknown", (shown("no torch"),))
    if verdict.difference.metric == TEXT:
        return _of_text(seen, verdict)
    coarser = bad if is_low_precision(bad.dtypes) else good
    metrics = metrics_of(good, bad, chosen)
    doubtful = tuple(name for name in metrics.doubtful if name == verdict.difference.metric)
    changed, reruns = verdict.dtype_change, []

    def floor(series: Series) -> dict[int, float]:
        return next(rounding.floors(seen.or_twins(metrics.results), good))(series)

    for group in filter(None, (*metrics.groups, doubtful)):
        rerun = rounding.in_wider_dtype(seen, seen, group, coarser, floor)
        if rerun is None:
            return Classification("unknown", (shown("no wider dtype"),))
        wider, gap = rerun.difference, differ(good, bad, group).largest_relative
        # A constant kept in a checkpoint's own dtype can leave a trace of itself in float64.
        faint = wider.largest_relative < _FAINT * min(gap, _LARGE_GAP)
        if wider.exceeded and not (faint and (changed or rounding.operations_changed(seen))):
            why = shown("other computation", dtype=rerun.dtype, gap=wider.largest_relative)
            return Classification("behaviour", (why,))
        reruns.append(rerun)
    first = reruns[0]
    figures = {"dtype": first.dtype, "gap": max(r.difference.largest_relative for r in reruns)}
    changed = changed or rounding.operations_changed(seen)
    if changed is None:
        return Classification(
            "unknown", (shown("too large for rounding", first.covered, **figures),)
        )
    losses = [name for name in metrics.results if "loss" in name][:1] or metrics.groups[0]
    errors = [
        differ(first.good, side, losses, gaps_count=False).largest_relative for side in native
    ]
    agreement = shown("other dtype", first.covered, change=changed, **figures)
    nearer = shown("nearer", dtype=first.dtype, good=errors[0], bad=errors[1])
    return Classification("precision", (agreement, nearer))


def _of_text(seen: Observations, verdict: Verdict) -> Classification:
    dtype, wider = text.in_wider_dtype(replace(seen, target=verdict))
    if wider is None:
        return Classification("unknown", (shown("no wider dtype"),))
    # Beside the very same training, other text may be only another way of printing.
    if wider.first and seen.traces()[0].training_steps:
        return Classification("unknown", (shown("remains", dtype=dtype),))
    if wider.first:
        return Classification("behaviour", (shown("other computation", dtype=dtype, gap=math.inf),))
    if changed := verdict.dtype_change or rounding.operations_changed(seen):
        why = shown("other dtype", wider.covered, change=changed, dtype=dtype, gap=0.0)
        return Classification("precision", (why,))
    return Classification("unknown")
