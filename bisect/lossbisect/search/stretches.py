"""Splitting a range that no one stack spans, so that each seam is a release that runs on both."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

S = TypeVar("S")

# Releases in a row that may run on no stack at all before the looking for a seam stops.
_MAX_DUDS = 4


@dataclass(frozen=True)
class Stretch(Generic[S]):
    """Releases `first` to `last`, both included. Neighbours share a release where one could."""

    first: int
    last: int
    stack: S


def split(
    start: tuple[int, S],
    end: tuple[int, S],
    runs_on: Callable[[int, S], bool],
    stack_for: Callable[[int], S | None],
) -> list[Stretch[S]]:
    """`start` and `end` are each a release and a stack that it runs on."""
    (first, early), (last, late) = start, end
    low, high, duds = first, last, set[int]()
    while len(duds) < _MAX_DUDS and (left := [i for i in range(low + 1, high) if i not in duds]):
        middle = left[len(left) // 2]
        on_early, on_late = runs_on(middle, early), runs_on(middle, late)
        if on_early and on_late:
            return [Stretch(first, middle, early), Stretch(middle, last, late)]
        if on_early:
            low = middle
        elif on_late:
            high = middle
        elif (own := stack_for(middle)) is not None and runs_on(middle, own):
            before = split((low, early), (middle, own), runs_on, stack_for)
            after = split((middle, own), (high, late), runs_on, stack_for)
            return [
                Stretch(first, before[0].last, early),
                *before[1:-1],
                Stretch(before[-1].first, after[0].last, own),
                *after[1:-1],
                Stretch(after[-1].first, last, late),
            ]
        else:
            duds.add(middle)
    if runs_on(low, late):
        return [Stretch(first, low, early), Stretch(low, last, late)]
    if runs_on(high, early):
        return [Stretch(first, high, early), Stretch(high, last, late)]
    for own in map(stack_for, (high, low)):
        if own is not None and runs_on(low, own) and runs_on(high, own):
            return [Stretch(first, low, early), Stretch(low, high, own), Stretch(high, last, late)]
    return [Stretch(first, high - 1, early), Stretch(high, last, late)]
