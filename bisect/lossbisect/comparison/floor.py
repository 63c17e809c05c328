"""How far rounding alone moves each metric at each step, from a run with nudged weights."""

from __future__ import annotations

import math

from lossbisect.comparison.difference import Tolerance
from lossbisect.comparison.dtypes import EPSILON, narrowest
from lossbisect.trace import Series, Trace

# The tolerance is this many times the floor, since one nudge is one sample of it.
SAFETY = 10
# The floor at a step is the largest seen from this many steps before it to this many after.
_BEFORE, _AFTER = 10, 2


def least_floor(trace: Trace) -> float:
    """The relative floor when a nudge happens to move nothing."""
    dtype = narrowest(trace.dtypes)
    # In low precision, a mean over many values moves by far less than one value's ulp.
    return EPSILON[dtype] * (1 if dtype in ("float32", "float64") else 0.1)


def measured_tolerance(baseline: Trace, nudged: Trace | None) -> Tolerance:
    least = least_floor(baseline)
    others = {(s.metric, s.rank): s for s in nudged.series} if nudged else {}

    def tolerance(series: Series) -> dict[int, float]:
        other = others.get((series.metric, series.rank))
        moved = dict(zip(other.steps, other.values, strict=True)) if other else {}
        floors = [
            max(_finite(abs(value - moved.get(step, value))), _finite(least * abs(value)))
            for step, value in zip(series.steps, series.values, strict=True)
        ]
        return {
            step: SAFETY * max(floors[max(0, position - _BEFORE) : position + _AFTER + 1])
            for position, step in enumerate(series.steps)
        }

    return tolerance


def _finite(value: float) -> float:
    return value if math.isfinite(value) else 0.0
