"""What kind a change is, by experiment: line up the random numbers, then widen the dtypes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from lossbisect.comparison import noise, rounding
from lossbisect.comparison.difference import differ
from lossbisect.comparison.dtypes import DtypeChange
from lossbisect.comparison.judge import Judge
from lossbisect.comparison.traces import CantRun, Traces
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.environments.model import Candidate
from lossbisect.quoting import quoted
from lossbisect.result import Kind
from lossbisect.runs.model import Draws
from lossbisect.trace import Trace

Pair = tuple[Candidate, Candidate]


@dataclass(frozen=True)
class Classification:
    kind: Kind
    evidence: tuple[str, ...] = ()


def classify(traces: Traces, pair: Pair, verdict: Verdict) -> Classification:
    metrics = tuple(dict.fromkeys(curve.metric for curve in verdict.difference.curves))
    overrides = Overrides(metrics)
    if not verdict.evidence:  # The user's own tolerance decided, and may have let rounding through.
        measured = Judge(traces, overrides).compare(*pair)
        if measured.relation == "rounding":
            return Classification("rounding", measured.evidence)
        verdict = measured if measured.relation == "diverged" else verdict
    if verdict.relation == "rounding":
        return Classification("rounding")
    if traces.mode.align:
        return _by_precision(traces, pair, verdict, metrics)
    aligned = traces.but(align=True)
    aligned.start(*pair)
    try:
        good, bad = (aligned.run(side).draws for side in pair)
    except CantRun:
        return Classification("unknown", ("The probe doesn't run with its streams aligned.",))
    if good.history == bad.history:
        return _by_precision(traces, pair, verdict, metrics)
    lined_up = Judge(aligned, overrides).compare(*pair)
    if lined_up.agrees:
        how = "are identical" if lined_up.relation == "same" else "agree to rounding"
        outcome = f"With the random streams aligned, the numbers {how}."
        return Classification("rng", (_other_draws(good, bad), outcome))
    if lined_up.relation == "unsure":
        return Classification("unknown", lined_up.evidence)
    found = _by_precision(aligned, pair, verdict, metrics)
    remains = "The random numbers differ too, but the difference remains with them aligned."
    return Classification(found.kind, (*found.evidence, remains))


def _other_draws(good: Draws, bad: Draws) -> str:
    for line in good.by_line | bad.by_line:
        before, after = good.by_line.get(line, 0), bad.by_line.get(line, 0)
        if before != after and line:
            how = "fewer" if after < before else "more"
            return f"{line} now draws {how} random numbers: {after:,}, from {before:,}."
    return "The two sides draw their random numbers in another order, or from other seeds."


def _by_precision(
    traces: Traces, pair: Pair, verdict: Verdict, metrics: Collection[str]
) -> Classification:
    native = traces.of_both(*pair)
    if not all(trace.dtypes for trace in native):
        why = "Without a torch model, the probe can't be rerun in float64 to tell more."
        return Classification("unknown", (why,))
    wide = rounding.in_float64(traces, pair, metrics)
    if wide is None:
        return Classification("unknown", ("The probe doesn't run in float64, which would tell.",))
    changed = verdict.dtype_change
    gap = differ(*native, metrics).largest_relative
    # A constant kept in a checkpoint's own dtype can leave a trace of itself in float64.
    if wide.exceeded and not (changed and wide.largest_relative < 1e-3 * min(gap, 1e-2)):
        why = "The two compute different things: in float64 they still differ" + (
            f", by {wide.largest_relative:.1e}." if wide.what == "value" else "."
        )
        return Classification("behaviour", (why,))
    step = verdict.difference.first_step or 1
    changed = changed or rounding.operations_changed(traces, pair, step)
    closeness = f"to {wide.largest_relative:.0e}" if wide.largest_relative else "exactly"
    agreement = f"In float64 the two agree {closeness}"
    if changed is None:
        why = f"{agreement}, yet no changed dtype was seen, and it is too large for rounding."
        return Classification("unknown", (why,))
    reference = traces.but(wide=True).of(pair[0])
    return Classification("precision", _precision(agreement, changed, native, reference, metrics))


def _precision(
    agreement: str,
    changed: DtypeChange,
    native: tuple[Trace, Trace],
    reference: Trace,
    metrics: Collection[str],
) -> tuple[str, ...]:
    losses = [metric for metric in metrics if "loss" in metric] or metrics
    good, bad = (
        differ(reference, side, losses, gaps_count=False).largest_relative for side in native
    )
    figures = f"the good side is off by up to {good:.1e} and the bad side by {bad:.1e}"
    if min(good, bad) > max(good, bad) / 1.5:
        nearer = f"Neither side is clearly nearer the float64 reference: {figures}."
    else:
        side = "good" if good < bad else "bad"
        nearer = f"The {side} side is nearer the float64 reference: {figures}."
    return f"{agreement}, so the mathematics is the same, but {changed}.", nearer


def across_seeds(traces: Traces, pair: Pair, metric: str, seeds: int) -> str:
    """Whether the bad side ends up worse under many seeds, or merely different."""
    shifted = [traces.but(seed=seed) for seed in range(seeds)]
    for one in shifted:
        one.start(*pair)

    def ending(trace: Trace) -> float:
        values = next(s.values for s in trace.series if s.metric == metric)
        tail = values[-max(1, len(values) // 4) :]
        return sum(tail) / len(tail)

    good, bad = ([ending(one.of(side)) for one in shifted] for side in pair)
    if len(set(good)) == len(set(bad)) == 1:
        return f"Shifting the seeds leaves {quoted(metric)} unchanged, so --seeds tells nothing."
    test = noise.contrast(noise.Feature(metric, None, None), good, bad)
    figures = (
        f"over {seeds} seeds, {quoted(metric)} in the last quarter of the run averages "
        f"{test.good_mean:.4g} on the good side and {test.good_mean + test.gap:.4g} on the bad "
        f"(spread {test.spread:.2g}; Welch's t-test, p = {test.p_value:.2g})."
    )
    if not test.p_value < 0.01:
        return f"The bad side is merely different, as far as these seeds show: {figures}"
    direction = ("better", "worse") if "loss" in metric else ("lower", "higher")
    return f"The bad side is {direction[test.gap > 0]} across seeds: {figures}"
