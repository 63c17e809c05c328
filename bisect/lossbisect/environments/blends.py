"""Environments between two given ones: the good one, with some packages taken from the bad."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import replace

from lossbisect.environments.files import Described
from lossbisect.environments.model import Environment
from lossbisect.environments.resolve import name_of
from lossbisect.environments.stack import Stack
from lossbisect.errors import Untestable


class Blends:
    def __init__(self, good: Described, bad: Described) -> None:
        self._described = good, bad
        self.good, self.bad = good.environment, bad.environment
        self._needs = {*self.good.needs, *self.bad.needs}
        self.taking = functools.cache(self._taking)

    @property
    def factors(self) -> list[str]:
        """What differs, each package before those that need it."""
        return sorted(self.good.differences(self.bad), key=lambda name: -len(self.users_of(name)))

    def users_of(self, name: str) -> set[str]:
        """The packages that need it, directly or through others."""
        found: set[str] = set()
        while more := {user for need, user in self._needs if need in (*found, name)} - found:
            found |= more
        return found

    def moved(self, taken: frozenset[str]) -> frozenset[str]:
        """What really changes when `taken` do. Raises `Untestable` if they can't."""
        return frozenset(self.good.differences(self.taking(taken)))

    def stack(self, taken: Collection[str], varying: str | None = None) -> Stack:
        """Holds `taken` at the bad versions, and prefers the good ones for the rest."""
        good, bad = (described.stack.recipe for described in self._described)
        theirs = {pin.name: pin for pin in self.bad.pins}
        needed = {name for name, _ in self.good.needs}
        asked = {name_of(text) for text in good.requirements} & {p.name for p in self.good.pins}
        # A full freeze names torch's CUDA libraries too, which must be free to go with it.
        tops = {name for name in asked if name in theirs or name not in needed} - {*taken, varying}
        requirements = (
            *(p.requirement if p.url else p.name for p in self.good.pins if p.name in tops),
            *(theirs[name].requirement for name in sorted(taken) if name in theirs),
        )
        # As a mere dependency, a package with an address would be taken from the index.
        requirements += tuple(
            p.requirement
            for p in self.good.pins
            if p.url and p.name not in {*tops, *taken, varying}
        )
        chosen = [p for p in self.good.pins if p.name not in taken]
        chosen += [p for p in self.bad.pins if p.name in taken]
        alike = tuple(pin.requirement for pin in self.good.pins if pin in self.bad.pins)
        dates = [recipe.as_of for recipe in (good, bad) if recipe.as_of]
        recipe = replace(
            good,
            python=self.bad.python if "python" in taken else self.good.python,
            requirements=requirements,
            preferred=(
                *(p for p in self.bad.pins if p.name not in self.good.versions),
                *self.good.pins,
            ),
            build=tuple(sorted({p.name for p in chosen if p.built} - {varying or ""})),
            constraints=tuple(r for r in alike if varying is None or name_of(r) == "torch"),
            overrides=alike if good.overrides or bad.overrides else (),
            as_of=max(dates) if varying and len(dates) == 2 else None,
            dates=tuple({**dict(good.dates), **dict(bad.dates)}.items()) if varying else (),
        )
        return Stack(recipe, self._described[0].stack.resolver)

    def _taking(self, taken: frozenset[str]) -> Environment:
        if not taken or taken >= set(self.factors):
            return self.bad if taken else self.good
        known = self.good.versions, self.bad.versions
        environment = self.stack(taken).environment()
        # A package that was forced to move goes all the way, to the version that the user had.
        astray = {
            name
            for name, version in environment.versions.items()
            if name in known[1] and all(version != side.get(name) for side in known)
        }
        if astray <= taken and astray:
            raise Untestable(f"{', '.join(sorted(astray))} can't be held at either version.")
        return self.taking(taken | astray) if astray else environment
