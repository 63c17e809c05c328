"""Bisection over an ordered list whose ends differ, with several changes and untestable candidates.

`next_move` is a pure function of what has been observed, so a search resumes by replaying.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

Relation = Literal["agree", "differ", "unsure"]
Outcome = Relation | Literal["untestable", "stop"]

# Each costs the full number of repeats, so a search gives up after this many in one range.
MAX_UNSURE = 3
# Up to this many untestable candidates in a row are all tried, in case one of them runs.
ALWAYS_TRIED = 12


@dataclass(frozen=True)
class Known:
    relations: Mapping[tuple[int, int], Relation] = field(default_factory=dict)
    untestable: frozenset[int] = frozenset()

    def with_relation(self, pair: tuple[int, int], relation: Relation) -> Known:
        return Known({**self.relations, pair: relation}, self.untestable)

    def with_untestable(self, index: int) -> Known:
        kept = {pair: found for pair, found in self.relations.items() if index not in pair}
        return Known(kept, self.untestable | {index})


@dataclass(frozen=True)
class Boundary:
    """A change lies after `last_good`, and no later than `first_bad`."""

    last_good: int
    first_bad: int

    @property
    def untested(self) -> range:
        return range(self.last_good + 1, self.first_bad)


@dataclass(frozen=True)
class Move:
    """The changes found so far, and the pair to compare next. None when the search is over."""

    found: tuple[Boundary, ...]
    compare: tuple[int, int] | None = None
    # Where the next change lies, if it is known that there is one.
    narrowing: Boundary | None = None


def bisect(
    count: int,
    relate: Callable[[int, int, Move, Known], Outcome],
    suspects: Collection[int] = (),
    first_only: bool = False,
) -> tuple[Move, Known]:
    """Ask `relate` how one candidate stands to an earlier one, until every change is found.

    With `first_only`, the ends are known to differ, and the search ends at its first change.
    """
    seen = Known({(0, count - 1): "differ"} if first_only else {})
    while (move := next_move(count, seen, suspects)).compare:
        if first_only and move.found:
            break
        outcome = relate(*move.compare, move, seen)
        if outcome == "stop":
            break
        if outcome == "untestable":
            seen = seen.with_untestable(move.compare[1])
        else:
            seen = seen.with_relation(move.compare, outcome)
    return move, seen


def next_move(count: int, seen: Known, suspects: Collection[int] = ()) -> Move:
    """`suspects` are likely to be first bad. They affect only the order of tries."""
    found: list[Boundary] = []
    anchor, last = 0, count - 1
    while anchor < last:
        if (anchor, last) not in seen.relations:
            return Move(tuple(found), (anchor, last))
        if seen.relations[anchor, last] != "differ":
            break
        against = {b: relation for (a, b), relation in seen.relations.items() if a == anchor}
        high = min(index for index, relation in against.items() if relation == "differ")
        low = max((i for i, r in against.items() if r == "agree" and i < high), default=anchor)
        boundary = Boundary(low, high)
        unsure = {index for index in boundary.untested if against.get(index) == "unsure"}
        exhausted = len(unsure) >= MAX_UNSURE
        pivot = None if exhausted else _pivot(boundary, seen, unsure, suspects)
        if pivot is not None:
            return Move(tuple(found), (anchor, pivot), boundary)
        found.append(boundary)
        anchor = high
    return Move(tuple(found))


def _pivot(
    boundary: Boundary, seen: Known, unsure: set[int], suspects: Collection[int]
) -> int | None:
    inside = boundary.untested
    blocked = sorted(index for index in (seen.untestable | unsure) if index in inside)
    already_run = {index for pair in seen.relations for index in pair}
    beside_suspects = {index - before for index in suspects for before in (0, 1)}
    if not any(index in inside or index == boundary.first_bad for index in suspects):
        beside_suspects = set()
    for preferred in (already_run, beside_suspects):
        if free := sorted(index for index in preferred - set(blocked) if index in inside):
            return free[len(free) // 2]
    edges = (boundary.last_good, *blocked, boundary.first_bad)
    gaps = [range(left + 1, right) for left, right in pairwise(edges)]
    # First find where the untestable ones begin and end; then look a little among them.
    gap = max(gaps[0], gaps[-1], key=len)
    if not gap and len(blocked) < max(ALWAYS_TRIED, 3 * len(inside).bit_length()):
        gap = max(gaps, key=len)
    return gap[len(gap) // 2] if gap else None
