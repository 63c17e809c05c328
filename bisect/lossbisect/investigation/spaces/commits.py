"""Commits as candidates, and the search from two revisions down to one commit."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from lossbisect.candidates.history import (
    changed_files,
    cherry_picked_from,
    inside_merge,
    path_between,
)
from lossbisect.candidates.repository.repository import Repository
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.build import Builder
from lossbisect.environments.commits.layers import CommitLayers
from lossbisect.environments.model import Candidate, Environment, Layer
from lossbisect.environments.stack import Stack
from lossbisect.environments.stated import applying
from lossbisect.errors import SetupError, Untestable
from lossbisect.evidence import Evidence, shown
from lossbisect.investigation.bisect import changes_along
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.spaces import Line, Space
from lossbisect.progress import log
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

    def search(
        self, judge: Judge, good: str, bad: str, files: Collection[str] = ()
    ) -> list[Finding] | Blocked:
        """The commits that change the numbers. Those that touch `files` are tried first."""
        path = list(path_between(self.repository, good, bad))
        # A release branch's own commits are beside the point if its fork gives the same numbers.
        fork = self._fork(path)
        if fork and judge.agree(self.candidate(good), self.candidate(path[fork])):
            path = path[fork:]
        return self._along(judge, path, files)

    def _is_parent(self, parent: str, child: str) -> bool:
        return parent in self.repository.parents(child)

    def _fork(self, path: Sequence[str]) -> int:
        """Where the path stops going back, and starts to go forward."""
        return next(n for n in range(len(path) - 1) if not self._is_parent(path[n + 1], path[n]))

    def _along(
        self, judge: Judge, path: Sequence[str], files: Collection[str]
    ) -> list[Finding] | Blocked:
        kept = self.worth_trying(path)
        log.info("%d of %d commits can change what is installed", len(kept) - 1, len(path) - 1)
        wanted = {self.layers.repository_path(file) for file in files}
        touched = changed_files(self.repository, kept) if wanted else {}
        suspects = [n for n, commit in enumerate(kept) if wanted & set(touched.get(commit, ()))]
        candidates = [self.candidate(commit) for commit in kept]
        findings = changes_along(judge, candidates, self.package, suspects)
        if isinstance(findings, Blocked):
            return findings
        return [one for found in findings for one in self.proved(judge, found, path, files)]

    def proved(
        self, judge: Judge, found: Finding, path: Sequence[str], files: Collection[str] = ()
    ) -> list[Finding]:
        """Run the commit against its own parent, and look inside it if it is a merge."""
        good, bad = hash_of(found.good), hash_of(found.bad)
        if found.change.untested or not found.settled:
            return [found.changed(last_good=good, first_bad=bad)]
        before = path[path.index(bad) - 1]
        if before != good:
            pair = self.candidate(before), self.candidate(bad)
            verdict = judge.confirm(*pair)
            if not isinstance(verdict, Verdict) or verdict.relation not in ("diverged", "rounding"):
                skipped = path[path.index(good) + 1 : path.index(bad)]
                untested = tuple(commit[:10] for commit in skipped)
                return [found.changed(last_good=good, first_bad=bad, untested=untested)]
            found = finding(*pair, verdict, found.experiment, self.package)
        found = found.changed(last_good=before, first_bad=bad)
        if not self._is_parent(before, bad):
            return [self._naming(found, before).adding(shown("own branch", commit=before))]
        parents = self.repository.parents(bad)
        if len(parents) > 1 and before == parents[0]:
            log.info("%s is a merge. Looking inside it", bad[:10])
            inside = list(inside_merge(self.repository, bad))
            # The way back to the fork undoes the main line's commits, which aren't accused.
            branch = inside[self._fork(inside) : -1]
            if len(branch) > 1 and not judge.agree(*map(self.candidate, (branch[0], branch[-1]))):
                along: list[Finding] | Blocked | None = None
                with contextlib.suppress(Untestable):
                    along = self._along(judge, branch, files)
                if isinstance(along, list):
                    return along or [self._naming(found, bad)]
                return [self._naming(found, bad).adding(shown("branch fails"))]
            found = found.adding(shown("takes the merge"))
        return [self._naming(found, bad)]

    def _naming(self, found: Finding, commit: str) -> Finding:
        found = found.changed(commit=commit, commit_details=self.repository.describe(commit))
        original = cherry_picked_from(self.repository, commit)
        return found.adding(shown("cherry-pick", commit=original)) if original else found


class CommitRange(Space):
    def __init__(self, commits: Commits, good: str, bad: str) -> None:
        self._commits, self._good, self._bad = commits, good, bad

    @functools.cached_property
    def _path(self) -> Sequence[str]:
        return path_between(self._commits.repository, self._good, self._bad)

    def _line(self, hashes: Sequence[str]) -> Line:
        commits = self._commits
        candidates = [commits.candidate(commit) for commit in hashes]
        return Line(candidates, commits.package, dict.fromkeys(candidates, commits.stack))

    def planned(self) -> Line:
        return self._line([self._good, self._bad])

    def listed(self) -> Line:
        return self._line(self._commits.worth_trying(self._path))

    def search(self, judge: Judge, line: Line, guess: int | None = None) -> list[Finding] | Blocked:
        return self._commits.search(judge, self._good, self._bad)

    def refine(self, judge: Judge, line: Line, found: Finding) -> list[Finding]:
        proved = self._commits.proved(judge, found, self._path) if found.status == "found" else []
        return inside(found, proved) or [found]


def inside(found: Finding, by_commit: Sequence[Finding]) -> list[Finding]:
    """The changes between commits that lie inside `found`, each under its two sides' names."""
    change = found.change
    real = [one for one in by_commit if found.is_rounding or not one.is_rounding]
    if len(real) == 1:
        one = real[0].change
        narrowed = found.changed(
            commit=one.commit, commit_details=one.commit_details, untested=one.untested
        ).adding(*real[0].evidence, *_commit_range(real[0]))
        return [replace(narrowed, settled=real[0].settled)]
    return [
        one.adding(*_commit_range(one)).changed(
            last_good=change.last_good,
            first_bad=change.first_bad,
            undone_in=change.undone_in,
            undoes=change.undoes,
        )
        for one in real
    ]


def _commit_range(found: Finding) -> list[Evidence]:
    where = shown("commit range", good=found.good.label, bad=found.bad.label)
    return [where] if found.change.untested else []
