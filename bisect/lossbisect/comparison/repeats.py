"""The verdict on two candidates whose repeats differ among themselves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.comparison import noise, rounding
from lossbisect.comparison.difference import Difference, differ, within
from lossbisect.comparison.floor import least_floor, measured_tolerance
from lossbisect.comparison.metrics import Metrics, Names
from lossbisect.comparison.observations import Observations, need
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.evidence import shown
from lossbisect.trace import Trace

# Noise that is under this many rounding floors is itself rounding.
_ROUNDING_NOISE = 100
# A rerun shows agreement only while amplified noise stays under this part of each number.
_CLEAR = 1e-3


def under_noise(seen: Observations, metrics: Metrics, names: Names, given: Overrides) -> Verdict:
    """More repeats are made for as long as they can settle it."""
    for count in noise.ROUNDS:
        rounds = [seen.but(repeat=number) for number in range(count)]
        need(*rounds)
        ours, theirs = zip(*(one.traces() for one in rounds), strict=True)
        means = noise.mean_trace(ours), noise.mean_trace(theirs)
        band = noise.noise_band(ours, theirs)
        drawn = [differ(*means, group, band) for group in (*metrics.groups, names)]
        apart = next((one for one in drawn if one.exceeded), drawn[-1])
        found = noise.assess(ours, theirs, names)
        lengths = [len({trace.last_step for trace in side}) for side in (ours, theirs)]
        if found is None or (apart.what == "missing" and lengths == [1, 1]):
            why = shown("one-sided", metric=apart.metric, what="missing", step=apart.first_step)
            return Verdict("diverged", apart, (why,), noisy=True)
        figures = {"runs": count, "contrast": found.strongest, "p": found.p_value}
        if found.significant:
            verdict = _significant(seen, means, metrics, found, apart, given)
            evidence = (shown("significant", None, **figures), *verdict.evidence)
            return replace(verdict, evidence=evidence, noisy=True, confidence=1 - found.p_value)
        least = min(_ROUNDING_NOISE * least_floor(means[0]), 2e-3)
        level = replace(drawn[-1], first_step=None, metric=None)
        if _agree(seen, found, given) or _quiet((*ours, *theirs), names, least):
            why = shown("within the noise", seen.coverage(level), **figures)
            return Verdict("same", level, (why,), noisy=True)
        faint = _quiet([trace.until(2) for trace in (*ours, *theirs)], metrics.training, least)
        if faint and (verdict_in_wider := _in_wider_dtype(seen, metrics, ours, apart)):
            return verdict_in_wider
        kinds = [
            len({repr([t.values_of(s) for s in t.series if s.metric in names]) for t in side})
            for side in (ours, theirs)
        ]
        if count > noise.ROUNDS[0] and sorted(kinds) == [1, count] and not faint:
            why = shown("one side repeats", side="good" if kinds[0] == 1 else "bad", runs=count)
            return Verdict("diverged", differ(ours[0], theirs[0], names), (why,), noisy=True)
        if faint and count > noise.ROUNDS[0]:
            break  # Training has amplified it, and no number of repeats will see through that.
    return Verdict("unsure", apart, (shown("swamped", None, **figures),), noisy=True)


def _significant(
    seen: Observations,
    means: tuple[Trace, Trace],
    metrics: Metrics,
    found: noise.Assessment,
    apart: Difference,
    given: Overrides,
) -> Verdict:
    """A difference beyond the noise may still be rounding."""
    feature = found.strongest.feature
    if not apart.exceeded:
        apart = replace(apart, first_step=feature.step or 1, metric=feature.metric)
    step = apart.first_step if apart.metric in metrics.training else None
    verdict = Verdict("diverged", apart, step=step, contrast=found.strongest)
    if given.tolerance is not None:
        return replace(verdict, against="tolerance")
    for group in metrics.groups:
        if (exact := differ(*means, group)).exceeded:
            stepwise = group == metrics.training
            exact = apart if apart.metric in group else exact
            question = rounding.Question(*means, group, exact, step, stepwise)
            measured = rounding.classify(seen, seen, question)
            if measured.relation == "diverged":
                return replace(verdict, dtype_change=measured.dtype_change)
            verdict = replace(verdict, evidence=verdict.evidence or measured.evidence)
    return replace(verdict, relation="rounding") if verdict.evidence else verdict


def _agree(seen: Observations, found: noise.Assessment, given: Overrides) -> bool:
    if seen.target and seen.target.contrast and found.rules_out(seen.target.contrast):
        return True
    atol, rtol = given.atol or 0.0, given.rtol or 0.0
    return all(one.bound <= atol + rtol * abs(one.good_mean) for one in found.contrasts)


def _quiet(traces: Sequence[Trace], names: Names, rtol: float) -> bool:
    """Whether all the runs agree this closely at every step."""
    differences = [differ(traces[0], other, names, within(rtol)) for other in traces[1:]]
    return all(found.steps_compared and not found.exceeded for found in differences)


def _in_wider_dtype(
    seen: Observations, metrics: Metrics, ours: Sequence[Trace], apart: Difference
) -> Verdict | None:
    """Noise that starts as rounding starts a billion times smaller in float64."""
    floor = measured_tolerance(ours[0], ours[1:])
    reruns = [rounding.in_wider_dtype(seen, seen, g, ours[0], floor, True) for g in metrics.groups]
    for group, rerun in zip(metrics.groups, reruns, strict=True):
        if rerun and (wider := rerun.difference).exceeded:
            step = wider.first_step if group == metrics.training else None
            marked = replace(apart, first_step=wider.first_step, metric=wider.metric)
            why = shown("remains", dtype=rerun.dtype)
            return Verdict("diverged", marked, (why,), step=step, noisy=True)
    clear = all(rerun and rerun.difference.is_finer_than(_CLEAR) for rerun in reruns)
    # A change of dtype vanishes there too.
    if (first := reruns[0]) and clear and not rounding.operations_changed(seen):
        why = shown("noise vanishes", first.covered, dtype=first.dtype)
        return Verdict("same", replace(apart, first_step=None, metric=None), (why,), noisy=True)
    return None
