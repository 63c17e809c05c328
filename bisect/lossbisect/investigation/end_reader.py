"""What the words given for the two ends mean: a release, a commit, an environment or a day."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path

from packaging.version import InvalidVersion, Version

from lossbisect.candidates.index import Release
from lossbisect.candidates.repository.repository import Repository
from lossbisect.candidates.repository.source import repository_of
from lossbisect.environments.installed import find_installed
from lossbisect.environments.pythons import own_python
from lossbisect.environments.resolve import Recipe
from lossbisect.errors import UsageError
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.revisions import file_at
from lossbisect.readers.versions import (
    GitWord,
    PathWord,
    ReleaseWord,
    choose_release,
    looks_like_release,
    read_spelling,
)

_ADD_REPO = "Add --repo URL_OR_PATH, or --repo auto."


@dataclass(frozen=True)
class Revision:
    hash: str


@dataclass(frozen=True)
class WholeEnvironment:
    """The one that a file lists, or that the project in a folder resolved to on a day."""

    label: str = field(compare=False)
    path: Path
    day: date | None = None


End = Release | Revision | WholeEnvironment


class EndReader:
    def __init__(self, catalog: Catalog, source: str | None, folder: Path) -> None:
        """`source` is what --repo names, and `folder` is where the probe runs."""
        self.folder = folder
        self.catalog = catalog
        self.source = source
        self._repository: Repository | None = None

    def read_both(self, first: str, second: str) -> tuple[End, End]:
        for word in (first, second):
            spelling = read_spelling(word, self.catalog.package)
            if isinstance(spelling, GitWord) and self.source in (None, "auto"):
                self.source = spelling.url or self.source
        ends = self.read(first), self.read(second)
        if ends[0] == ends[1]:
            same = first if first == second else f"{first} and {second} are the same, and so it"
            raise UsageError(f"{same} is given for both ends.", "Give two different ones.")
        return ends

    def read(self, word: str) -> End:
        if day := _day(word.strip()):
            return WholeEnvironment(str(day), self.folder, day)
        spelling = read_spelling(word, self.catalog.package)
        if isinstance(spelling, ReleaseWord):
            return self._release(spelling.text)
        if isinstance(spelling, PathWord):
            if not os.path.exists(spelling.path):
                raise UsageError(f"There is no file or folder {spelling.path}.")
            return _listed_in(spelling.path)
        if isinstance(spelling, GitWord):
            self.source = self.source or spelling.url
            return self._revision(spelling.revision) or _no_revision(spelling.revision, self.source)
        return self._bare(spelling.text)

    def repository(self, package: str | None = None) -> Repository:
        """The --repo, cloned. For "auto", the one that the package's metadata names."""
        if not self.source:
            raise UsageError("Commits need a repository.", _ADD_REPO)
        if self._repository is None:
            catalog, source = self.catalog, self.source
            if source == "auto":
                source = self._named_by(package or catalog.package)
            self._repository = Repository.open(
                source, catalog.builder.cache, catalog.builder.sources.offline
            )
        return self._repository

    def commit_of(self, end: End) -> str:
        """A revision's hash, or that of a release's tag."""
        if isinstance(end, Revision):
            return end.hash
        if isinstance(end, WholeEnvironment):
            raise UsageError(
                "An environment can't be one end while a git revision is the other.",
                f"Give its {self.catalog.package} release as that end, and it to --with-file.",
            )
        if tag := self.repository().tag_of(self.catalog.package, end.version):
            return tag
        raise UsageError(
            f"The repository has no tag for {end.version}.", "Give its commit as git:REV."
        )

    def _bare(self, text: str) -> End:
        meanings: dict[str, End] = {}
        unknown = None
        if looks_like_release(text):
            try:
                meanings["release"] = self._release(text)
            except UsageError as error:
                unknown = error
        if os.path.exists(path := os.path.expanduser(text)):
            meanings["env"] = _listed_in(Path(path))
        elif re.fullmatch(r"[^:]+:[^:/][^:]*", text):
            return WholeEnvironment(text, file_at(text, self.folder, self.catalog.builder.cache))
        release = meanings.get("release")
        # Finding the repository of "auto" is left until the guilty package is known.
        if (self.source != "auto" or not meanings) and (revision := self._revision(text)):
            tag = isinstance(release, Release) and self.repository().tag_of(
                self.catalog.package, release.version
            )
            if revision.hash != tag:
                meanings["git"] = revision
        if len(meanings) > 1:
            choices = " or ".join(f"{prefix}:{text}" for prefix in meanings)
            raise UsageError(f"{text} could mean more than one thing.", f"Write {choices}.")
        if meanings:
            return next(iter(meanings.values()))
        if unknown:
            raise unknown
        git = "no revision of --repo" if self.source else "(without --repo) no git revision"
        raise UsageError(
            f"{text} is no release of {self.catalog.package}, no existing path and {git}.",
            "Give a version, `latest`, a date, an environment file, or a revision with --repo URL.",
        )

    def _release(self, text: str) -> Release:
        package, index = self.catalog.package, self.catalog.chooser.index
        with contextlib.suppress(InvalidVersion):
            index.name(package, Version(text))
        listed = index.releases(package)
        releases = {one.number: one for one in listed if not index.must_wait(package, one)}
        if not releases:
            raise UsageError(
                f"No release of {package} is known to be older than your waiting period.",
                "Name its version in full, or exempt the package in uv's `exclude-newer-package`.",
            )
        if listed[-1].number not in releases and text.strip().lower().endswith(
            ("latest", "x", "*")
        ):
            self.catalog.note(f"{package} {listed[-1].version} is still in your waiting period.")
        yanked = {number for number, release in releases.items() if release.yanked}
        number, note = choose_release(text, list(releases), yanked, package)
        self.catalog.note(note)
        return releases[number]

    def _revision(self, text: str) -> Revision | None:
        found = self.repository().resolve(text) if self.source else None
        return Revision(found) if found else None

    def _named_by(self, package: str) -> str:
        with self.catalog.builder.cache.draft() as draft, contextlib.suppress(OSError):
            python = self.catalog.chooser.requested.python or own_python()
            pins = self.catalog.chooser.resolver.resolve(Recipe(python, (package,))).pins
            options = ("--only-binary=:all:", "--python", python.path, "--target", draft)
            self.catalog.builder.install([pin for pin in pins if pin.name == package], *options)
            installed = find_installed([draft], package)
            if installed and (url := repository_of(installed.metadata.read_text("utf-8"))):
                self.catalog.note(f"Using the repository that {package} names: {url}")
                return url
        raise UsageError(
            f"{package}'s metadata names no repository.", "Give its URL or path to --repo."
        )


def _listed_in(path: Path) -> WholeEnvironment:
    return WholeEnvironment(path.resolve().name, path.resolve())


def _day(word: str) -> date | None:
    text = word.removeprefix("date:").strip()
    if text == word and not re.fullmatch(r"\d{4}-\d\d?-\d\d?", word):
        return None
    if text == word and os.path.exists(word):
        raise UsageError(
            f"{word} could mean more than one thing.", f"Write date:{word} or env:{word}."
        )
    try:
        return datetime.strptime(text, "%Y-%m-%d").date()
    except ValueError as error:
        raise UsageError(f"{text} is not a date.", "Write it as in 2025-12-21.") from error


def _no_revision(text: str, source: str | None) -> Revision:
    if source is None:
        raise UsageError(f"git:{text} needs a repository.", _ADD_REPO)
    raise UsageError(f"The repository has no revision {text}.", "Give a hash, a tag or a branch.")
