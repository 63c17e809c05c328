"""The verdict on two traces when nothing can be run to measure a tolerance."""

from __future__ import annotations

import math
from dataclasses import replace

from lossbisect.comparison.difference import Difference, Tolerance, differ, exactly, within
from lossbisect.comparison.dtypes import is_low_precision, module_change
from lossbisect.comparison.floor import measured_tolerance
from lossbisect.comparison.rounding import FLOAT64_RTOL
from lossbisect.comparison.verdict import Overrides
from lossbisect.errors import UsageError
from lossbisect.quoting import quoted
from lossbisect.report.wording import figure, listed
from lossbisect.result import Change, Curve, Kind, Outcome, Result, Table
from lossbisect.trace import Trace


def judge_numbers(
    traces: tuple[Trace, Trace], labels: tuple[str, str], overrides: Overrides, runs: bool
) -> Outcome:
    """`runs` says that both are stored runs, between which a missing step is a divergence."""
    (a, b), (good, bad) = traces, labels
    shared = tuple(metric for metric in a.metrics if metric in b.metrics)
    tolerance = overrides.tolerance or exactly
    choices = overrides.metrics_of(a, b).without_repeats if runs else [shared]
    if overrides.metrics:
        choices = [overrides.metrics_of(a, b).results]
    differing = (m for m in choices if differ(a, b, m, tolerance, gaps_count=runs).exceeded)
    metrics = next(differing, choices[0]) if len(choices) > 1 else choices[0]
    for label, trace in zip(labels, traces, strict=True):
        if overrides.metrics and not runs and (absent := set(metrics) - set(trace.metrics)):
            raise UsageError(
                f"{label} has no {min(absent)}.", f"Its metrics are: {listed(trace.metrics)}."
            )
    difference = differ(a, b, metrics, tolerance, gaps_count=runs)
    notes = () if runs else _unpartnered(traces, labels, difference, bool(overrides.metrics))

    def ending(result: Result, shown: Difference) -> Outcome:
        table = Table(good, bad, shown.curves, result.answer)
        return Outcome(replace(result, notes=(*notes, *result.notes)), (table,) * bool(metrics))

    if not difference.steps_compared or not difference.exceeded:
        if why := _why_unsure(traces, labels, difference):
            message = f"No definite answer for {good} and {bad}: {why}."
            return ending(Result("compare", "inconclusive", message, 4), difference)
        count = difference.steps_compared
        message = f"Same: {good} and {bad} agree on {count:,} shared step{'s' * (count != 1)}"
        message += f", in {listed([quoted(metric) for metric in metrics], 6)}"
        if overrides.rtol or overrides.atol:
            message += ", within the tolerance given"
        elif any(s.resolution for trace in traces for s in trace.series if s.metric in metrics):
            message += ", as far as the printed digits can tell"
        return ending(Result("compare", "same", f"{message}."), difference)

    retyped = module_change(a.dtypes, b.dtypes)
    kind: Kind = "unknown"
    evidence = [*_not_finite(difference, labels), *[f"A dtype changed: {retyped}."] * bool(retyped)]
    if overrides.tolerance is None and not retyped:
        tolerated = differ(a, b, metrics, _least_rounding(a, b), gaps_count=runs)
        if not tolerated.exceeded:
            kind = "rounding"
            evidence.append("The difference is below the least that rounding makes.")
            difference = replace(
                tolerated, first_step=difference.first_step, metric=difference.metric
            )
    change = Change(
        (),
        good,
        bad,
        metric=difference.metric,
        first_step=difference.first_step,
        steps_compared=difference.steps_compared,
        margin=difference.margin,
        kind=kind,
        evidence=tuple(evidence),
    )
    if kind == "rounding":
        message = f"Same: {good} and {bad} differ only by rounding."
        return ending(Result("compare", "same", message, answer=0, changes=(change,)), difference)
    message = (
        f"Diverged: {bad} leaves {good} at step {change.first_step}, in {quoted(change.metric)}."
    )
    result = Result("compare", "diverged", message, 1, answer=0, changes=(change,))
    if overrides.tolerance is None:
        limit = "Nothing was run, so rounding wasn't measured. --rtol says what is close enough."
        result = replace(result, notes=(limit,))
    return ending(result, difference)


def _least_rounding(a: Trace, b: Trace) -> Tolerance:
    if a.dtypes and b.dtypes and not is_low_precision(a.dtypes):
        return measured_tolerance(a, ())
    return within(FLOAT64_RTOL)


def _pairs(curve: Curve) -> list[tuple[int, float, float]]:
    cells = zip(curve.steps, curve.good, curve.bad, strict=True)
    return [(step, a, b) for step, a, b in cells if a is not None and b is not None]


def _why_unsure(traces: tuple[Trace, Trace], labels: tuple[str, str], found: Difference) -> str:
    sides = list(zip(labels, traces, strict=True))
    if not set(traces[0].metrics) & set(traces[1].metrics):
        held = "; ".join(f"{label} has {listed(trace.metrics, 6)}" for label, trace in sides)
        return f"they have no metric in common ({held})"
    # An accuracy that agrees can't vouch for losses that were never set side by side.
    curves = [curve for curve in found.curves if curve.metric == "loss"] or found.curves
    values = [a for curve in curves for _, a, _ in _pairs(curve)]
    if not values:
        spans = "; ".join(
            f"{label} has steps {min((s.steps[0] for s in t.series if s.steps), default=0)} to "
            f"{t.last_step}{', by rank' * any(s.rank is not None for s in t.series)}"
            for label, t in sides
        )
        return f"they have no step in common ({spans})"
    return "" if any(map(math.isfinite, values)) else "every number is NaN or infinite on both"


def _unpartnered(
    traces: tuple[Trace, Trace], labels: tuple[str, str], found: Difference, chosen: bool
) -> tuple[str, ...]:
    notes = []
    for side, label in enumerate(labels):
        alone = {
            step
            for curve in found.curves
            for step, other in zip(curve.steps, (curve.bad, curve.good)[side], strict=True)
            if other is None
        }
        if alone:
            steps = listed([str(step) for step in sorted(alone)], 8)
            notes.append(
                f"No partner, so not compared: step{'s' * (len(alone) > 1)} {steps} of {label}."
            )
        own = [metric for metric in traces[side].metrics if metric not in traces[1 - side].metrics]
        if own and not chosen:
            notes.append(f"Only in {label}, so not compared: {listed(own, 8)}.")
    return tuple(notes)


def _not_finite(found: Difference, labels: tuple[str, str]) -> list[str]:
    """A sentence for the first step at which only one side has a finite number, if any."""
    odd = [
        (step, curve.metric, labels[math.isfinite(a)], b if math.isfinite(a) else a)
        for curve in found.curves
        for step, a, b in _pairs(curve)
        if math.isfinite(a) != math.isfinite(b)
    ]
    return [
        f"At step {step}, {quoted(metric)} is {figure(value)} in {label} only."
        for step, metric, label, value in sorted(odd)[:1]
    ]
