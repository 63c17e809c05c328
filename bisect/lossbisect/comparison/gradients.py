"""Two runs of the gradients probe, judged parameter by parameter."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lossbisect.comparison.tensors import Gap, gaps_between, read_manifest
from lossbisect.evidence import Evidence, shown
from lossbisect.result import GradientRow

# An error this large leaves little of the gradient's direction.
_RUINED = 0.5
# Shares of the typical parameter's gradient. A smaller gradient is mostly what is left after
# cancellation, so its error is judged against _SMALL; below _ZERO, ratios to it mean nothing.
_SMALL, _ZERO = 1e-2, 1e-6


@dataclass(frozen=True)
class _Allowance:
    # One yardstick is one draw of the rounding error; another draw may be this many times larger.
    headroom: float
    least: float
    without_yardstick: float


# From the coarsest. Many float64 models still do their softmax or rotary angles in float32.
_ALLOWANCES = {
    "bfloat16": _Allowance(4, 3e-2, 0.25),
    "float16": _Allowance(4, 4e-3, 0.05),
    "float32": _Allowance(10, 1e-4, 1e-2),
    "float64": _Allowance(10, 1e-5, 1e-4),
}


@dataclass(frozen=True)
class GradientComparison:
    """Errors are relative to the reference's norm. What can't be compared has an infinite one."""

    rows: tuple[GradientRow, ...]
    whole_error: float
    logits_error: float
    tolerance: float
    # The largest error over what it was allowed, among the parameters and the logits.
    margin: float
    margin_of: str
    diverged: bool
    forward_diverged: bool
    enters_at: str | None
    yardstick_error: float | None
    dtype_ruins: bool
    evidence: tuple[Evidence, ...]


def compare_gradients(
    reference: Path,
    candidate: Path,
    *,
    yardstick: Path | None = None,
    rtol: float | None = None,
    variant: str | None = None,
    condition: str | None = None,
) -> GradientComparison:
    """Judge `candidate` by the error that the acceptable run `yardstick` has against `reference`.

    `rtol` replaces that measured tolerance. A parameter diverges if it is missing or reshaped, or
    has a NaN or an infinity where the reference has another value.
    """
    ours, theirs = read_manifest(reference), read_manifest(candidate)
    plain_eager = (theirs.attention, theirs.wrap) == ("eager", "none")
    if yardstick is None and plain_eager and theirs.low_precision and not ours.low_precision:
        yardstick = candidate
    gaps, logits = gaps_between(reference, candidate)
    usual, usual_logits = gaps, logits
    if yardstick != candidate:
        usual, usual_logits = (
            gaps_between(reference, yardstick) if yardstick else ({}, Gap(0, error=0))
        )
    yardstick_error = _relative(list(usual.values())) if yardstick else None

    allowance = next(a for d, a in _ALLOWANCES.items() if d in (ours.precision, theirs.precision))
    # A yardstick that equals the reference has measured nothing.
    least = allowance.least if yardstick_error else allowance.without_yardstick
    headroom = allowance.headroom
    if rtol is not None:
        least, headroom = rtol, 0

    def allowed(error: float | None) -> float:
        return max(least, headroom * error) if headroom and error else least

    tolerance, typical = allowed(yardstick_error), _typical(list(gaps.values()))
    margins, rows = {}, []
    for order, (name, gap) in enumerate(gaps.items()):
        scale = max(gap.reference, _SMALL * typical * math.sqrt(gap.size))
        own = _ratio(usual[name].error, scale) if name in usual else None
        margins[name] = _ratio(_ratio(gap.error, scale), max(tolerance, allowed(own)))
        rows.append(_row(variant, condition, name, gap, typical, margins[name] > 1, order))
    logits_margin = _ratio(_relative([logits]), allowed(_relative([usual_logits])))
    margin_of, margin = max([("logits", logits_margin), *margins.items()], key=lambda pair: pair[1])
    whole_error, logits_error = _relative(list(gaps.values())), _relative([logits])
    ruins = theirs.low_precision and (yardstick_error or 0) > _RUINED
    diverged = [row.parameter for row in rows if row.diverged]

    forward = {"error": logits_error, "fault": logits.fault, "good": ours.loss, "bad": theirs.loss}
    fault = gaps[diverged[0]].fault if diverged else None
    evidence = [
        shown("gradient error", error=whole_error, tolerance=tolerance),
        shown("forward pass", None, differs=logits_margin > 1, **forward),
        shown("gradient enters", diverged=diverged, count=len(gaps), fault=fault),
    ]
    if ruins:
        dtype = theirs.precision
        evidence.append(shown("dtype ruins", dtype=dtype, error=yardstick_error, worse=diverged))
    if rtol is None and not yardstick_error:
        evidence.append(shown("default tolerance"))
    return GradientComparison(
        rows=tuple(sorted(rows, key=lambda row: -margins[row.parameter])),
        whole_error=whole_error,
        logits_error=logits_error,
        tolerance=tolerance,
        margin=margin,
        margin_of=margin_of,
        diverged=margin > 1,
        forward_diverged=logits_margin > 1,
        enters_at=diverged[0] if diverged else None,
        yardstick_error=yardstick_error,
        dtype_ruins=ruins,
        evidence=tuple(evidence),
    )


def _row(
    variant: str | None,
    condition: str | None,
    name: str,
    gap: Gap,
    typical: float,
    diverged: bool,
    order: int,
) -> GradientRow:
    root = math.sqrt(gap.size or 1)
    sized = gap.fault is None
    sizable = sized and gap.reference > _ZERO * typical * root
    pointed = sizable and gap.candidate > 0
    return GradientRow(
        variant=variant,
        condition=condition,
        parameter=name,
        cosine=max(-1.0, min(1.0, gap.dot / gap.reference / gap.candidate)) if pointed else None,
        rel_error=gap.error / gap.reference if sizable else None,
        max_abs_diff=gap.largest if sized else None,
        rms_error=gap.error / root if sized else None,
        norm_ratio=gap.candidate / gap.reference if sizable else None,
        diverged=diverged,
        backward_order=order,
    )


def _typical(gaps: Sequence[Gap]) -> float:
    """The root mean square of the median parameter's gradient."""
    sizes = [gap.reference / math.sqrt(gap.size) for gap in gaps if gap.reference]
    return statistics.median_high(sizes) if sizes else 0.0


def _relative(gaps: Sequence[Gap]) -> float:
    return _ratio(math.hypot(*(g.error for g in gaps)), math.hypot(*(g.reference for g in gaps)))


def _ratio(part: float, whole: float) -> float:
    if part == 0 or math.isinf(whole):
        return 0.0
    return part / whole if whole else math.inf
