"""The numbers of one run, or of one log."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import Literal

# What the recorder takes from torch at each step, and once the run is over.
TRAINING = ("loss", "grad_norm")
WEIGHTS = "weight_norm_change"


@dataclass(frozen=True)
class Series:
    """One metric of one process, in rising order of step."""

    metric: str
    steps: tuple[int, ...]
    values: tuple[float, ...]
    # For numbers read from text: half a unit of each value's last digit. Else empty.
    resolution: tuple[float, ...] = ()
    rank: int | None = None

    def until(self, step: int) -> Series:
        count = bisect_right(self.steps, step)
        return replace(
            self,
            steps=self.steps[:count],
            values=self.values[:count],
            resolution=self.resolution[:count],
        )


@dataclass(frozen=True)
class Trace:
    series: tuple[Series, ...]
    source: Literal["recorded", "printed"] = "recorded"
    # The floating dtypes of each module's outputs and of the weights, such as "bfloat16,float32".
    dtypes: dict[str, str] = field(default_factory=dict)
    # False when the probe was stopped before its own end.
    complete: bool = True

    @property
    def last_step(self) -> int:
        return max((series.steps[-1] for series in self.series if series.steps), default=0)

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(series.metric for series in self.series))

    @property
    def training_steps(self) -> int:
        recorded = self.series if self.source == "recorded" else ()
        return max((s.steps[-1] for s in recorded if s.metric in TRAINING and s.steps), default=0)

    def values_of(self, like: Series) -> dict[int, float]:
        """This trace's values, by step, for the metric and rank of `like`."""
        found = (s for s in self.series if (s.metric, s.rank) == (like.metric, like.rank))
        return {step: v for s in found for step, v in zip(s.steps, s.values, strict=True)}

    def until(self, step: int | None) -> Trace:
        if step is None or step >= self.last_step:
            return self
        kept = (series.until(step) for series in self.series)
        return replace(self, series=tuple(s for s in kept if s.steps), complete=False)
