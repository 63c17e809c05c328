"""The symptom "failure": one candidate crashes or hangs where the other succeeds."""

from __future__ import annotations

from dataclasses import replace

from lossbisect.comparison.difference import Difference
from lossbisect.comparison.observations import Observations, Unavailable, need
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Coverage, shown
from lossbisect.quoting import clip, quoted
from lossbisect.result import Change, Curve
from lossbisect.runs.costs import FAILED
from lossbisect.runs.model import WHOLE, Failure
from lossbisect.symptoms.base import Symptom

# A probe that fails by chance passes this many times on one side and none on the other in at
# most 1 comparison of 64.
RUNS = 3


class Failing(Symptom):
    name = "failure"
    experiment = WHOLE.but(measure="failure")

    def is_shown_by(self, failure: Failure) -> bool:
        return failure.origin is not None

    def compare(self, seen: Observations) -> Verdict:
        good, bad = self.failures(seen)
        if good and bad and not good.is_like(bad):
            raise Unavailable(seen.sides[1], bad)
        # One lucky run may steer a search, and clears nobody.
        runs = 1 if (seen.quick and not seen.proving) or (good and bad) else RUNS
        repeats = [seen.but(repeat=number) for number in range(1, runs)]
        need(*repeats)
        rounds = [[good, bad], *(self.failures(replace(one, target=None)) for one in repeats)]
        for position, first in enumerate(rounds[0]):
            if not all(_alike(first, outcomes[position]) for outcomes in rounds):
                counts = [sum(map(bool, side)) for side in zip(*rounds, strict=True)]
                why = shown("fails at times", good=counts[0], bad=counts[1], runs=len(rounds))
                return Verdict("unsure", _drawn(rounds), (why,))
        if bool(good) == bool(bad):
            why = shown("same outcome", Coverage((FAILED,), runs), failure=good, runs=runs)
            return Verdict("same", _drawn(rounds), (why,), failure=good)
        why = shown("fails", failure=good or bad, side="good" if good else "bad", runs=len(rounds))
        return Verdict("diverged", _drawn(rounds), (why,), failure=good or bad, better=bool(good))

    def what_changes(self, change: Change) -> str:
        return "the outcome changes"

    def description(self, change: Change) -> str:
        return f"The run fails with {quoted(clip(change.failure or '', 200))}."

    def restoring(self, change: Change) -> str:
        return "lets the run finish"

    def cured(self, verdict: Verdict) -> str:
        return "lets the run finish"

    def no_change(self, good: str, bad: str, verdict: Verdict) -> str:
        return f"No change: {bad} succeeds, as {good} does."


def _alike(first: Failure | None, second: Failure | None) -> bool:
    return first.is_like(second) if first and second else first is second


def _drawn(rounds: list[list[Failure | None]]) -> Difference:
    """Each round of runs is a step, at which a side that failed has the value 1."""
    good, bad = (tuple(float(bool(one)) for one in side) for side in zip(*rounds, strict=True))
    apart = tuple(a != b for a, b in zip(good, bad, strict=True))
    steps = tuple(range(1, len(rounds) + 1))
    curve = Curve(FAILED, steps, good, bad, (0.0,) * len(steps), apart)
    drawn = Difference((curve,), steps_compared=len(steps))
    return replace(drawn, first_step=1, metric=FAILED) if apart[0] else drawn
