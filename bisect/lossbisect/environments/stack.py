"""Choosing the packages that every candidate is held to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from lossbisect.candidates.index import Release
from lossbisect.candidates.origins import Origins
from lossbisect.environments import torches
from lossbisect.environments.cuda import Card
from lossbisect.environments.dates import ANY_DATE, pinned_release, resolve_by_date
from lossbisect.environments.model import Candidate, Environment, Layer, Pin
from lossbisect.environments.pythons import Python, installed_pythons, own_python, python_of_the_day
from lossbisect.environments.resolve import Recipe, Resolution, Resolver, exact_version, name_of
from lossbisect.environments.stated import applying
from lossbisect.environments.uv import NoWheel
from lossbisect.errors import SetupError, Untestable, UsageError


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
    # The kind of GPU that torch must be able to use.
    gpu: Card | None = None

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
    gpu: Card | None = None

    @property
    def pins(self) -> tuple[Pin, ...]:
        return self.recipe.preferred

    def describe(self, shared_by: Iterable[Environment] = ()) -> str:
        """Its main parts, without those that any of these environments has in another version."""
        wanted = {"torch", "numpy", *map(name_of, self.recipe.requirements)} - {"setuptools"}
        python, installed = self.recipe.python, [one.versions for one in shared_by]
        parts = [("python", python.version, f"Python {python.short}")] + [
            (pin.name, pin.url or pin.version, f"{pin.name} {pin.version or pin.url}")
            for pin in self.pins
            if pin.name in wanted
        ]
        held = [text for name, at, text in parts if all(v.get(name) == at for v in installed)]
        notes = f" ({'; '.join(self.notes)})" if self.notes else ""
        return ", ".join(held[:13]) + notes

    def holding(self, environment: Environment) -> Stack:
        """This stack, preferring what another environment has."""
        pins = {pin.name: pin for pin in (*self.pins, *environment.pins)}
        return replace(self, recipe=replace(self.recipe, preferred=tuple(pins.values())))

    def environment(self, *requirements: str) -> Environment:
        wanted = (*self.recipe.requirements, *requirements)
        environment = self.resolver.resolve(replace(self.recipe, requirements=wanted))
        return torches.check(environment, self.gpu)

    def with_release(self, package: str, release: Release) -> Candidate:
        source = ReleaseOnStack(package, release, self)
        return Candidate(release.version, source, (package,), True, yanked=release.yanked)

    def with_layer(self, layer: Layer, requires: Sequence[str]) -> Environment:
        needed = applying(requires, self.recipe.python)
        own = [r for r in self.recipe.requirements if name_of(r) != layer.name]
        excluded = (*self.recipe.excluded, layer.name)
        recipe = replace(self.recipe, requirements=(*own, *needed), excluded=excluded)
        return replace(self.resolver.resolve(recipe), layer=layer)


@dataclass(frozen=True)
class ReleaseOnStack:
    package: str
    release: Release
    stack: Stack

    def resolve(self) -> Environment:
        package, recipe = self.package, self.stack.recipe
        # The stack's date is for what is left open. A backport can be younger than it.
        dates = (*((n, d) for n, d in recipe.dates if n != package), (package, ANY_DATE))
        build = (*recipe.build, *[package] * self.release.plain_source)
        undated = replace(self.stack, recipe=replace(recipe, dates=dates, build=build))
        return undated.environment(f"{package}=={self.release.version}")


class StackChooser:
    def __init__(self, resolver: Resolver, index: Origins, requested: Requested) -> None:
        self.resolver = resolver
        self.index = index
        self.requested = requested

    def for_release(self, package: str, release: Release, *others: Release) -> Stack:
        """The stack of a release's day, on a Python that the others install on too if one does."""
        pin = f"{package}=={release.version}"
        first = None
        lacks_wheel = False

        def pythons() -> Iterator[Python]:
            yield from self._pythons()
            days = [each.uploaded for each in (release, *others) if each.uploaded]
            if days and (lacks_wheel or first is None) and self.requested.python is None:
                yield from python_of_the_day(min(days), self.requested.requires_python)

        for stack in self._stacks((pin,), release.uploaded, package, pythons=pythons()):
            first = first or stack
            try:
                for other in others:
                    stack.with_release(package, other).environment()
                return stack
            except torches.Unsuitable as error:
                if package == "torch":
                    raise SetupError(error.message, error.hint) from error
            except Untestable as error:
                lacks_wheel |= isinstance(error, NoWheel)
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
        pythons: Iterator[Python] | None = None,
    ) -> Iterator[Stack]:
        """A stack for each Python that has one, or else the reason why the first has none."""
        failures = []
        tried = 0
        for python in pythons or self._pythons():
            tried += 1
            try:
                start = Recipe(python, centre, overrides=overrides, as_of=day if strictly else None)
                yield self._stack(replace(start, excluded=self.requested.own), day, varying)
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
        pinned = (
            []
            if python.packages
            else [(r, pinned_release(self.index, r)) for r in (*held, *centre)]
        )
        unbuilt = [name_of(text) for text, release in pinned if release and release.plain_source]
        plain = replace(
            start, requirements=(*held, *centre), build=(*self.requested.build, *unbuilt)
        )
        # Virtualenvs used to come with setuptools, so torch and its kin import it undeclared.
        tools = ("setuptools",) if "torch" in map(name_of, plain.requirements) else ()
        try:
            tooled = replace(plain, requirements=(*plain.requirements, *tools))
            recipe, resolution = resolve_by_date(self.resolver, tooled, day)
            held += tools
        except Untestable as error:
            if not (tools and "setuptools" in error.message):
                raise
            recipe, resolution = resolve_by_date(self.resolver, plain, day)
        self._refuse_ancient_wheels(recipe, resolution)
        gpu = self.requested.gpu
        if varying == "torch":
            torches.check(Environment(python, resolution.pins), gpu)
        # A day that is given as an end stands for what was installed then.
        named = any(name_of(r) == "torch" and exact_version(r) for r in recipe.requirements)
        ours = not (named or start.as_of)
        departures = _departures(recipe, resolution)
        recipe, resolution, why = torches.suited(self.resolver, recipe, resolution, gpu, ours)
        notes = tuple(filter(None, (why, *departures)))
        pins = tuple(pin for pin in resolution.pins if pin.name != varying)
        torch = tuple(pin.requirement for pin in pins if pin.name == "torch")
        kept = (*held, *(r for r in centre if name_of(r) != varying))
        build = (*self.requested.build, *(name for name in unbuilt if name != varying))
        recipe = replace(recipe, requirements=kept, preferred=pins, constraints=torch, build=build)
        recipe = replace(recipe, sdists=resolution.sdists, undated=resolution.undated)
        return Stack(recipe, self.resolver, notes, gpu)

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


def _unpinned(requirement: str) -> str:
    """The package that varies keeps its extras, but not its version."""
    parsed = Requirement(requirement)
    return parsed.name + (f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else "")
