"""Two traces lined up by step, and held against a tolerance.

- Two NaNs agree, and so do equal infinities. Either against anything else is a divergence.
- A step or an element that only one run has is a divergence, unless the other run was stopped
  before it could get there. Between logs it is only noted.
- Numbers read from text agree when the printed digits can't tell them apart.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from lossbisect.result import Curve
from lossbisect.trace import Series, Trace

# The allowed absolute difference at each step of the good side's series.
Tolerance = Callable[[Series], dict[int, float]]


@dataclass(frozen=True)
class Difference:
    curves: tuple[Curve, ...] = ()
    # The earliest step beyond the tolerance, and its metric. None if there is none.
    first_step: int | None = None
    metric: str | None = None
    what: Literal["value", "not finite", "missing"] = "value"
    steps_compared: int = 0

    @property
    def exceeded(self) -> bool:
        return self.first_step is not None

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(curve.metric for curve in self.curves))

    @property
    def margin(self) -> float | None:
        """The largest difference over its tolerance, in the named metric or else in any."""
        curves = (curve for curve in self.curves if self.metric in (None, curve.metric))
        ratios = [gap / limit for c in curves for _, gap, limit, _ in _cells(c) if gap and limit]
        return max(filter(math.isfinite, ratios), default=None) if self.what == "value" else None

    def is_finer_than(self, part: float) -> bool:
        """Whether the tolerance is everywhere under this part of the metric's largest value."""
        cells = [list(_cells(curve)) for curve in self.curves]
        return all(
            max(cell[2] for cell in curve) <= part * max(cell[3] for cell in curve)
            for curve in cells
            if curve
        )

    def continued_by(self, longer: Difference) -> Difference:
        """With the steps that only `longer` has, each under the last tolerance measured here."""
        ours = {(curve.metric, curve.rank): curve for curve in self.curves}

        def joined(curve: Curve) -> Curve:
            start = ours.get((curve.metric, curve.rank), curve)
            count, last = len(start.steps), start.tolerance[-1]
            later = zip(curve.good[count:], curve.bad[count:], strict=True)
            beyond = tuple(a is None or b is None or not abs(a - b) <= last for a, b in later)
            tolerance = start.tolerance + (last,) * len(beyond)
            return replace(curve, tolerance=tolerance, diverged=start.diverged + beyond)

        whole = _summarise(tuple(map(joined, longer.curves)))
        return replace(self, curves=whole.curves, steps_compared=whole.steps_compared)

    def margin_until(self, last_step: int) -> float:
        cells = (cell for curve in self.curves for cell in _cells(curve) if cell[0] <= last_step)
        return max((gap / allowed for _, gap, allowed, _ in cells if allowed), default=0.0)

    @property
    def largest(self) -> float:
        gaps = (gap for curve in self.curves for _, gap, _, _ in _cells(curve))
        return max(gaps, default=0.0) if self.what == "value" else math.inf

    @property
    def largest_relative(self) -> float:
        if self.what != "value":
            return math.inf
        cells = (cell for curve in self.curves for cell in _cells(curve))
        return max((gap / size for _, gap, _, size in cells if gap), default=0.0)


def _cells(curve: Curve) -> Iterator[tuple[int, float, float, float]]:
    """Step, difference, tolerance and magnitude, wherever both sides are finite."""
    for step, a, b, allowed in zip(
        curve.steps, curve.good, curve.bad, curve.tolerance, strict=True
    ):
        if a is not None and b is not None and math.isfinite(a - b):
            yield step, abs(a - b), allowed, max(abs(a), abs(b))


def exactly(series: Series) -> dict[int, float]:
    return {}


def within(rtol: float, atol: float = 0.0) -> Tolerance:
    def tolerance(series: Series) -> dict[int, float]:
        pairs = zip(series.steps, series.values, strict=True)
        return {step: atol + rtol * abs(value) for step, value in pairs if math.isfinite(value)}

    return tolerance


def differ(
    good: Trace,
    bad: Trace,
    metrics: Collection[str],
    tolerance: Tolerance = exactly,
    gaps_count: bool = True,
) -> Difference:
    ours, theirs = (
        {(s.metric, s.rank): s for s in trace.series if s.metric in metrics}
        for trace in (good, bad)
    )
    curves = []
    for metric, rank in ours | theirs:
        empty = Series(metric, (), (), rank=rank)
        a, b = ours.get((metric, rank), empty), theirs.get((metric, rank), empty)
        # How often a library prints is no part of the computation.
        counts = gaps_count and (good.source == "printed" or not (a.resolution or b.resolution))
        reach = [_reach(t, s) if counts else -math.inf for t, s in ((good, a), (bad, b))]
        curves.append(_curve(a, b, tolerance(a), *reach))
    return _summarise(tuple(curve for curve in curves if curve.steps))


def _reach(trace: Trace, series: Series) -> float:
    """Up to which step the absence of a value means something."""
    if trace.complete:
        return math.inf
    stem = series.metric.partition("[")[0]
    siblings = (s for s in trace.series if s.metric.partition("[")[0] == stem and s.steps)
    return max((s.steps[-1] for s in siblings if s.rank == series.rank), default=-math.inf)


def _curve(
    good: Series, bad: Series, allowed: dict[int, float], good_reach: float, bad_reach: float
) -> Curve:
    a, b = (dict(zip(s.steps, s.values, strict=True)) for s in (good, bad))
    a_digits, b_digits = (dict(zip(s.steps, s.resolution, strict=False)) for s in (good, bad))
    steps = tuple(sorted(a | b))
    # Just under the sum, so that a step in the last digit is a difference.
    limits = tuple(
        allowed.get(step, 0.0) + (a_digits.get(step, 0.0) + b_digits.get(step, 0.0)) * (1 - 1e-6)
        for step in steps
    )

    def diverged(step: int, limit: float) -> bool:
        if step not in a or step not in b:
            return step <= (bad_reach if step in a else good_reach)
        x, y = a[step], b[step]
        if math.isfinite(x) and math.isfinite(y):
            return abs(x - y) > limit
        return x != y and not (math.isnan(x) and math.isnan(y))

    return Curve(
        metric=good.metric,
        steps=steps,
        good=tuple(map(a.get, steps)),
        bad=tuple(map(b.get, steps)),
        tolerance=limits,
        diverged=tuple(map(diverged, steps, limits)),
        rank=good.rank,
    )


def _summarise(curves: tuple[Curve, ...]) -> Difference:
    shared = {
        step
        for curve in curves
        for step, a, b in zip(curve.steps, curve.good, curve.bad, strict=True)
        if a is not None and b is not None
    }
    firsts = [(c.steps[c.diverged.index(True)], n) for n, c in enumerate(curves) if any(c.diverged)]
    if not firsts:
        return Difference(curves, steps_compared=len(shared))
    step, position = min(firsts)
    curve = curves[position]
    a, b = (side[curve.steps.index(step)] for side in (curve.good, curve.bad))
    if a is None or b is None:
        return Difference(curves, step, curve.metric, "missing", len(shared))
    if not math.isfinite(a - b):
        return Difference(curves, step, curve.metric, "not finite", len(shared))
    return Difference(curves, step, curve.metric, "value", len(shared))
