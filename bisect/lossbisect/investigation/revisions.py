"""An environment file as it was at a revision of the user's own repository: `HEAD~1:uv.lock`."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.repository.git import run_git
from lossbisect.errors import SetupError, UsageError

# What the file may include, or take its settings from.
_COMPANIONS = (".txt", ".in", "pyproject.toml")
_MAX_COMPANIONS = 100


def file_at(word: str, folder: Path, cache: Cache) -> Path:
    """A copy in the cache. PATH starts from `folder`, or else, as in git, from the top."""
    revision, _, path = word.partition(":")

    def git(*arguments: str) -> bytes:
        return run_git(folder, *arguments)

    try:
        prefix = os.fsdecode(git("rev-parse", "--show-prefix")).rstrip("\n")
        commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        listed = git("ls-tree", "-rz", "--name-only", "--full-tree", commit.decode().strip())
    except SetupError as error:
        raise UsageError(
            f"{word} is no file here, and git can't read {revision!r}: {error.message}",
            "Run from inside your repository, and give REV:PATH as in HEAD~1:uv.lock.",
        ) from error
    tracked = os.fsdecode(listed).split("\0")
    choices = (posixpath.normpath(start + path) for start in (prefix, ""))
    if (name := next((choice for choice in choices if choice in tracked), None)) is None:
        raise UsageError(
            f"There is no {path} at {revision}.",
            f"`git log --oneline -- {path}` lists the revisions that changed it.",
        )
    beside = [other for other in tracked if other.endswith(_COMPANIONS) and ".." not in other]
    beside.sort(key=lambda other: posixpath.dirname(other) != posixpath.dirname(name))

    def fill(entry: Path) -> None:
        for file in {name, *beside[:_MAX_COMPANIONS]}:
            content = git("cat-file", "blob", f"{commit.decode().strip()}:{file}")
            storage.write_atomically(entry / file, content)

    return cache.ensure("resolved", f"revision-{storage.digest(commit, name)}", fill) / name
