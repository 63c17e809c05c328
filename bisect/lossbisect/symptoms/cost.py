"""The symptoms "time" and "memory": pairs of runs, for as long as it takes a test to decide.

A candidate's first run fills the caches, and is left out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from lossbisect.comparison.difference import Difference
from lossbisect.comparison.observations import Observations, need
from lossbisect.comparison.ratio import Ratio
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Coverage, shown
from lossbisect.explanation.functions.contract import Trial
from lossbisect.result import Change, Curve
from lossbisect.runs import costs
from lossbisect.runs.model import WHOLE, Failure
from lossbisect.symptoms.base import Symptom
from lossbisect.symptoms.failure import Failing
from lossbisect.trace import Trace

# A smaller gap is no change, unless --rtol says otherwise.
LEAST_GAP = 0.10
# The numbers of pairs after which the test is made.
LOOKS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 33, 42, 60)
# One-sided confidences. Over all the looks, equal candidates pass the first in under 1 of 200.
_TO_ACCUSE, _TO_DECIDE, _BEYOND_THE_LEAST = 0.9999, 0.99, 0.9

MEASURES = {
    costs.SECONDS: "the whole run's time",
    costs.STARTUP: "start-up with the first step",
    costs.PER_STEP: "the time of a step",
    costs.MEMORY: "the peak memory",
    costs.GPU_MEMORY: "torch's peak on the GPU",
}

_Relation = Literal["same", "diverged", "unsure"]


class Cost(Symptom):
    options = ("--rtol",)
    reuses_stored_runs = False
    quick_may_err = True

    @property
    def least(self) -> float:
        return math.log1p(LEAST_GAP if self.overrides.rtol is None else self.overrides.rtol)

    def compare(self, seen: Observations) -> Verdict:
        if any(self.failures(seen)) or (seen.target and seen.target.failure):
            return Failing().compare(seen)  # Running out of memory is the largest gap there is.
        target = seen.target.ratio if seen.target else None
        known = target if seen.quick else None
        for pairs in self._growing(seen):
            ratios = [_ratio(name, pairs, known) for name in _shared(pairs)]
            tested = [r for r in ratios if r.metric != costs.STARTUP]
            tested = [r for r in tested if target and r.metric == target.metric] or tested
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

    def _steered(self, ratio: Ratio, target: Ratio, proving: bool) -> _Relation:
        """To steer a search, it is enough to tell no gap from the one that is searched for."""
        size, whole, reach = abs(ratio.gap), abs(target.gap), ratio.reach(_TO_DECIDE)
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

    def _growing(self, seen: Observations) -> Iterator[list[list[Trace]]]:
        pairs: list[list[Trace]] = []
        for number in range(1, LOOKS[-1] + 1):
            pair = seen.but(repeat=number)
            if self.runs_alone:
                pair = pair.in_turns()
                # One at a time, and each side goes first in every other pair.
                for side in pair.sides[:: 1 if number % 2 else -1]:
                    need(pair.of(side))
            pairs.append(pair.traces())
            if number in LOOKS:
                yield pairs

    def judge_cure(self, seen: Observations) -> Trial:
        trial = super().judge_cure(seen)
        if (
            trial.outcome == "good"
        ):  # That was enough to steer by. What is reported takes more runs.
            return super().judge_cure(replace(seen, proving=True))
        return trial

    def share(self, seen: Observations, change: Verdict) -> float | None:
        part, whole = change.ratio, seen.target and seen.target.ratio
        return round(part.gap / whole.gap, 2) if part and whole and whole.gap else None

    def description(self, change: Change) -> str:
        if not (change.ratio and change.ratio_interval):
            return Failing().description(change)
        narrower = {costs.PER_STEP: "time per step", costs.GPU_MEMORY: "GPU memory"}
        what, (low, high) = narrower.get(change.metric or "", self.name), change.ratio_interval
        interval = f"95% interval {low:.2f} to {high:.2f}"
        return f"It takes {change.ratio:.2f} times the {what} ({interval})."

    def cured(self, verdict: Verdict) -> str:
        if (ratio := verdict.ratio) is None:
            return Failing().cured(verdict)
        return f"brings {MEASURES[ratio.metric]} back to {times(ratio)} the good side's"


class Time(Cost):
    name = "time"
    experiment = WHOLE.but(measure="time")
    runs_alone = True
    runs_per_candidate = 4


class Memory(Cost):
    name = "memory"
    experiment = WHOLE.but(measure="memory")
    runs_per_candidate = 2

    def is_shown_by(self, failure: Failure) -> bool:
        return failure.out_of_memory


def times(ratio: Ratio) -> str:
    low, high = ratio.interval
    return f"{ratio.value:.2f} times (95% interval {low:.2f} to {high:.2f})"


def _shared(pairs: list[list[Trace]]) -> list[str]:
    traces = [trace for pair in pairs for trace in pair]
    return [name for name in traces[0].metrics if all(name in one.metrics for one in traces)]


def _ratio(metric: str, pairs: list[list[Trace]], known: Ratio | None) -> Ratio:
    good, bad = (
        [s.values[0] for trace in side for s in trace.series if s.metric == metric]
        for side in zip(*pairs, strict=True)
    )
    return Ratio.of(metric, good, bad, known if known and known.metric == metric else None)
