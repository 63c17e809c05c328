"""The smallest set of factors that together cause a divergence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lossbisect.search.boundaries import Observations, next_move

Diverges = Callable[[frozenset[str]], bool | None]


@dataclass(frozen=True)
class Culprits:
    # Without any one of these, the numbers agree.
    needed: tuple[str, ...]
    # Without any one of these, the rest can't be tested. With none `needed`, one is guilty.
    enabling: tuple[str, ...] = ()


def smallest_cause(factors: Sequence[str], diverges: Diverges) -> Culprits:
    """Given that all the factors together diverge, and none of them doesn't.

    `diverges` says None for a set that can't be tested. Bisecting on ever longer prefixes finds one
    factor in logarithmic time, and again among those before it for each that is needed too.
    """
    chosen: list[str] = []
    pool = list(factors)
    while pool and not (chosen and diverges(frozenset(chosen))):
        seen = Observations({(0, len(pool)): "differ"})
        while (move := next_move(len(pool) + 1, seen)).compare and not move.found:
            length = move.compare[1]
            outcome = diverges(frozenset((*chosen, *pool[:length])))
            if outcome is None:
                seen = seen.with_untestable(length)
            else:
                seen = seen.with_relation(move.compare, "differ" if outcome else "agree")
        boundary = move.found[0]
        chosen += pool[boundary.last_good : boundary.first_bad]
        pool = pool[: boundary.last_good]
    return minimal(chosen, diverges)


def minimal(factors: Sequence[str], diverges: Diverges) -> Culprits:
    """Drop from a set that diverges whatever it diverges without."""
    kept = list(factors)
    for factor in factors:
        if len(kept) > 1 and diverges(frozenset(kept) - {factor}):
            kept.remove(factor)
    without = {f: len(kept) > 1 and diverges(frozenset(kept) - {f}) for f in kept}
    if any(without.values()):
        return minimal(kept, diverges)
    needed = tuple(factor for factor in kept if without[factor] is False)
    return Culprits(needed, tuple(factor for factor in kept if factor not in needed))
