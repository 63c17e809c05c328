"""The criterion for time and for memory: pairs of runs, for as long as it takes a test to decide.

A candidate's first run fills the caches, and is left out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lossbisect.comparison.difference import Difference
from lossbisect.comparison.failure import failures, same_outcome
from lossbisect.comparison.observations import Observations, need
from lossbisect.comparison.ratio import Ratio
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Coverage, shown
from lossbisect.result import Curve
from lossbisect.runs.costs import STARTUP
from lossbisect.trace import Trace

# A smaller gap is no change, unless --rtol says otherwise.
LEAST_GAP = 0.10
# The numbers of pairs after which the test is made.
LOOKS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 33, 42, 60)
# One-sided confidences. Over all the looks, equal candidates pass the first in under 1 of 200.
_TO_ACCUSE, _TO_DECIDE, _BEYOND_THE_LEAST = 0.9999, 0.99, 0.9

_Relation = Literal["same", "diverged", "unsure"]


@dataclass(frozen=True)
class Cost:
    rtol: float | None = None

    @property
    def least(self) -> float:
        return math.log1p(LEAST_GAP if self.rtol is None else self.rtol)

    def __call__(self, seen: Observations) -> Verdict:
        if any(failures(seen)) or (seen.sought and seen.sought.failure):
            return same_outcome(seen)  # Running out of memory is the largest gap that there is.
        sought = seen.sought.ratio if seen.sought else None
        known = sought if seen.screening else None
        for pairs in _growing(seen):
            ratios = [_ratio(name, pairs, known) for name in _shared(pairs)]
            tested = [r for r in ratios if r.metric != STARTUP]
            tested = [r for r in tested if sought and r.metric == sought.metric] or tested
            relations = [
                self._steered(r, known, seen.proving) if known else self._tested(r) for r in tested
            ]
            if "diverged" in relations or "unsure" not in relations:
                break
        # The last is the narrower measure: the time of a step, or the memory of the GPU.
        apart = [r for r, how in zip(tested, relations, strict=True) if how == "diverged"]
        ratio = max(apart[::-1], key=lambda one: one.gap > 0) if apart else tested[0]
        relation: _Relation = "diverged" if apart else "unsure" if "unsure" in relations else "same"
        covered = Coverage(tuple(one.metric for one in tested), len(pairs))
        why = shown(
            "costs", covered, ratios=ratios, relation=relation, least=math.expm1(self.least)
        )
        drawn = self._drawn(ratios, ratio if apart else None)
        return Verdict(relation, drawn, (why,), ratio=ratio, better=bool(apart) and ratio.gap < 0)

    def _tested(self, ratio: Ratio) -> _Relation:
        size = abs(ratio.gap)
        if size > max(ratio.reach(_TO_ACCUSE), self.least + ratio.reach(_BEYOND_THE_LEAST)):
            return "diverged"
        return "same" if size + ratio.reach(_TO_DECIDE) < self.least else "unsure"

    def _steered(self, ratio: Ratio, sought: Ratio, proving: bool) -> _Relation:
        """To steer a search, it is enough to tell no gap from the one that is sought."""
        size, whole, reach = abs(ratio.gap), abs(sought.gap), ratio.reach(_TO_DECIDE)
        if size > max(whole / 3, self.least):
            return "diverged" if size > reach + self.least / 2 else "unsure"
        if proving:
            enough = len(ratio.good) >= 3 and size + ratio.reach(0.975) < max(whole / 2, self.least)
            return "same" if enough else "unsure"
        return "same" if size + reach < max(0.8 * whole, self.least) else "unsure"

    def _drawn(self, ratios: Sequence[Ratio], apart: Ratio | None) -> Difference:
        """Each pair of runs is a step."""
        steps = tuple(range(1, len(ratios[0].good) + 1))

        def curve(ratio: Ratio) -> Curve:
            allowed = tuple(math.expm1(self.least) * value for value in ratio.good)
            marks = (ratio is apart,) * len(steps)
            return Curve(ratio.metric, steps, ratio.good, ratio.bad, allowed, marks)

        drawn = Difference(tuple(map(curve, ratios)), steps_compared=len(steps))
        return replace(drawn, first_step=1, metric=apart.metric) if apart else drawn


def _growing(seen: Observations) -> Iterator[list[list[Trace]]]:
    pairs: list[list[Trace]] = []
    for number in range(1, LOOKS[-1] + 1):
        pair = seen.but(repeat=number)
        if seen.experiment.mode.measure == "time":
            pair = pair.in_turns()
            # One at a time, and each side goes first in every other pair.
            for side in pair.sides[:: 1 if number % 2 else -1]:
                need(pair.of(side))
        pairs.append(pair.traces())
        if number in LOOKS:
            yield pairs


def _shared(pairs: list[list[Trace]]) -> list[str]:
    traces = [trace for pair in pairs for trace in pair]
    return [name for name in traces[0].metrics if all(name in one.metrics for one in traces)]


def _ratio(metric: str, pairs: list[list[Trace]], known: Ratio | None) -> Ratio:
    good, bad = (
        [s.values[0] for trace in side for s in trace.series if s.metric == metric]
        for side in zip(*pairs, strict=True)
    )
    return Ratio.of(metric, good, bad, known if known and known.metric == metric else None)
