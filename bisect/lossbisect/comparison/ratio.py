"""How many times the good side's time or memory the bad side takes, and how sure that is."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

# However well a few runs agree, the next may be off by this part.
_LEAST_SPREAD = 0.005


@dataclass(frozen=True)
class Ratio:
    """Student's t-test on the logarithms of pairs of runs, which a drifting load moves alike."""

    metric: str
    good: tuple[float, ...]
    bad: tuple[float, ...]
    # The mean of the logarithms, the standard deviation of one, and its degrees of freedom.
    gap: float
    spread: float
    freedom: int

    @classmethod
    def of(
        cls, metric: str, good: Sequence[float], bad: Sequence[float], known: Ratio | None = None
    ) -> Ratio:
        """`known` lends its spread, so that a single pair can say something."""
        logs = [math.log(b / a) for a, b in zip(good, bad, strict=True)]
        gap = statistics.fmean(logs)
        squares, freedom = math.fsum((one - gap) ** 2 for one in logs), len(logs) - 1
        if known:
            squares, freedom = squares + known.freedom * known.spread**2, freedom + known.freedom
        spread = math.sqrt(squares / freedom) if freedom else math.inf
        return cls(metric, tuple(good), tuple(bad), gap, spread, freedom)

    def reach(self, confidence: float) -> float:
        """With this one-sided confidence, the true gap is no further from the measured one."""
        from scipy.special import ndtri, stdtrit

        if not self.freedom:
            return math.inf
        measured = float(stdtrit(self.freedom, confidence)) * self.spread
        return max(measured, float(ndtri(confidence)) * _LEAST_SPREAD) / math.sqrt(len(self.good))

    @property
    def value(self) -> float:
        return math.exp(self.gap)

    @property
    def interval(self) -> tuple[float, float]:
        """Of 95%."""
        reach = min(self.reach(0.975), 50)
        return math.exp(self.gap - reach), math.exp(self.gap + reach)
