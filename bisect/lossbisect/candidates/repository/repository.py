"""What the rest of lossbisect asks of a repository: what a name means, and what a commit holds."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from lossbisect.cache import Cache
from lossbisect.candidates.repository.clone import Clone
from lossbisect.candidates.repository.git import GitFailed, run_git
from lossbisect.candidates.repository.source import Source, parse_source
from lossbisect.candidates.repository.tags import best_tag
from lossbisect.errors import SetupError, UsageError
from lossbisect.progress import log
from lossbisect.result import Commit

_FULL_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PULL_REQUEST = re.compile(r"^Merge (?:pull request|PR) #(\d+)|\(#(\d+)\)[\s.]*$")


class TreeFile(NamedTuple):
    mode: str
    blob: str

    @property
    def is_regular(self) -> bool:
        """Neither a symbolic link nor a submodule."""
        return self.mode.startswith("100")


Tree = Mapping[str, TreeFile]


class Repository:
    def __init__(self, clone: Clone) -> None:
        self.folder = clone.folder
        self.public_url = clone.source.public_url
        self._clone = clone
        self._local = clone.source.local
        # Names mean what they do in the user's own repository, if they gave one.
        self._ask_names: Callable[..., bytes] = (
            functools.partial(run_git, self._local) if self._local else clone.ask
        )
        self._warn_once = functools.cache(log.warning)

    @classmethod
    def open(cls, source: str, cache: Cache, offline: bool = False) -> Repository:
        """Clone a URL or a local path into the cache, unless that is done already."""
        return cls(Clone(parse_source(source), cache, offline))

    @property
    def unreachable(self) -> str | None:
        """Why the last fetch failed. When set, None from `resolve` means only "not cached"."""
        return self._clone.unreachable

    def resolve(self, revision: str) -> str | None:
        """The full hash of the commit that `revision` names now."""
        if not revision or revision.startswith("-") or not revision.isprintable():
            return None
        if not self._local:
            return self._on_server(revision)
        found = _commit_named(self._ask_names, revision)
        if found and not self._cached(found):
            self._clone.fetch_commit(found)
        return found or (self._cached(revision) if _FULL_HASH.fullmatch(revision) else None)

    def tag_of(self, package: str, version: str) -> str | None:
        """The commit that a release was tagged on."""
        if not self._local:
            self._clone.refresh()
        names = self._ask_names("for-each-ref", "--format=%(refname:lstrip=2)", "refs/tags")
        tag = best_tag(os.fsdecode(names).split("\n"), package, version)
        if tag is None and self.unreachable:
            raise SetupError(
                f"Can't learn whether {version} has a tag. {self.unreachable}",
                "Run the same command again with the network, or give --repo a local clone.",
            )
        return self.resolve(f"refs/tags/{tag}") if tag else None

    def default_branch(self) -> str | None:
        """The tip of the main line, as far as it is known without the network."""
        if not self._local:
            return self._cached("HEAD")
        names = ("origin/HEAD", "refs/heads/main", "refs/heads/master", "HEAD")
        return next(filter(None, map(self.resolve, names)), None)

    def describe(self, hash: str) -> Commit:
        full, date, subject = self.show(hash, "%H%n%cs%n%s").split("\n")[:3]
        match = _PULL_REQUEST.search(subject)
        number = int(match[1] or match[2]) if match else None
        site = _web_url(self._clone.source)
        page = f"pull/{number}" if number and "gitlab" not in (site or "") else f"commit/{full}"
        return Commit(full, subject, date, number, f"{site}/{page}" if site else None)

    def parents(self, hash: str) -> tuple[str, ...]:
        return tuple(self.show(hash, "%P").split())

    def show(self, hash: str, format: str) -> str:
        """One commit, in one of git's pretty formats."""
        options = ("-1", "--encoding=UTF-8", f"--format={format}", "--end-of-options")
        shown = self._clone.ask("rev-list", *options, hash, "--")
        return shown.decode(errors="replace").partition("\n")[2]

    def git(self, *arguments: str, stdin: str = "") -> str:
        """Ask the clone something. This never uses the network."""
        return os.fsdecode(self._clone.ask(*arguments, stdin=stdin))

    def tree(self, hash: str) -> Tree:
        """Every file of a commit, by path. It takes no blobs."""
        listing = self.git("ls-tree", "-r", "-z", "--end-of-options", hash)
        entries = re.findall(r"(\d+) \w+ (\w+)\t([^\0]+)\0", listing)
        return {path: TreeFile(mode, blob) for mode, blob, path in entries}

    def read(self, hash: str, blobs: Iterable[str]) -> dict[str, bytes]:
        """The contents of some of a commit's blobs. The missing ones come in one fetch."""
        if not (wanted := set(blobs)):
            return {}
        self._clone.fetch_blobs(hash, wanted)
        output = io.BytesIO(self._clone.ask("cat-file", "--batch", stdin="\n".join(wanted)))
        contents = {}
        for header in output:
            blob, *_, size = header.decode().split()
            if not size.isdigit():
                raise SetupError(f"The cached clone lacks {blob}.", f"Delete {self.folder}.")
            contents[blob] = output.read(int(size) + 1)[:-1]
        return contents

    def check_out(self, hash: str, folder: Path) -> None:
        """Make a work tree with history and tags, which builds that ask git for a version need."""
        self._clone.check_out(hash, folder)

    def _on_server(self, revision: str) -> str | None:
        start = re.split(r"[~^]", revision)[0]
        if self._is_hash(start) and (found := self._cached(revision)):
            return found
        self._clone.refresh()
        found = self._cached(revision) or self._cached(revision.removeprefix("origin/"))
        if found and self.unreachable and not self._clone.offline:
            # A tag seldom moves, and a branch does all the time.
            if not self._is_tag(start):
                raise SetupError(
                    f"Can't learn where {revision} is now. {self.unreachable}",
                    f"To go on with the cached clone's {revision}, give its hash: {found}.",
                )
            self._warn_once("The cached clone's tags are used. %s", self.unreachable)
        if not found and not self.unreachable and _FULL_HASH.fullmatch(revision):
            # Servers also keep commits that are on no branch, such as those of pull requests.
            with contextlib.suppress(SetupError):
                self._clone.fetch_commit(revision)
                return self._cached(revision)
        return found

    def _cached(self, revision: str) -> str | None:
        return _commit_named(self._clone.ask, revision)

    def _is_hash(self, name: str) -> bool:
        return bool(re.fullmatch(r"[0-9a-fA-F]+", name)) and not (
            self._cached(f"refs/heads/{name}") or self._is_tag(name)
        )

    def _is_tag(self, name: str) -> bool:
        return bool(self._cached(f"refs/tags/{name.removeprefix('refs/').removeprefix('tags/')}"))


def _commit_named(ask: Callable[..., bytes], revision: str) -> str | None:
    question = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    try:
        found = ask(*question).decode().strip()
    except GitFailed:
        return None
    return found if _FULL_HASH.fullmatch(found) else None


def _web_url(source: Source) -> str | None:
    if not source.local:
        return source.web_url
    # In a fork, pull request numbers belong to the upstream.
    for remote in ("upstream", "origin"):
        with contextlib.suppress(GitFailed, UsageError):
            url = run_git(source.local, "config", f"remote.{remote}.url")
            return parse_source(os.fsdecode(url).strip()).web_url
    return None
