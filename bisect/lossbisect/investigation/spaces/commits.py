"""Commits as candidates."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from lossbisect.candidates.history import (
    changed_files,
    path_between,
)
from lossbisect.candidates.repository.repository import Repository
from lossbisect.environments.build import Builder
from lossbisect.environments.commits.layers import CommitLayers
from lossbisect.environments.model import Candidate, Environment, Layer
from lossbisect.environments.stack import Stack
from lossbisect.environments.stated import applying
from lossbisect.errors import SetupError, Untestable
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.end_reader import EndReader, Revision
from lossbisect.investigation.spaces import Line, Space
from lossbisect.storage import digest


@dataclass(frozen=True)
class CommitOnStack:
    package: str
    url: str
    hash: str
    stack: Stack
    layers: CommitLayers = field(compare=False)

    def resolve(self) -> Environment:
        laid = self.layers.lay(self.hash)
        inside = f"#subdirectory={laid.subdirectory}" if laid.subdirectory else ""
        requirement = f"{self.package} @ git+{self.url}@{self.hash}{inside}"
        layer = Layer(self.package, laid.folder, requirement, self.hash)
        return self.stack.with_layer(layer, laid.requires)


def hash_of(candidate: Candidate) -> str:
    assert isinstance(candidate.source, CommitOnStack)
    return candidate.source.hash


class Commits:
    def __init__(
        self, builder: Builder, repository: Repository, package: str, stack: Stack
    ) -> None:
        self.repository = repository
        self.package = package
        self.stack = stack
        held = Environment(stack.recipe.python, stack.pins)
        against = digest(repository.public_url, held.python.version, held.versions.get("torch"))

        def build_wheel(source: Path, out: Path) -> Path:
            return builder.build_wheel(held, source, out)

        self.layers = CommitLayers(repository, package, builder.cache, against, build_wheel)

    @classmethod
    def around(cls, catalog: Catalog, repository: Repository, commit: str) -> Commits:
        """On a stack that suits the commit's own requirements and day."""
        package, chooser = catalog.package, catalog.chooser
        day = datetime.fromtimestamp(int(repository.show(commit, "%ct"))).astimezone()
        try:
            bare = cls(
                catalog.builder, repository, package, chooser.for_requirements((), day, package)
            )
            needs = applying(bare.layers.lay(commit).requires, bare.stack.recipe.python)
            stack = chooser.for_requirements(needs, day, package)
        except Untestable as error:
            raise SetupError(f"{commit[:8]} won't install: {error.message}", error.hint) from error
        # Each commit states its own requirements; the stack only prefers these versions.
        recipe = replace(stack.recipe, requirements=bare.stack.recipe.requirements)
        return cls(catalog.builder, repository, package, replace(stack, recipe=recipe))

    def candidate(self, commit: str) -> Candidate:
        url = self.repository.public_url
        source = CommitOnStack(self.package, url, commit, self.stack, self.layers)
        return Candidate(commit[:10], source, (self.package,), must_import=True)

    def worth_trying(self, path: Sequence[str]) -> list[str]:
        """The path's ends, and the commits that can have changed what is installed."""
        for end in (path[0], path[-1]):
            self.candidate(end).environment()
        changed = changed_files(self.repository, path)
        inner = [commit for commit in path[1:-1] if self.layers.can_matter(changed[commit])]
        return [path[0], *inner, path[-1]]

    def line(self, hashes: Sequence[str]) -> Line:
        candidates = [self.candidate(commit) for commit in hashes]
        return Line(candidates, self.package, dict.fromkeys(candidates, self.stack))

    def is_parent(self, parent: str, child: str) -> bool:
        return parent in self.repository.parents(child)

    def fork_in(self, path: Sequence[str]) -> int:
        """Where the path stops going back, and starts to go forward."""
        return next(n for n in range(len(path) - 1) if not self.is_parent(path[n + 1], path[n]))


@dataclass(frozen=True)
class CommitRange(Space):
    commits: Commits
    good: str
    bad: str

    @classmethod
    def between(cls, reader: EndReader, good: str, bad: str) -> Space | None:
        ends = reader.read_both(good, bad)
        if not any(isinstance(end, Revision) for end in ends):
            return None
        first, last = map(reader.commit_of, ends)
        return cls(Commits.around(reader.catalog, reader.repository(), last), first, last)

    @functools.cached_property
    def path(self) -> Sequence[str]:
        return path_between(self.commits.repository, self.good, self.bad)

    def planned(self) -> Line:
        return self.commits.line([self.good, self.bad])

    def listed(self) -> Line:
        return self.commits.line(self.commits.worth_trying(self.path))
