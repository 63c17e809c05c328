"""Guess from the source which swaps can't run without which others, to save crashed trials."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.release import Release
from lossbisect.explanation.functions.swaps import Difference, Swap
from lossbisect.explanation.functions.units import Unit


def find_links(difference: Difference, swaps: Sequence[Swap]) -> dict[Swap, set[Swap]]:
    """For each swap, those that should go with it."""
    links: dict[Swap, set[Swap]] = defaultdict(set)
    functions = [s for s in swaps if s.old and s.new and s.old.kind == s.new.kind == "function"]
    for provider in functions:
        assert provider.old and provider.new
        lost = provider.old.stores - _attributes(provider.new, difference.bad)
        gained = provider.new.stores - _attributes(provider.old, difference.good)
        for user in functions:
            assert user.old and user.new
            kin = bool(user.owner) and (user.file, user.owner) == (provider.file, provider.owner)
            if user.old in difference.good.ran and (
                (kin and lost & (user.old.mentions - user.old.stores))
                or _call_breaks(user.old, provider.old, provider.new)
            ):
                links[user].add(provider)
            if user.new in difference.bad.ran and (
                (kin and gained & (user.new.mentions - user.new.stores))
                or _call_breaks(user.new, provider.new, provider.old)
            ):
                links[provider].add(user)
    by_name = {(swap.file, swap.name): swap for swap in swaps}
    for header in swaps:
        # A constructor calls those of the bases that it was written for.
        constructor = by_name.get((header.file, f"{header.name}.__init__"))
        if constructor and _bases(header.old) != _bases(header.new):
            links[header].add(constructor)
            links[constructor].add(header)
    return links


def _bases(cls: Unit | None) -> list[str]:
    bases = getattr(cls.nodes[-1], "bases", []) if cls else []
    return [syntax.last_name(base) for base in bases]


def _attributes(method: Unit, release: Release) -> set[str]:
    return {name for unit in _family(method, release) for name in (unit.short, *unit.stores)}


def _family(method: Unit, release: Release) -> Iterator[Unit]:
    if owner := method.module.units.get(method.owner):
        for cls in release.lineage(owner):
            yield from cls.module.members(cls.name)


def _call_breaks(caller: Unit, own: Unit, other: Unit) -> bool:
    """Whether the caller makes a call that fits its own side's callee and not the other's."""
    name = own.owner if own.short == "__init__" else own.short
    if name not in caller.reads and name not in caller.mentions:
        return False
    return any(
        syntax.accepts(own.nodes[-1], call, bound=bool(own.owner))
        and not syntax.accepts(other.nodes[-1], call, bound=bool(own.owner))
        for call in caller.calls
        if syntax.last_name(call.func) == name
    )
