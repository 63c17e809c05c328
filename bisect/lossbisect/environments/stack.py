"""Choosing the packages that every candidate is held to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from lossbisect.candidates.index import Index, Release
from lossbisect.environments.model import Candidate, Environment, Layer, Pin
from lossbisect.environments.pythons import Python, installed_pythons, own_python
from lossbisect.environments.resolve import Recipe, Resolution, Resolver, exact_version, name_of
from lossbisect.environments.source_builds import SLACK
from lossbisect.errors import Untestable, UsageError

_WITH_TORCH = ("numpy", "setuptools")
_ANY_DATE = datetime(2999, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Requested:
    """What the probe and the user ask of every environment."""

    requirements: tuple[str, ...] = ()
    python: Python | None = None
    requires_python: str = ""
    build: tuple[str, ...] = ()
    # What the project or the notebook declares. It gives way to any other word on a package.
    declared: tuple[str, ...] = ()
    # The names of the user's own packages, which are installed from their source.
    own: tuple[str, ...] = ()

    def beside(self, others: Sequence[str]) -> tuple[str, ...]:
        """All the requirements, for an environment that holds `others` too."""
        narrowed = (text for text in self.requirements if text != name_of(text))
        settled = set(map(name_of, (*narrowed, *others)))
        return (*self.requirements, *(r for r in self.declared if name_of(r) not in settled))


@dataclass(frozen=True)
class Stack:
    """A recipe without the package that varies, which prefers one resolution's pins."""

    recipe: Recipe
    resolver: Resolver
    # Where its pins aren't those that uv would have chosen on their day.
    notes: tuple[str, ...] = ()

    @property
    def pins(self) -> tuple[Pin, ...]:
        return self.recipe.preferred

    def describe(self) -> str:
        wanted = set(map(name_of, self.recipe.requirements)) - {"setuptools"}
        named = [p for p in self.pins if p.name in wanted or p.name in ("torch", "numpy")]
        pins = [f"{pin.name} {pin.version or pin.url}" for pin in named[:12]]
        notes = f" ({'; '.join(self.notes)})" if self.notes else ""
        return ", ".join([f"Python {self.recipe.python.short}", *pins]) + notes

    def holding(self, environment: Environment) -> Stack:
        """This stack, preferring what another environment has."""
        pins = {pin.name: pin for pin in (*self.pins, *environment.pins)}
        return replace(self, recipe=replace(self.recipe, preferred=tuple(pins.values())))

    def environment(self, *requirements: str) -> Environment:
        wanted = (*self.recipe.requirements, *requirements)
        return self.resolver.resolve(replace(self.recipe, requirements=wanted))

    def with_release(self, package: str, release: Release) -> Candidate:
        def resolve() -> Environment:
            # The stack's date is for what is left open. A backport can be younger than it.
            dates = (*((n, d) for n, d in self.recipe.dates if n != package), (package, _ANY_DATE))
            build = (*self.recipe.build, *[package] * release.plain_source)
            undated = replace(self, recipe=replace(self.recipe, dates=dates, build=build))
            return undated.environment(f"{package}=={release.version}")

        return Candidate.lazily(release.version, resolve, package, release.yanked)

    def with_layer(self, layer: Layer, requires: Sequence[str]) -> Environment:
        needed = without_extras(requires)
        own = [r for r in self.recipe.requirements if name_of(r) != layer.name]
        recipe = replace(self.recipe, requirements=(*own, *needed), excluded=(layer.name,))
        return replace(self.resolver.resolve(recipe), layer=layer)


class StackChooser:
    def __init__(self, resolver: Resolver, index: Index, requested: Requested) -> None:
        self.resolver = resolver
        self.index = index
        self.requested = requested

    def for_release(self, package: str, release: Release, *others: Release) -> Stack:
        """The stack of a release's day, on a Python that the others install on too if one does."""
        pin = f"{package}=={release.version}"
        first = None
        for stack in self._stacks((pin,), release.uploaded, package):
            first = first or stack
            with contextlib.suppress(Untestable):
                for other in others:
                    stack.with_release(package, other).environment()
                return stack
        assert first is not None
        return first

    def for_requirements(
        self,
        requirements: Sequence[str],
        day: datetime | None,
        varying: str | None = None,
        overrides: tuple[str, ...] = (),
    ) -> Stack:
        """Without a `day`, gaps are filled as of the newest pin, or with the newest there is."""
        return next(self._stacks(tuple(requirements), day, varying, overrides))

    def for_day(self, day: datetime) -> Stack:
        """What is requested, as it resolved at that moment."""
        return next(self._stacks((), day, None, strictly=True))

    def _release(self, requirement: str) -> Release | None:
        version = exact_version(requirement)
        return self.index.release(name_of(requirement), version) if version else None

    def _uploaded(self, requirement: str) -> datetime | None:
        release = self._release(requirement)
        return release.uploaded if release else None

    def _pythons(self) -> Iterator[Python]:
        if self.requested.python is not None:
            yield self.requested.python
            return
        allowed = SpecifierSet(self.requested.requires_python)
        if own_python().version in allowed:
            yield own_python()  # Before listing the others, which is slow.
        yield from (python for python in installed_pythons()[1:] if python.version in allowed)

    def _stacks(
        self,
        centre: tuple[str, ...],
        day: datetime | None,
        varying: str | None,
        overrides: tuple[str, ...] = (),
        strictly: bool = False,
    ) -> Iterator[Stack]:
        """A stack for each Python that has one, or else the reason why the first has none."""
        failures = []
        tried = 0
        for python in self._pythons():
            tried += 1
            try:
                start = Recipe(python, centre, overrides=overrides, as_of=day if strictly else None)
                yield self._stack(start, day, varying)
            except Untestable as error:
                failures.append(error)
        if not tried:
            raise UsageError(
                f"The probe asks for Python {self.requested.requires_python}, "
                "and none is installed.",
                "Install one, or name one with --python.",
            )
        if len(failures) == tried:
            raise failures[0]

    def _stack(self, start: Recipe, day: datetime | None, varying: str | None) -> Stack:
        python, centre = start.python, start.requirements
        held = tuple(
            _unpinned(r) if name_of(r) == varying else r for r in self.requested.beside(centre)
        )
        if varying not in set(map(name_of, centre)):  # It comes from a commit.
            held = tuple(r for r in held if name_of(r) != varying)
        # A --base's machine may have no index to ask.
        pinned = [] if python.packages else [(r, self._release(r)) for r in (*held, *centre)]
        unbuilt = [name_of(text) for text, release in pinned if release and release.plain_source]
        plain = replace(
            start, requirements=(*held, *centre), build=(*self.requested.build, *unbuilt)
        )
        # Virtualenvs used to come with setuptools, so torch and its kin import it undeclared.
        tools = ("setuptools",) if "torch" in map(name_of, plain.requirements) else ()
        try:
            recipe, resolution = self._resolve_by_date(plain, tools, day)
            held += tools
        except Untestable as error:
            if not (tools and "setuptools" in error.message):
                raise
            recipe, resolution = self._resolve_by_date(plain, (), day)
        self._refuse_ancient_wheels(recipe, resolution)
        notes = tuple(_departures(recipe, resolution))
        pins = tuple(pin for pin in resolution.pins if pin.name != varying)
        torch = tuple(pin.requirement for pin in pins if pin.name == "torch")
        kept = (*held, *(r for r in centre if name_of(r) != varying))
        build = (*self.requested.build, *(name for name in unbuilt if name != varying))
        recipe = replace(recipe, requirements=kept, preferred=pins, constraints=torch, build=build)
        recipe = replace(recipe, sdists=resolution.sdists, undated=resolution.undated)
        return Stack(recipe, self.resolver, notes)

    def _resolve_by_date(
        self, start: Recipe, more: tuple[str, ...], day: datetime | None
    ) -> tuple[Recipe, Resolution]:
        plain = replace(start, requirements=(*start.requirements, *more))
        if plain.as_of:
            recipe = self._with_later_pins(plain, plain.as_of)
            return recipe, self.resolver.resolution(recipe)
        for recipe in () if plain.python.packages else self._dated(plain, day):
            with contextlib.suppress(Untestable):
                return recipe, self.resolver.resolution(recipe)
        return plain, self.resolver.resolution(plain)

    def _with_later_pins(self, recipe: Recipe, day: datetime) -> Recipe:
        """A pin that is younger than the day is kept, and brings what it needs from its own day."""
        later = {r: up for r in recipe.requirements if (up := self._uploaded(r)) and up > day}
        if not later:
            return recipe
        then = max(later.values()) + SLACK
        needed = self.resolver.resolve(Recipe(recipe.python, tuple(later), as_of=then)).pins
        return replace(recipe, dates=tuple((pin.name, then) for pin in needed))

    def _dated(self, recipe: Recipe, day: datetime | None) -> Iterator[Recipe]:
        """Ways to fill the gaps by date, the closest to `day` first."""
        uploads = {name_of(r): up for r in recipe.requirements if (up := self._uploaded(r))}
        pinned = {name_of(r) for r in recipe.requirements if exact_version(r)}
        day = day or max(uploads.values(), default=None)
        if day is None:
            return
        newest = max(day, *uploads.values()) if uploads else day
        loose = {name_of(r): day + SLACK for r in recipe.requirements if name_of(r) not in pinned}
        # torch relies on the numpy and setuptools of its day, and declares no bound on them.
        beside = {n: uploads["torch"] + SLACK for n in _WITH_TORCH if "torch" in uploads}
        # A pinned release may have got the wheel for this Python long after its first file.
        late = dict.fromkeys(pinned, _ANY_DATE)
        # To uv, a package's own date would outrank what its index's settings say.
        undated = (pinned - set(uploads)).union(
            filter(self.index.is_exempt_from_dates, loose | beside)
        )
        dated = functools.partial(replace, recipe, undated=tuple(sorted(undated)))
        yield dated(as_of=newest + SLACK, dates=tuple({**loose, **beside, **late}.items()))
        yield dated(as_of=newest + SLACK, dates=tuple({**beside, **late}.items()))
        for days in (180, 730):
            yield dated(as_of=newest + timedelta(days=days), dates=tuple(late.items()))

    def _refuse_ancient_wheels(self, recipe: Recipe, resolution: Resolution) -> None:
        """A package that was asked for, and has stopped shipping wheels, resolves to a relic."""
        versions = {pin.name: pin.version for pin in resolution.pins}
        for pin in resolution.avoided:
            if pin.name in versions and pin.name in map(name_of, recipe.requirements):
                release = self.index.release(pin.name, pin.version)
                if release and not release.has_wheel:
                    raise UsageError(
                        f"{pin.name} {pin.version} has no wheel, and the newest that has one is "
                        f"{versions[pin.name]}.",
                        f"Add --build {pin.name} to build it, or pin the version you mean.",
                    )


def _departures(recipe: Recipe, resolution: Resolution) -> Iterator[str]:
    for pin in resolution.avoided:
        yield f"{pin.name} {pin.version} is avoided, as it needs --build {pin.name}"
    pinned = {name_of(text) for text in recipe.requirements if exact_version(text)}
    chosen = [pin.name for pin in resolution.pins if not (pin.url or pin.name in pinned)]
    if undated := [name for name in chosen if name in resolution.undated]:
        more = f" and {len(undated) - 5} more" if len(undated) > 5 else ""
        yield f"for lack of upload times, the newest {', '.join(undated[:5])}{more}"
    elif chosen and pinned and recipe.as_of is None and not recipe.python.packages:
        yield "the newest of what isn't pinned, as no upload date could be applied"


def without_extras(requires: Sequence[str]) -> list[str]:
    """Those of a package's Requires-Dist lines that a plain install brings."""
    return [text for text in requires if "extra" not in str(Requirement(text).marker or "")]


def _unpinned(requirement: str) -> str:
    """The package that varies keeps its extras, but not its version."""
    parsed = Requirement(requirement)
    return parsed.name + (f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else "")
