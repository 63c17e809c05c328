"""Telling a change from noise, for probes whose repeats differ.

Each side is repeated, and Welch's t-test is made on a few features of every metric: its value at
the 1st, 2nd, 4th, 8th... and last step, and its mean. The p-value is Bonferroni-corrected for the
features and for the rounds of repeats, so looking again after more runs is sound.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from lossbisect.comparison.difference import Tolerance
from lossbisect.trace import Series, Trace

# The number of runs on each side, round by round.
ROUNDS = (3, 6, 12, 24)
# The chance that one comparison of two equal candidates calls them different.
ALPHA = 0.001
# A stand-in for NaN and infinity, which no mean survives.
_NOT_FINITE = 1e30


@dataclass(frozen=True)
class Feature:
    metric: str
    rank: int | None
    # None for the mean over all steps.
    step: int | None


@dataclass(frozen=True)
class Contrast:
    """One feature's difference between the sides."""

    feature: Feature
    good_mean: float
    gap: float
    error: float
    freedom: float
    spread: float

    @property
    def p_value(self) -> float:
        from scipy.special import stdtr

        return float(2 * stdtr(self.freedom, -abs(self.gap) / self.error))

    @property
    def bound(self) -> float:
        """What the true difference is smaller than, with 99% confidence."""
        from scipy.special import stdtrit

        return abs(self.gap) + float(stdtrit(self.freedom, 0.99)) * self.error


@dataclass(frozen=True)
class Assessment:
    contrasts: tuple[Contrast, ...]
    strongest: Contrast
    p_value: float

    @property
    def significant(self) -> bool:
        return self.p_value < ALPHA

    def rules_out(self, known: Contrast) -> bool:
        """Whether a change like `known` can't lie between these two."""
        return any(
            c.feature == known.feature
            and abs(c.gap) < abs(known.gap) / 2
            and c.bound < abs(known.gap)
            for c in self.contrasts
        )


def assess(
    good: Sequence[Trace], bad: Sequence[Trace], metrics: Collection[str]
) -> Assessment | None:
    """None if the runs have no step in common."""
    traces = [{(s.metric, s.rank): s for s in trace.series} for trace in (*good, *bad)]
    contrasts = []
    for key in traces[0]:
        if key[0] not in metrics or not all(key in trace for trace in traces):
            continue
        runs = [_values(trace[key]) for trace in traces]
        steps = sorted(set.intersection(*map(set, runs)))
        if not steps:
            continue
        digits = max(max(trace[key].resolution, default=0.0) for trace in traces)
        picked = {steps[2**n - 1] for n in range(len(steps).bit_length())} | {steps[-1]}
        samples: dict[int | None, list[float]] = {s: [r[s] for r in runs] for s in sorted(picked)}
        if len(steps) > 1:
            samples[None] = [math.fsum(run[s] for s in steps) / len(steps) for run in runs]
        contrasts += [
            contrast(Feature(*key, step), sample[: len(good)], sample[len(good) :], digits)
            for step, sample in samples.items()
        ]
    if not contrasts:
        return None
    strongest = min(contrasts, key=lambda one: one.p_value)
    corrected = min(1.0, strongest.p_value * len(contrasts) * len(ROUNDS))
    return Assessment(tuple(contrasts), strongest, corrected)


def contrast(
    feature: Feature, good: Sequence[float], bad: Sequence[float], digits: float = 0.0
) -> Contrast:
    means = [math.fsum(side) / len(side) for side in (good, bad)]
    # Equal values show no variance, but they were cut to a float's or the printed digits.
    least = max(digits, 1e-15 * max(map(abs, means)), 1e-70) ** 2
    variances = [
        max(least, math.fsum((value - mean) ** 2 for value in side) / (len(side) - 1))
        for side, mean in zip((good, bad), means, strict=True)
    ]
    a, b = variances[0] / len(good), variances[1] / len(bad)
    freedom = (a + b) ** 2 / (a**2 / (len(good) - 1) + b**2 / (len(bad) - 1))
    spread = math.sqrt(max(variances))
    return Contrast(feature, means[0], means[1] - means[0], math.sqrt(a + b), freedom, spread)


def is_nearer_the_bad_side(trace: Trace, known: Contrast) -> bool:
    """Whether one run lies nearer the bad side's mean, in a feature that leaves no doubt."""
    feature = known.feature
    values = trace.values_of(Series(feature.metric, (), (), rank=feature.rank))
    picked = [value for step, value in values.items() if feature.step in (None, step)]
    if not picked or abs(known.gap) < 8 * known.spread:
        return False
    return (math.fsum(picked) / len(picked) - known.good_mean) / known.gap > 0.5


def _values(series: Series) -> dict[int, float]:
    pairs = zip(series.steps, series.values, strict=True)
    return {step: value if abs(value) < _NOT_FINITE else _NOT_FINITE for step, value in pairs}


def _columns(traces: Sequence[Trace], series: Series) -> list[list[float]]:
    """For each step of the series, its values in all the runs that have it."""
    runs = [trace.values_of(series) for trace in traces]
    return [[run[step] for run in runs if step in run] for step in series.steps]


def mean_trace(traces: Sequence[Trace]) -> Trace:
    def averaged(series: Series) -> Series:
        return replace(series, values=tuple(sum(c) / len(c) for c in _columns(traces, series)))

    return replace(traces[0], series=tuple(map(averaged, traces[0].series)))


def noise_band(good: Sequence[Trace], bad: Sequence[Trace]) -> Tolerance:
    """The range of each side's repeats, whichever is wider: what the report draws as tolerance."""

    def tolerance(series: Series) -> dict[int, float]:
        sides = zip(series.steps, _columns(good, series), _columns(bad, series), strict=True)
        widths = {step: max(max(c) - min(c) for c in (a, b or a)) for step, a, b in sides}
        return {step: width for step, width in widths.items() if math.isfinite(width)}

    return tolerance
