"""Recognise a definition under a new name. A wrong guess costs a trial, and proves nothing."""

import ast
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.units import Unit

T = TypeVar("T")
# The part of their words that two pieces of code must share to be taken for one.
_ALIKE = 0.55


def find_renames(gone: Sequence[Unit], added: Sequence[Unit]) -> dict[Unit, Unit]:
    """Each function or class that is gone, with the added one that is most like it."""
    return most_alike({u: _words_of(u) for u in gone}, {u: _words_of(u) for u in added})


def most_alike(old: Mapping[T, Counter[str]], new: Mapping[T, Counter[str]]) -> dict[T, T]:
    """Pair pieces of code by their words, the likest first."""
    scored = [
        ((ours & theirs).total() / ((ours | theirs).total() or 1), before, after)
        for before, ours in old.items()
        for after, theirs in new.items()
    ]
    pairs: dict[T, T] = {}
    for likeness, before, after in sorted(scored, key=lambda one: -one[0]):
        if likeness >= _ALIKE and before not in pairs and after not in pairs.values():
            pairs[before] = after
    return pairs


def words_in(nodes: Iterable[ast.AST]) -> Counter[str]:
    return Counter(syntax.last_name(node) or type(node).__name__ for node in nodes)


def _words_of(unit: Unit) -> Counter[str]:
    if unit.kind == "class":
        return Counter(f"member {member.short}" for member in unit.module.members(unit.name))
    return words_in(unit.parts) if unit.kind == "function" else Counter()
