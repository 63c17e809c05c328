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
    swaps = [swap for swap in swaps if not swap.part]
    functions = [s for s in swaps if s.old and s.new and s.old.kind == s.new.kind == "function"]
    sets: dict[Unit, set[str]] = {}
    gets: dict[Unit, set[str]] = {}
    for swap in functions:
        for unit, twin in (swap.units, swap.units[::-1]):
            code = _with_helpers(unit, twin)
            sets[unit] = {name for method in code for name in method.stores}
            gets[unit] = {name for method in code for name in method.mentions - unit.stores}
    for provider in functions:
        assert provider.old and provider.new
        lost = sets[provider.old] - _attributes(provider.new, difference.bad)
        gained = sets[provider.new] - _attributes(provider.old, difference.good)
        for user in functions:
            assert user.old and user.new
            kin = bool(user.owner) and (user.file, user.owner) == (provider.file, provider.owner)
            if user.old in difference.good.ran and (
                (kin and lost & gets[user.old])
                or _call_breaks(user.old, provider.old, provider.new)
            ):
                links[user].add(provider)
            if user.new in difference.bad.ran and (
                (kin and gained & gets[user.new])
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


def _with_helpers(method: Unit, twin: Unit) -> list[Unit]:
    """A method, and those that it uses which the class has on its side only."""
    shared = {unit.short for unit in twin.module.members(twin.owner)}
    helpers = (unit for unit in method.module.members(method.owner) if unit.short not in shared)
    return [method, *(unit for unit in helpers if unit.short in method.mentions)]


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
