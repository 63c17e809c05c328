"""The verdict on two sets of repeats that differ among themselves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.comparison import noise
from lossbisect.comparison.difference import differ
from lossbisect.comparison.floor import least_floor
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.quoting import quoted
from lossbisect.trace import Trace

# Noise in the first steps that is under this many rounding floors is itself rounding.
_ROUNDING_NOISE = 100


def weigh(
    ours: Sequence[Trace],
    theirs: Sequence[Trace],
    means: tuple[Trace, Trace],
    metrics: Sequence[str],
    overrides: Overrides,
    sought: noise.Contrast | None,
) -> Verdict:
    """`sought` is a change known to lie in the range. "unsure" asks for more repeats."""
    count = len(ours)
    found = noise.assess(ours, theirs, metrics)
    shown = differ(*means, metrics, noise.noise_band(ours, theirs))
    lengths = [{trace.last_step for trace in side} for side in (ours, theirs)]
    if found is None or (shown.what == "missing" and list(map(len, lengths)) == [1, 1]):
        return Verdict("diverged", shown, (f"{quoted(shown.metric)} is missing on one side.",))
    best = found.strongest
    step = "the mean over all steps" if best.feature.step is None else f"step {best.feature.step}"
    figures = (
        f"over {count} runs a side, {quoted(best.feature.metric)} at {step} differs by "
        f"{abs(best.gap):.2g} against a run-to-run spread of {best.spread:.2g} "
        f"(Welch's t-test, corrected p = {found.p_value:.1g})."
    )
    if found.significant:
        if not shown.exceeded:
            first = best.feature.step or means[0].series[0].steps[0]
            shown = replace(shown, first_step=first, metric=best.feature.metric)
        why = (f"Repeats differ, but {figures}",)
        return Verdict("diverged", shown, why, confidence=1 - found.p_value, contrast=best)
    early = [c for c in found.contrasts if c.feature.step in means[0].series[0].steps[:2]]
    least = min(_ROUNDING_NOISE * least_floor(means[0]), 2e-3)
    faint = bool(early) and all(c.spread <= least * abs(c.good_mean) for c in early)
    kinds = [len({repr(trace.series) for trace in side}) for side in (ours, theirs)]
    if count > noise.ROUNDS[0] and sorted(kinds) == [1, count] and not faint:
        steady = "good" if kinds[0] == 1 else "bad"
        why = (f"The {steady} side repeats exactly in {count} runs, and the other never does.",)
        return Verdict("diverged", differ(ours[0], theirs[0], metrics), why)
    allowed = overrides.atol or 0.0, overrides.rtol or 0.0
    if (
        (sought is not None and found.rules_out(sought))
        or (faint and count > noise.ROUNDS[0])
        or all(c.bound <= allowed[0] + allowed[1] * abs(c.good_mean) for c in found.contrasts)
    ):
        why = (f"Repeats differ, and the two sides agree within that noise: {figures}",)
        return Verdict("same", replace(shown, first_step=None, metric=None), why)
    return Verdict("unsure", shown, (f"Noise swamps any difference: {figures}",))
