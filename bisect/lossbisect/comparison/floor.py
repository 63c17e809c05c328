"""How far rounding alone moves each metric at each step, from runs with perturbed weights."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lossbisect.comparison.difference import Tolerance
from lossbisect.comparison.dtypes import EPSILON, narrowest
from lossbisect.trace import Series, Trace

# The tolerance is this many times the floor, since one perturbed run is one sample of it.
SAFETY = 10
# The floor at a step is the largest seen from this many steps before it to this many after.
_BEFORE, _AFTER = 10, 2


def least_floor(trace: Trace) -> float:
    """The relative floor when a perturbation happens to move nothing."""
    dtype = narrowest(trace.dtypes)
    # In low precision, a mean over many values moves by far less than one value's ulp.
    return EPSILON[dtype] * (1 if dtype in ("float32", "float64") else 0.1)


def measured_tolerance(baseline: Trace, samples: Sequence[Trace]) -> Tolerance:
    """`samples` differ from `baseline` by rounding, or by noise."""
    least = least_floor(baseline)

    def tolerance(series: Series) -> dict[int, float]:
        own = baseline.values_of(series)
        others = [sample.values_of(series) for sample in samples]
        floors = [
            max(
                _finite(least * abs(value)),
                0.0,
                *(_finite(abs(own.get(step, math.nan) - o.get(step, math.nan))) for o in others),
            )
            for step, value in zip(series.steps, series.values, strict=True)
        ]
        return {
            step: SAFETY * max(floors[max(0, position - _BEFORE) : position + _AFTER + 1])
            for position, step in enumerate(series.steps)
        }

    return tolerance


def _finite(value: float) -> float:
    return value if math.isfinite(value) else 0.0
