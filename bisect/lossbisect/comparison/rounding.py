"""Whether a difference that is not noise is only rounding.

A large, early difference is not. Any other is, only if no dtype changed and it vanishes over the
whole run in a wider dtype: in low precision, or on a touchy model, real changes hide well below
the floor. Where no wider dtype runs, nothing is called rounding.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lossbisect.comparison.difference import Difference, Tolerance, differ, within
from lossbisect.comparison.dtypes import (
    EPSILON,
    DtypeChange,
    is_low_precision,
    module_change,
    narrowest,
    operation_change,
)
from lossbisect.comparison.floor import measured_tolerance
from lossbisect.comparison.metrics import Names
from lossbisect.comparison.observations import Observations
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Coverage, shown
from lossbisect.trace import Series, Trace

# Size alone rules rounding out past this margin within the first steps that differ, or past a
# tenth of it when a number is off by over 10%. Fused attention reaches a margin of 11 on Pythia.
DECISIVE_MARGIN = 300
GROSS = 0.1
EARLY_STEPS = 3
# What counts as agreement in each wider dtype: far below the resolution of the next narrower.
WIDER_RTOL = {"float64": 1e-7, "float32": 1e-4}
# A rewritten formula may round this many times worse than the floor's own safety allows for.
_HEADROOM = {"float64": 1e3, "float32": 10.0}
# No value on the way to a number that agrees this far can have been narrower than float64.
FLOAT64_RTOL = 1e-12
# One perturbed run is one sample of the floor, so up to this many are made before it is passed.
PERTURBED_RUNS = 3


@dataclass(frozen=True)
class Question:
    good: Trace
    bad: Trace
    metrics: Names
    # The difference with no tolerance.
    exact: Difference
    # The first training step in which any bit differs.
    step: int | None
    # Whether the metrics are those of the training steps.
    stepwise: bool


@dataclass(frozen=True)
class Rerun:
    """The difference with the computation in a wider dtype."""

    # As a sentence names it.
    dtype: str
    difference: Difference
    covered: Coverage
    good: Trace


def classify(seen: Observations, twins: Observations, question: Question) -> Verdict:
    """`twins` is `seen` with stand-ins allowed."""
    for view in seen.growing(question.step if question.stepwise else None):
        steps = view.experiment.steps if view is not seen else None
        asked = replace(question, good=question.good.until(steps), bad=question.bad.until(steps))
        verdict = _classify(view, twins.until(steps), asked)
        if verdict.relation == "diverged":
            break
    step = verdict.difference.first_step if question.stepwise else None
    if view is not seen:  # The report shows all the steps that there are.
        later = differ(question.good, question.bad, question.metrics, within(WIDER_RTOL["float64"]))
        verdict = replace(verdict, difference=verdict.difference.continued_by(later))
    return replace(verdict, step=step)


def _classify(seen: Observations, twins: Observations, question: Question) -> Verdict:
    good, bad, metrics, exact = question.good, question.bad, question.metrics, question.exact
    if not (good.dtypes and bad.dtypes):
        return _without_torch(seen, question)
    tolerance = next(floors(twins, good))
    sized = differ(good, bad, metrics, tolerance)
    changed = module_change(good.dtypes, bad.dtypes)
    if sized.what != "value":
        why = shown("one-sided", metric=sized.metric, what=sized.what, step=sized.first_step)
        return Verdict("diverged", sized, (why,), dtype_change=changed)
    if question.stepwise and _is_decisive(question, sized, tolerance):
        return Verdict("diverged", sized, (shown("decisive"),), dtype_change=changed)

    experiments = twins if seen.quick else seen
    strict = differ(good, bad, metrics, within(WIDER_RTOL["float64"]))
    strict = strict if strict.exceeded else exact
    rerun = None if changed else in_wider_dtype(experiments, twins, metrics, good, tolerance)
    if rerun and (wider := rerun.difference).exceeded:
        # Rounding may come first, and the change proper later.
        late = replace(strict, first_step=wider.first_step, metric=wider.metric)
        fits = sized.exceeded and (sized.first_step or 0) >= (wider.first_step or 0)
        return Verdict("diverged", sized if fits else late, (shown("remains", dtype=rerun.dtype),))
    if changed := changed or operations_changed(experiments):
        why = shown("retyped", change=changed)
        return Verdict("diverged", strict, (why,), dtype_change=changed)
    if rerun is None:
        found = sized if sized.exceeded else strict
        return Verdict("diverged", found, (shown("may be rounding"),), against="nothing")
    sizes = {
        "before": differ(good, bad, metrics).largest_relative,
        "after": rerun.difference.largest_relative,
    }
    why = shown("vanishes", rerun.covered, dtype=rerun.dtype, **sizes)
    return Verdict("rounding", _at_first_difference(sized, exact), (why,))


def _is_decisive(question: Question, sized: Difference, tolerance: Tolerance) -> bool:
    until = (question.exact.first_step or 0) + EARLY_STEPS - 1
    sides = question.good.until(until), question.bad.until(until)
    gross = differ(*sides, question.metrics, tolerance).largest_relative > GROSS
    return sized.margin_until(until) > DECISIVE_MARGIN / (10 if gross else 1)


def _without_torch(seen: Observations, question: Question) -> Verdict:
    found = differ(question.good, question.bad, question.metrics, within(FLOAT64_RTOL))
    if found.exceeded:
        return Verdict("diverged", found, (shown("no torch"),), against="nothing")
    why = shown("twelve digits", seen.coverage(found))
    return Verdict("rounding", _at_first_difference(found, question.exact), (why,))


def floors(seen: Observations, baseline: Trace) -> Iterator[Tolerance]:
    """The tolerance as one, two and three perturbed runs of the good side measure it."""
    samples: list[Trace] = []
    for number in range(1, PERTURBED_RUNS + 1):
        perturbed = seen.good.but(perturb=number)
        samples += [] if perturbed.failure() else perturbed.traces()
        yield measured_tolerance(baseline, samples)


def in_wider_dtype(
    seen: Observations,
    twins: Observations,
    metrics: Names,
    native: Trace,
    floor: Tolerance,
    noisy: bool = False,
) -> Rerun | None:
    """None if no dtype that is wider than that of `native` runs, or can tell."""
    for dtype, rtol in WIDER_RTOL.items():
        wider = seen.but(precision=dtype)
        if dtype == "float32" and not noisy and (rerun := _in_passes(seen, metrics, native)):
            return rerun
        if dtype == "float32" and not is_low_precision(native.dtypes):
            break
        if wider.failure():
            continue
        good, bad = wider.traces()
        found = differ(good, bad, metrics, within(rtol))
        if not (_were_in(dtype, metrics, good, bad) and found.steps_compared):
            continue
        # Training amplifies any rounding, in time, until it is as large as the native one.
        if found.exceeded and found.what == "value" and (noisy or not _is_sudden(found, good)):
            for measured in floors(twins.but(precision=dtype), good):
                found = differ(good, bad, metrics, _amplified(dtype, measured, floor))
                if not found.exceeded or _is_far_beyond(found):
                    break
        return Rerun(dtype, found, wider.coverage(found), good)
    return None


def _in_passes(seen: Observations, metrics: Names, native: Trace) -> Rerun | None:
    """For a model that doesn't fit in float64: only its forward and backward passes are."""
    wider = seen.but(precision="float64", passes_only=True)
    if wider.good.failure() or wider.failure():
        return None
    good, bad = wider.traces()
    tolerance = within(WIDER_RTOL["float64"])
    found = differ(good, bad, metrics, tolerance)
    # A library that writes into a weight's wider copy is no longer training the same model.
    alike = not differ(native.until(1), good.until(1), ["loss"], within(GROSS)).exceeded
    # Gradients and updates are still rounded, so only the first loss can show a real change.
    settled = (
        not found.exceeded or differ(good.until(1), bad.until(1), ["loss"], tolerance).exceeded
    )
    if alike and settled and _were_in("float64", metrics, good, bad) and found.steps_compared:
        name = "float64 (the weights and the optimizer aside)"
        return Rerun(name, found, wider.coverage(found), good)
    return None


def _were_in(dtype: str, metrics: Names, *sides: Trace) -> bool:
    took = all(EPSILON[narrowest(side.dtypes)] <= EPSILON[dtype] for side in sides)
    return took and bool(set(metrics).intersection(*(side.metrics for side in sides)))


def _is_sudden(found: Difference, good: Trace) -> bool:
    """Too early in the training to have been amplified."""
    stepwise = found.metric in ("loss", "grad_norm") and (found.first_step or 0) <= EARLY_STEPS
    return narrowest(good.dtypes) == "float64" and (stepwise or good.training_steps <= EARLY_STEPS)


def _is_far_beyond(found: Difference) -> bool:
    return (found.margin or 0) > DECISIVE_MARGIN


def _amplified(dtype: str, measured: Tolerance, native: Tolerance) -> Tolerance:
    def tolerance(series: Series) -> dict[int, float]:
        floor, ceiling = measured(series), native(series)
        return {
            step: max(least, floor[step], min(_HEADROOM[dtype] * floor[step], ceiling.get(step, 0)))
            for step, least in within(WIDER_RTOL[dtype])(series).items()
        }

    return tolerance


def operations_changed(seen: Observations) -> DtypeChange | None:
    """A plain run shows the dtypes of its first step's modules. This one shows all, throughout."""
    watched = seen.but(operations=True)
    if watched.failure():
        return None
    good, bad = watched.runs()
    # A stored run may have gone further than was asked, and counted more.
    if good.stopped_at != bad.stopped_at:
        good, bad = replace(watched, experiment=replace(watched.experiment, steps=None)).runs()
    outputs = module_change(*(trace.dtypes for trace in watched.traces()))
    return outputs or operation_change(good.operations, bad.operations)


def _at_first_difference(tolerated: Difference, exact: Difference) -> Difference:
    curves = tuple(replace(c, diverged=(False,) * len(c.steps)) for c in tolerated.curves)
    return replace(tolerated, curves=curves, first_step=exact.first_step, metric=exact.metric)
