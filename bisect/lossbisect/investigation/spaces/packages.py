"""Two whole environments, and the blends of their packages."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace

from lossbisect.candidates.index import Release, between
from lossbisect.environments.blends import Blends
from lossbisect.environments.files import Described, install_as_described, install_as_of
from lossbisect.environments.model import Candidate
from lossbisect.environments.project import declared_in
from lossbisect.environments.resolve import exact_version, name_of
from lossbisect.errors import SetupError, Untestable
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.end_reader import EndReader, Revision, WholeEnvironment
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Line, Space
from lossbisect.quoting import listed
from lossbisect.readers.environments import EnvironmentFile, read_environment


def describe(
    catalog: Catalog, end: WholeEnvironment | Release, like: Described | None
) -> Described:
    """A release stands for the other end's stack with that release."""
    chooser = catalog.chooser
    essential = {"torch", catalog.package, *map(name_of, chooser.requested.requirements)}
    label = end.label if isinstance(end, WholeEnvironment) else f"{catalog.package}=={end.version}"
    other = like.environment if like else None
    try:
        if isinstance(end, Release):
            assert like and other
            with contextlib.suppress(Untestable):
                return _with_release(catalog, like, end)
            # It needs what is newer than that stack, or another torch.
            names = (pin.name for pin in other.pins if pin.name in like.stated)
            file = EnvironmentFile((*names, label), other.python.short, ())
            described = install_as_described(chooser, file, essential, other)
        elif end.day:
            described = install_as_of(chooser, end.day, declared_in(end.path))
        else:
            file = read_environment(end.path, chooser.requested.own)
            described = install_as_described(chooser, file, essential, other)
    except Untestable as error:
        raise SetupError(f"{label} won't install: {error.message}", error.hint) from error
    for note in described.notes:
        catalog.note(f"{label}: {note}")
    return described


def _with_release(catalog: Catalog, like: Described, release: Release) -> Described:
    """Only what the release rules out moves, however much older than the rest it is."""
    package, recipe = catalog.package, like.stack.recipe
    held = catalog.chooser.requested.requirements
    others = (text for text in recipe.requirements if name_of(text) != package)
    loose = (name_of(text) if exact_version(text) and text not in held else text for text in others)
    recipe = replace(
        recipe,
        requirements=(*loose, f"{package}=={release.version}"),
        constraints=tuple(text for text in recipe.constraints if name_of(text) != package),
        overrides=(),
    )
    stack = replace(like.stack, recipe=recipe).holding(like.environment)
    environment = stack.with_release(package, release).environment()
    return Described(stack, environment, like.stated | {package}, ())


class Packages(Space):
    def __init__(
        self, catalog: Catalog, good: WholeEnvironment | Release, bad: WholeEnvironment | Release
    ) -> None:
        self.catalog = catalog
        for end in (good, bad):  # A source that one end states also holds for the other's gaps.
            if isinstance(end, WholeEnvironment) and not end.day:
                catalog.chooser.index.state(read_environment(end.path).sources)
        if isinstance(good, WholeEnvironment):
            before = describe(catalog, good, None)
            after = describe(catalog, bad, before)
        else:
            after = describe(catalog, bad, None)
            before = describe(catalog, good, after)
        self.blends = Blends(before, after)
        self.factors = self.blends.factors
        # Those whose version one of the two files doesn't give.
        self.guessed = set(self.factors) - (before.stated & after.stated) - {"python"}
        labels = [end.version if isinstance(end, Release) else end.label for end in (good, bad)]
        if labels[0] == labels[1]:
            labels = [f"good {labels[0]}", f"bad {labels[1]}"]
        self._labels = {frozenset(): labels[0], frozenset(self.factors): labels[1]}
        self.good = self._make(frozenset())
        self.bad = self._make(frozenset(self.factors))

    @classmethod
    def between(cls, reader: EndReader, good: str, bad: str) -> Space | None:
        first, last = reader.read_both(good, bad)
        if isinstance(first, Revision) or isinstance(last, Revision):
            return None
        return cls(reader.catalog, first, last)

    def _make(self, moved: frozenset[str]) -> Candidate:
        names = sorted(moved)
        shown = ", ".join(names) if len(names) <= 3 else f"{len(names)} packages"
        label = self._labels.get(moved, f"good with the bad {shown}")
        environment = self.blends.taking(moved)
        return Candidate(label, environment, tuple(n for n in self.factors if n != "python"))

    def blend(self, taken: frozenset[str]) -> Candidate:
        """The good environment with these from the bad. Raises `Untestable` if they can't go."""
        return self._make(self.blends.moved(taken))

    def planned(self) -> Line:
        return Line([self.good, self.bad], None)

    def step_by_step(self, judge: Judge, packages: Collection[str]) -> Sequence[Candidate]:
        """A package goes before those that it needs, since it seldom runs on later ones."""
        line, moved = [self.good], frozenset[str]()
        index = self.catalog.chooser.index
        for name in (name for name in reversed(self.factors) if name in packages):
            pins = (p for side in (self.blends.good, self.blends.bad) for p in side.pins)
            ends = [index.release(name, p.version) for p in pins if p.name == name and not p.url]
            if name not in moved and len(ends) == 2 and ends[0] and ends[1]:
                stack = self.blends.stack(moved, varying=name)
                releases = between(index.releases(name), ends[0], ends[1])[1:]
                line += [stack.with_release(name, release) for release in releases]
                with contextlib.suppress(Untestable):
                    moved = self.blends.moved(moved | {name})
        return [*line, self.bad]

    def held(self) -> str:
        return f"all but {listed(self.factors) or 'nothing'}"

    def likely_runs(self) -> int:
        return 6 + 2 * len(self.factors).bit_length()
