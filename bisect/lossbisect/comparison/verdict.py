"""What a comparison concludes, and what the user may change about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from lossbisect.comparison.difference import Difference, Tolerance, within
from lossbisect.comparison.dtypes import DtypeChange
from lossbisect.comparison.noise import Contrast
from lossbisect.errors import UsageError
from lossbisect.runs.journal import PRINTED
from lossbisect.trace import Trace


@dataclass(frozen=True)
class Verdict:
    relation: Literal["same", "rounding", "diverged", "unsure"]
    difference: Difference
    evidence: tuple[str, ...] = ()
    # False for a divergence that nothing could be measured against, as without torch.
    measured: bool = True
    dtype_change: DtypeChange | None = None
    # For a noisy probe: the test's confidence, and the feature that decided it.
    confidence: float | None = None
    contrast: Contrast | None = None

    @property
    def agrees(self) -> bool:
        return self.relation in ("same", "rounding")


@dataclass(frozen=True)
class Overrides:
    metrics: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        given = [value for value in (self.rtol, self.atol) if value is not None]
        if given and self.exact:
            raise UsageError("--exact allows no difference, so it can't go with --rtol or --atol.")
        if not all(0 <= value < float("inf") for value in given):
            raise UsageError("--rtol and --atol take a finite number from 0 up.")

    @property
    def tolerance(self) -> Tolerance | None:
        """None leaves it to be measured."""
        if self.exact or self.rtol is not None or self.atol is not None:
            return within(self.rtol or 0.0, self.atol or 0.0)
        return None

    def choose(self, good: Trace, bad: Trace) -> list[tuple[str, ...]]:
        """Sets of metrics to compare in turn: what was recorded, then the losses printed beside."""
        either = tuple(dict.fromkeys((*good.metrics, *bad.metrics)))
        shared = tuple(metric for metric in good.metrics if metric in bad.metrics)
        if self.metrics:
            return [tuple(m for name in self.metrics for m in _matching(name, either))]
        if good.source == bad.source == "printed":
            return [shared or either]
        printed = tuple(m for m in shared if m.startswith(PRINTED) and "loss" in m)
        return [tuple(m for m in either if not m.startswith(PRINTED)), printed]


def _matching(name: str, metrics: tuple[str, ...]) -> list[str]:
    for wanted in (name, PRINTED + name):
        if found := [m for m in metrics if wanted in (m, m.partition("[")[0])]:
            return found
    known = dict.fromkeys(metric.partition("[")[0] for metric in metrics)
    raise UsageError(f"There is no metric named {name}.", f"There are: {', '.join(known)}.")
