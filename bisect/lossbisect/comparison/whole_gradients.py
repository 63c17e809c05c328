"""The criterion for the gradients probe, which holds every parameter against a yardstick."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.comparison.difference import differ, within
from lossbisect.comparison.dtypes import module_change
from lossbisect.comparison.gradients import GradientComparison, compare_gradients
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.observations import BAD, GOOD, Observations
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import shown
from lossbisect.runs.model import Run


@dataclass(frozen=True)
class GradientVerdict:
    verdict: Verdict
    measured: GradientComparison
    # A side whose repeats differ too much to tell.
    noisy_side: int | None


def same_gradients(
    seen: Observations, order: tuple[int, int], perturbed: bool, rtol: float | None
) -> GradientVerdict:
    """`order` has the reference first. A third side is the yardstick, if need be `perturbed`."""
    yardstick, failed = None, []
    for side in seen.sides[2:]:
        plain = seen.of(side).but(perturb=int(perturbed))
        if failure := plain.failure():
            failed.append(shown("failed", what="The acceptable error", cause=failure.cause))
        else:
            yardstick = tensors_of(plain.runs()[0])
    base, judged = map(tensors_of, seen.of(*order).runs())
    measured = compare_gradients(base, judged, yardstick=yardstick, rtol=rtol)
    noisy = _noisy_side(seen.of(GOOD, BAD)) if measured.diverged else None
    verdict = _verdict(seen.of(GOOD, BAD), measured)
    if noisy is not None or (measured.dtype_ruins and not measured.diverged):
        verdict = replace(verdict, relation="unsure")
    return GradientVerdict(replace(verdict, evidence=(*verdict.evidence, *failed)), measured, noisy)


def tensors_of(run: Run) -> Path:
    return Path(run.folder or "") / "artifacts"


def _verdict(seen: Observations, measured: GradientComparison) -> Verdict:
    a, b = seen.traces()
    metrics = metrics_of(a, b).results
    exact, sized = differ(a, b, metrics), differ(a, b, metrics, within(measured.tolerance))
    # The parameters decide, and the metrics only illustrate.
    drawn = sized if sized.exceeded else exact
    evidence = measured.evidence
    if measured.diverged:
        return Verdict(
            "diverged", drawn, evidence, step=1, dtype_change=module_change(a.dtypes, b.dtypes)
        )
    curves = tuple(replace(c, diverged=(False,) * len(c.steps)) for c in sized.curves)
    equal = not (measured.whole_error or measured.logits_error)
    return Verdict("same" if equal else "rounding", replace(drawn, curves=curves), evidence)


def _noisy_side(seen: Observations) -> int | None:
    """A side whose own repeat would make as large a difference acceptable."""
    again = seen.but(repeat=1, tensors=False).traces()
    for side, other in ((GOOD, BAD), (BAD, GOOD)):
        first = seen.traces()[side]
        if differ(first, again[side], metrics_of(first, again[side]).results).exceeded:
            repeat = tensors_of(seen.of(side).but(repeat=1).runs()[0])
            own = compare_gradients(*map(tensors_of, seen.of(side, other).runs()), yardstick=repeat)
            if own.yardstick_error and not own.diverged:
                return side
    return None
