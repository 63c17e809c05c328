"""The few figures that show how large a difference is, as the user would have seen them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable

from lossbisect.comparison.metrics import TEXT
from lossbisect.readers.names import is_measure, words_of
from lossbisect.result import Curve, Shift
from lossbisect.runs import costs
from lossbisect.runs.journal import PRINTED
from lossbisect.trace import WEIGHTS

_MOST = 3
# A result that moved by less than this part is shown only if nothing moved ten times as far.
_SLIGHT = 1e-3


def largest_shifts(curves: Iterable[Curve]) -> tuple[Shift, ...]:
    """One for each result that moved, the most telling first."""
    shifts = [
        _shift(curve)
        for curve in curves
        if any(curve.diverged) and curve.metric not in (TEXT, costs.FAILED)
    ]
    least = min(_SLIGHT, max(map(_size, shifts), default=0.0) / 10)
    shifts = [shift for shift in shifts if _size(shift) >= least]
    # The script may never print what the recorder measures for itself.
    shifts = [shift for shift in shifts if shift.metric not in ("grad_norm", WEIGHTS)] or shifts
    by_name: dict[str, Shift] = {}
    for shift in sorted(shifts, key=_rank):
        by_name.setdefault(shift.metric.removeprefix(PRINTED).partition("[")[0], shift)
    return tuple(by_name.values())[:_MOST]


def _shift(curve: Curve) -> Shift:
    """The last value, or the one that differs most if the two end alike."""
    if curve.metric in costs.METRICS:
        good, bad = (statistics.median(filter(None, side)) for side in (curve.good, curve.bad))
        return Shift(curve.metric, good, bad)
    cells = zip(curve.steps, curve.good, curve.bad, curve.diverged, strict=True)
    apart = [
        Shift(curve.metric, good, bad, step if len(curve.steps) > 1 else None)
        for step, good, bad, diverged in cells
        if diverged
    ]
    apart = [shift for shift in apart if None not in (shift.good, shift.bad)] or apart
    largest = max(apart, key=_size)
    return apart[-1] if _size(apart[-1]) >= _size(largest) / 10 else largest


def _size(shift: Shift) -> float:
    """From 0 to 2. A value that is lacking or not finite has moved as far as one can."""
    good, bad = shift.good, shift.bad
    if good is None or bad is None or not math.isfinite(good - bad):
        return 2.0
    return abs(good - bad) / max(abs(good), abs(bad)) if good != bad else 0.0


def _rank(shift: Shift) -> tuple[bool, bool, float]:
    lacking = None in (shift.good, shift.bad)
    return lacking, not is_measure(words_of(shift.metric.partition("[")[0])), -_size(shift)
