"""The criterion for failures: whether one candidate succeeds where the other fails."""

from __future__ import annotations

from dataclasses import replace

from lossbisect.comparison.difference import Difference
from lossbisect.comparison.observations import Observations, Unavailable, need
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Coverage, shown
from lossbisect.result import Curve
from lossbisect.runs.costs import FAILED
from lossbisect.runs.model import Failure

# A probe that fails by chance passes this many times on one side and none on the other in at
# most 1 comparison of 64.
RUNS = 3


def same_outcome(seen: Observations) -> Verdict:
    """Only the failure that is sought counts. A candidate that fails otherwise is untestable."""
    good, bad = failures(seen)
    if good and bad and not good.is_like(bad):
        raise Unavailable(seen.sides[1], bad)
    if bool(good) == bool(bad):
        why = shown("same outcome", Coverage((FAILED,), 1), failure=good)
        return Verdict("same", _drawn([[good, bad]]), (why,), failure=good)
    repeats = [seen.but(repeat=number) for number in range(1, 1 if seen.screening else RUNS)]
    need(*repeats)
    rounds = [[good, bad], *(failures(replace(one, sought=None)) for one in repeats)]
    for position, first in enumerate(rounds[0]):
        if not all(_alike(first, outcomes[position]) for outcomes in rounds):
            counts = [sum(map(bool, side)) for side in zip(*rounds, strict=True)]
            why = shown("fails at times", good=counts[0], bad=counts[1], runs=len(rounds))
            return Verdict("unsure", _drawn(rounds), (why,))
    why = shown("fails", failure=good or bad, side="good" if good else "bad", runs=len(rounds))
    return Verdict("diverged", _drawn(rounds), (why,), failure=good or bad, better=bool(good))


def failures(seen: Observations) -> list[Failure | None]:
    """How each side failed, if it did so with the symptom."""
    known = seen.sought.failure if seen.sought else None
    found = [run.failure for run in seen.attempts()]
    for side, failure in zip(seen.sides, found, strict=True):
        counts = failure and seen.experiment.mode.shows(failure)
        if failure and not (counts and (known is None or known.is_like(failure))):
            raise Unavailable(side, failure)
    return found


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
