"""What a criterion may look at. It runs nothing: reading a run that isn't there asks for it.

A criterion is a pure function of `Observations`. The oracle calls it, makes the runs that it
`Needs`, and calls it again until it returns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lossbisect.comparison.difference import Difference
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Coverage
from lossbisect.runs.model import WHOLE, Experiment, Failure, Run
from lossbisect.trace import Trace

GOOD, BAD = 0, 1
# A run that is stopped early still goes on for this many steps after the first that differs.
STEPS_PAST = 2


@dataclass(frozen=True)
class Twin:
    """Lets another candidate stand in, if it gave the very same numbers in this experiment."""

    experiment: Experiment
    metrics: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    side: int
    experiment: Experiment
    twin: Twin | None = None
    # The side that it takes turns with. Such a run is made for this pair of candidates alone.
    beside: int | None = None


class Needs(Exception):
    """The answer takes these runs."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.requests = requests


class Unavailable(Exception):
    """A run that the answer takes gave no numbers."""

    def __init__(self, side: int, failure: Failure) -> None:
        self.side, self.failure = side, failure


@dataclass(frozen=True)
class Observations:
    """The runs of some candidates in one experiment, and the way to other experiments."""

    known: Mapping[Request, Run] = field(repr=False)
    experiment: Experiment = WHOLE
    sides: tuple[int, ...] = (GOOD, BAD)
    twin: Twin | None = None
    # The difference that a search is after, once its ends have shown one.
    target: Verdict | None = None
    # The answer only steers that search, so twins may stand in and repeats may be skipped.
    quick: bool = False
    # An agreement will be reported as a cure, so it must leave little of the target.
    proving: bool = False
    turns: tuple[int, ...] = ()

    def but(self, **mode: Any) -> Observations:
        return replace(self, experiment=self.experiment.but(**mode))

    def until(self, step: int | None) -> Observations:
        return replace(self, experiment=self.experiment.until(step))

    def of(self, *sides: int) -> Observations:
        return replace(self, sides=sides)

    @property
    def good(self) -> Observations:
        return self.of(self.sides[0])

    def or_twins(self, metrics: Sequence[str]) -> Observations:
        return replace(self, twin=Twin(self.experiment, tuple(metrics)))

    def in_turns(self) -> Observations:
        """With runs that are made now, for these two, so that both meet the same clock and load."""
        return replace(self, turns=self.sides)

    @property
    def requests(self) -> list[Request]:
        partners = dict(zip(self.turns, reversed(self.turns), strict=True))
        return [Request(n, self.experiment, self.twin, partners.get(n)) for n in self.sides]

    def attempts(self) -> list[Run]:
        """The runs, those that failed among them."""
        need(self)
        return [self.known[request] for request in self.requests]

    def failures(self, expected: Callable[[Failure], bool]) -> list[Failure | None]:
        """How each side failed. A failure that isn't `expected` ends the question."""
        found = [run.failure for run in self.attempts()]
        for side, failure in zip(self.sides, found, strict=True):
            if failure and not expected(failure):
                raise Unavailable(side, failure)
        return found

    def runs(self) -> list[Run]:
        self.failures(expected=lambda failure: False)
        return self.attempts()

    def traces(self) -> list[Trace]:
        return [self.experiment.trace_of(run) for run in self.runs()]

    def failure(self) -> Failure | None:
        """Why an optional experiment didn't run. A spent budget still ends the question."""
        return next(filter(None, self.failures(lambda failure: failure.kind != "spent")), None)

    def growing(self, step: int | None) -> Iterator[Observations]:
        """First up to a known difference, where that saves time, and then all the way."""
        if step and (short := self.shortened(step)) is not self:
            yield short
        yield self

    def shortened(self, step: int) -> Observations:
        saving = self.good.runs()[0].seconds_between(step + STEPS_PAST, self.experiment.steps)
        # A short run may have to be made again whole, so it must save more than it costs.
        worthwhile = saving > max(1.5, self.good.runs()[0].seconds / 2)
        return self.until(step + STEPS_PAST) if worthwhile else self

    def coverage(self, difference: Difference) -> Coverage:
        return Coverage(difference.metrics, difference.steps_compared, self.experiment.steps)


def need(*wanted: Observations) -> None:
    """Ask for several experiments at once, so that they can run side by side."""
    if missing := [r for seen in wanted for r in seen.requests if r not in seen.known]:
        raise Needs(missing)
