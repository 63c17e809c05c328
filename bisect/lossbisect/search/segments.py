"""Splitting a range that no one stack spans, so that neighbouring segments share a release."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from lossbisect.search.bisection import Outcome, bisect

S = TypeVar("S")


@dataclass(frozen=True)
class Segment(Generic[S]):
    """Releases `first` to `last`, both included. Neighbours share a release where one could."""

    first: int
    last: int
    stack: S


def split(
    start: tuple[int, S],
    end: tuple[int, S],
    runs_on: Callable[[int, S], bool],
    stack_for: Callable[[int], S | None],
) -> list[Segment[S]]:
    """`start` and `end` are each a release and a stack that it runs on."""
    (first, early), (last, late) = start, end
    stops: list[tuple[int, S | None]] = []

    def relate(_: int, offset: int, *__: object) -> Outcome:
        index = first + offset
        on_early, on_late = runs_on(index, early), runs_on(index, late)
        if on_early != on_late:
            return "agree" if on_early else "differ"
        own = None if on_early else stack_for(index)
        if not on_early and (own is None or not runs_on(index, own)):
            return "unsure"
        stops.append((index, own))
        return "stop"

    move, _ = bisect(last - first + 1, relate, first_only=True)
    boundary = move.narrowing or move.found[0]
    low, high = first + boundary.last_good, first + boundary.first_bad
    for middle, own in stops:
        if own is None:
            return [Segment(first, middle, early), Segment(middle, last, late)]
        before = split((low, early), (middle, own), runs_on, stack_for)
        after = split((middle, own), (high, late), runs_on, stack_for)
        return [
            Segment(first, before[0].last, early),
            *before[1:-1],
            Segment(before[-1].first, after[0].last, own),
            *after[1:-1],
            Segment(after[-1].first, last, late),
        ]
    if runs_on(low, late):
        return [Segment(first, low, early), Segment(low, last, late)]
    if runs_on(high, early):
        return [Segment(first, high, early), Segment(high, last, late)]
    for own in map(stack_for, (high, low)):
        if own is not None and runs_on(low, own) and runs_on(high, own):
            return [Segment(first, low, early), Segment(low, high, own), Segment(high, last, late)]
    return [Segment(first, high - 1, early), Segment(high, last, late)]
