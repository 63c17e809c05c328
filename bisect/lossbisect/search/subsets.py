"""The one minimiser: a smallest set of factors, packages or functions, that has some effect."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from lossbisect.search.bisection import Outcome, bisect

T = TypeVar("T", bound=Hashable)
# Whether a set has the effect. None for one that can't be tested.
Effect = Callable[[frozenset[T]], bool | None]


@dataclass(frozen=True)
class Culprits:
    # Without any one of these, the numbers agree.
    needed: tuple[str, ...]
    # Without any one of these, the rest can't be tested. With none `needed`, one is guilty.
    enabling: tuple[str, ...] = ()


def by_prefixes(factors: Sequence[T], has_effect: Effect[T]) -> list[T]:
    """A small set with the effect, given that all the factors have it and none of them doesn't.

    Bisecting on ever longer prefixes finds one factor in logarithmic time, and again among those
    before it for each that is needed too.
    """

    def relate(chosen: list[T], pool: list[T], _: int, length: int, *__: object) -> Outcome:
        outcome = has_effect(frozenset((*chosen, *pool[:length])))
        return "untestable" if outcome is None else "differ" if outcome else "agree"

    chosen: list[T] = []
    pool = list(factors)
    while pool and not (chosen and has_effect(frozenset(chosen))):
        boundary = bisect(len(pool) + 1, partial(relate, chosen, pool), first_only=True)[0].found[0]
        chosen += pool[boundary.last_good : boundary.first_bad]
        pool = pool[: boundary.last_good]
    return chosen


def one_minimal(
    found: frozenset[T],
    has_effect: Effect[T],
    smaller: Callable[[frozenset[T]], Iterable[frozenset[T]]],
) -> frozenset[T]:
    """Go on to the first of the `smaller` sets that has the effect, until none has."""
    while less := next((s for s in smaller(found) if s and s < found and has_effect(s)), None):
        found = less
    return found


def smallest_cause(factors: Sequence[str], diverges: Effect[str]) -> Culprits:
    chosen = by_prefixes(factors, diverges)
    found = one_minimal(frozenset(chosen), diverges, lambda kept: (kept - {f} for f in chosen))
    kept = [factor for factor in chosen if factor in found]
    needed = [f for f in kept if len(kept) == 1 or diverges(found - {f}) is False]
    return Culprits(tuple(needed), tuple(factor for factor in kept if factor not in needed))
