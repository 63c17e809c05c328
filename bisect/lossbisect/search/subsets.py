"""The smallest set of factors that together cause a divergence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lossbisect.search.boundaries import Observations, next_move


@dataclass(frozen=True)
class Culprits:
    needed: tuple[str, ...]
    # Sets that wouldn't run hid which of these is needed too. At least one of them is.
    undecided: tuple[str, ...] = ()


def smallest_cause(
    factors: Sequence[str], diverges: Callable[[frozenset[str]], bool | None]
) -> Culprits:
    """Given that all the factors together diverge, and none of them doesn't.

    `diverges` says None for a set that can't be tested. Bisecting on ever longer prefixes finds one
    needed factor in logarithmic time, and again among those before it for each that is needed too.
    """
    needed: list[str] = []
    pool = list(factors)
    while pool:
        seen = Observations({(0, len(pool)): "differ"})
        while (move := next_move(len(pool) + 1, seen)).compare and not move.found:
            length = move.compare[1]
            outcome = diverges(frozenset((*needed, *pool[:length])))
            if outcome is None:
                seen = seen.with_untestable(length)
            else:
                seen = seen.with_relation(move.compare, "differ" if outcome else "agree")
        boundary = move.found[0]
        block, pool = pool[boundary.last_good : boundary.first_bad], pool[: boundary.last_good]
        for factor in list(block) if len(block) > 1 else ():
            if len(block) > 1 and diverges(frozenset((*needed, *pool, *block)) - {factor}):
                block.remove(factor)
        if len(block) > 1:
            return Culprits(tuple(needed), tuple(block))
        needed += block
        if not pool or diverges(frozenset(needed)):
            break
    return Culprits(tuple(needed))
