"""Whether a difference that is not noise is only rounding.

A large, early difference is not. A small one is, only if no dtype changed and it vanishes in
float64: in low precision, or on a touchy model, real changes hide well below the floor.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import replace

from lossbisect.comparison.difference import Difference, Tolerance, differ, within
from lossbisect.comparison.dtypes import (
    DtypeChange,
    is_low_precision,
    module_change,
    operation_change,
)
from lossbisect.comparison.traces import CantRun, Traces
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.quoting import quoted
from lossbisect.trace import Series, Trace

# Size alone rules rounding out past this margin within the first steps that differ, or past a
# tenth of it when a number is off by over 10%. Fused attention reaches a margin of 11 on Pythia.
DECISIVE_MARGIN = 300
GROSS = 0.1
EARLY_STEPS = 3
WIDE_STEPS = 10
# Below float32's resolution. Rounding in float64 stays a thousand times under it.
WIDE_RTOL = 1e-7
# No value on the way to a number that agrees this far can have been narrower than float64.
FLOAT64_RTOL = 1e-12


def without_torch(good: Trace, bad: Trace, metrics: Collection[str], exact: Difference) -> Verdict:
    difference = differ(good, bad, metrics, within(FLOAT64_RTOL))
    if difference.exceeded:
        why = "No torch model was seen, so rounding couldn't be measured: any difference counts."
        return Verdict("diverged", difference, (why,), measured=False)
    why = "The numbers agree to 12 digits, which only rounding in float64 leaves."
    return Verdict("rounding", _at_first_difference(difference, exact), (why,))


def classify(
    traces: Traces,
    pair: tuple[Candidate, Candidate],
    numbers: tuple[Trace, Trace],
    metrics: Collection[str],
    exact: Difference,
    tolerance: Tolerance,
) -> Verdict:
    """`exact` is the difference with no tolerance, and `tolerance` the measured one."""
    assert exact.first_step is not None
    good, bad = numbers
    sized = differ(good, bad, metrics, tolerance)
    changed = module_change(good.dtypes, bad.dtypes)
    if sized.what != "value":
        how = "is missing" if sized.what == "missing" else "is NaN or infinite"
        why = f"{quoted(sized.metric)} {how} on one side only at step {sized.first_step}."
        return Verdict("diverged", sized, (why,), dtype_change=changed)
    until = exact.first_step + EARLY_STEPS - 1
    early = differ(good.until(until), bad.until(until), metrics, tolerance)
    margin = sized.margin_until(until)
    if margin > DECISIVE_MARGIN / (10 if early.largest_relative > GROSS else 1):
        why = "The difference is far more than a one-ulp nudge to the weights makes."
        return Verdict("diverged", sized, (why,), dtype_change=changed)

    strict = differ(good, bad, metrics, within(WIDE_RTOL))
    strict = strict if strict.exceeded else exact
    if changed is None and (sized.exceeded or is_low_precision(good.dtypes)):
        changed = operations_changed(traces, pair, exact.first_step)
    if changed is not None:
        why = f"A dtype changed, so it is not rounding: {changed}."
        return Verdict("diverged", strict, (why,), dtype_change=changed)

    reach = max(exact.first_step + WIDE_STEPS - 1, (sized.first_step or 0) + 2)
    wide = in_float64(traces.until(reach), pair, metrics, tolerance)
    if wide is None:
        why = "The probe doesn't run in float64, so rounding couldn't be ruled in or out that way."
        if sized.exceeded:
            return Verdict("diverged", sized, (why,), measured=False)
        if is_low_precision(good.dtypes):
            return Verdict("diverged", strict, (why,), measured=False)
        why = "No dtype changed, and a one-ulp nudge to the weights moves the numbers as far."
        return Verdict("rounding", _at_first_difference(sized, exact), (why,))
    if wide.exceeded:
        why = "The difference remains when both sides run in float64, so it is not rounding."
        return Verdict("diverged", sized if sized.exceeded else strict, (why,))
    why = (
        f"No dtype changed, and the difference falls from {exact.largest_relative:.1e} to "
        f"{wide.largest_relative:.1e} when both sides run in float64."
    )
    return Verdict("rounding", _at_first_difference(sized, exact), (why,))


def in_float64(
    traces: Traces,
    pair: tuple[Candidate, Candidate],
    metrics: Collection[str],
    native: Tolerance | None = None,
) -> Difference | None:
    """The difference with everything computed in float64. None if that can't be done."""
    try:
        good, bad = traces.but(wide=True).of_both(*pair)
    except CantRun:
        return None
    if any(set(trace.dtypes.values()) != {"float64"} for trace in (good, bad)):
        return None

    def tolerance(series: Series) -> dict[int, float]:
        # Training amplifies float64's rounding as it does float32's, from a far smaller start.
        amplified = native(series) if native else {}
        least = within(WIDE_RTOL)(series)
        return {step: max(limit, 1e-6 * amplified.get(step, 0.0)) for step, limit in least.items()}

    difference = differ(good, bad, metrics, tolerance)
    return difference if difference.steps_compared else None


def operations_changed(
    traces: Traces, pair: tuple[Candidate, Candidate], step: int
) -> DtypeChange | None:
    watched = traces.but(operations=True).until(step)
    watched.start(*pair)
    with contextlib.suppress(CantRun):
        return operation_change(*(watched.run(side).operations for side in pair))
    return None


def _at_first_difference(tolerated: Difference, exact: Difference) -> Difference:
    curves = tuple(replace(c, diverged=(False,) * len(c.steps)) for c in tolerated.curves)
    return replace(tolerated, curves=curves, first_step=exact.first_step, metric=exact.metric)
