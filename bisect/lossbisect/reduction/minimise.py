"""Leaving out of a script all that the change shows without."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from lossbisect.reduction.parts import Part, parts_of, renumbered, without
from lossbisect.search.subsets import one_minimal

# Whether each of some scripts still shows the change. However many they are, it takes one round.
ShowChange = Callable[[Sequence[str]], Sequence[bool]]
# One to try each part alone, and the rest to leave them out together.
_MOST_ROUNDS = 3


def minimised(script: str, show_change: ShowChange) -> str:
    parts = parts_of(script)
    known = {without(script, ()): True}
    rounds = 0

    def text(kept: frozenset[Part]) -> str:
        return without(script, set(parts) - kept)

    def try_together(sets: Sequence[frozenset[Part]]) -> None:
        nonlocal rounds
        texts = [one for one in dict.fromkeys(map(text, sets)) if one not in known]
        texts = [one for one in texts if "print(" in one]
        if texts and rounds < _MOST_ROUNDS:
            rounds += 1
            known.update(zip(texts, show_change(texts), strict=True))

    def has_effect(kept: frozenset[Part]) -> bool:
        return known.get(text(kept), False)

    whole = frozenset(parts)
    try_together([whole - {part} for part in parts])
    spare = [part for part in parts if has_effect(whole - {part})]

    def smaller(kept: frozenset[Part]) -> Iterator[frozenset[Part]]:
        """Without ever fewer of the spare parts. One that proves needed after all is passed by."""
        while left := [part for part in spare if part in kept]:
            if text(kept - {left[0]}) in known and not has_effect(kept - {left[0]}):
                spare.remove(left[0])
                continue
            sets = [kept.difference(left[:count]) for count in range(len(left), 0, -1)]
            try_together(sets)
            yield from sets
            spare.remove(left[0])

    return renumbered(text(one_minimal(whole, has_effect, smaller)))
