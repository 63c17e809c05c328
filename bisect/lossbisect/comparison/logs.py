"""The criterion for two traces, when nothing can be run to measure a tolerance."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from lossbisect.comparison.difference import Difference, Tolerance, differ, exactly, within
from lossbisect.comparison.dtypes import is_low_precision, module_change
from lossbisect.comparison.floor import measured_tolerance
from lossbisect.comparison.rounding import FLOAT64_RTOL
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.errors import UsageError
from lossbisect.evidence import Coverage, Evidence, shown
from lossbisect.quoting import listed
from lossbisect.result import Curve
from lossbisect.trace import Trace


def same_traces(
    traces: tuple[Trace, Trace], labels: tuple[str, str], overrides: Overrides, runs: bool
) -> Verdict:
    """`runs` says that both are stored runs, between which a missing step is a divergence."""
    a, b = traces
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
    if not difference.steps_compared or not difference.exceeded:
        if why := _why_unsure(traces, labels, difference):
            return Verdict("unsure", difference, (why,))
        printed = any(s.resolution for t in traces for s in t.series if s.metric in metrics)
        facts = {"metrics": metrics, "steps": difference.steps_compared, "printed": printed}
        covered = Coverage(metrics, difference.steps_compared)
        why = shown("logs agree", covered, tolerated=overrides.rtol or overrides.atol, **facts)
        return Verdict("same", difference, (why,))
    evidence = _not_finite(difference, labels)
    if retyped := module_change(a.dtypes, b.dtypes):
        evidence += (shown("dtype changed", change=retyped),)
    elif overrides.tolerance is None:
        tolerated = differ(a, b, metrics, _least_rounding(a, b), gaps_count=runs)
        if not tolerated.exceeded:
            drawn = replace(tolerated, first_step=difference.first_step, metric=difference.metric)
            return Verdict("rounding", drawn, (*evidence, shown("below rounding")))
    return Verdict(
        "diverged", difference, evidence, "tolerance" if overrides.tolerance else "nothing"
    )


def _least_rounding(a: Trace, b: Trace) -> Tolerance:
    if a.dtypes and b.dtypes and not is_low_precision(a.dtypes):
        return measured_tolerance(a, ())
    return within(FLOAT64_RTOL)


def _pairs(curve: Curve) -> list[tuple[int, float, float]]:
    cells = zip(curve.steps, curve.good, curve.bad, strict=True)
    return [(step, a, b) for step, a, b in cells if a is not None and b is not None]


def _why_unsure(
    traces: tuple[Trace, Trace], labels: tuple[str, str], found: Difference
) -> Evidence | None:
    sides = list(zip(labels, traces, strict=True))
    if not set(traces[0].metrics) & set(traces[1].metrics):
        return shown("no common metric", sides=sides)
    # An accuracy that agrees can't vouch for losses that were never set side by side.
    curves = [curve for curve in found.curves if curve.metric == "loss"] or found.curves
    values = [a for curve in curves for _, a, _ in _pairs(curve)]
    if not values:
        return shown("no common step", sides=sides)
    return None if any(map(math.isfinite, values)) else shown("no numbers")


def unpartnered(
    traces: tuple[Trace, Trace], labels: tuple[str, str], found: Difference, chosen: bool
) -> Iterator[Evidence]:
    """What only one of two logs has. `chosen` says that --metric named what to compare."""
    for side, label in enumerate(labels):
        alone = {
            step
            for curve in found.curves
            for step, other in zip(curve.steps, (curve.bad, curve.good)[side], strict=True)
            if other is None
        }
        if alone:
            yield shown("lone steps", label=label, steps=sorted(alone))
        own = [metric for metric in traces[side].metrics if metric not in traces[1 - side].metrics]
        if own and not chosen:
            yield shown("lone metrics", label=label, metrics=own)


def _not_finite(found: Difference, labels: tuple[str, str]) -> tuple[Evidence, ...]:
    """The first step at which only one side has a finite number, if there is one."""
    odd = [
        (step, curve.metric, labels[math.isfinite(a)], b if math.isfinite(a) else a)
        for curve in found.curves
        for step, a, b in _pairs(curve)
        if math.isfinite(a) != math.isfinite(b)
    ]
    return tuple(
        shown("not finite", step=step, metric=metric, label=label, value=value)
        for step, metric, label, value in sorted(odd)[:1]
    )
