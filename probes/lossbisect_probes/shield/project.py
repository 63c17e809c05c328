"""The user's files: the project, and the folders that it links to."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

MAX_SURVEYED = 1_000_000
_TOOLING = (".git", "node_modules", "__pycache__", ".cache", ".mypy_cache")
_MARKS_OF_TOOLING = ("pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class Project:
    # The working directory.
    folder: Path
    # It, the scripts' folders, and every file and folder that those link to.
    roots: tuple[Path, ...]
    # Its folders that we may write to although their owner or group is not ours.
    foreign: tuple[Path, ...] = ()
    # Folders that are lossbisect's own, wherever they lie.
    ours: tuple[Path, ...] = ()

    def holds(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.roots))

    def lies_in(self, folder: Path) -> bool:
        return any(root.is_relative_to(folder) for root in self.roots)


def survey(folder: Path, others: Sequence[Path], ours: Sequence[Path]) -> Project:
    """`others` are the folders of the user's scripts and packages."""
    roots = list(dict.fromkeys([folder, *others]))
    foreign = []
    for entry in walk(roots, ours):
        if entry.is_symlink():
            target = Path(os.path.realpath(entry.path))
            if (target.is_dir() or target.is_file()) and not any(map(target.is_relative_to, roots)):
                roots.append(target)
        elif entry.is_dir() and os.access(entry.path, os.W_OK):
            status = entry.stat()
            if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                foreign.append(Path(entry.path))
    return Project(folder, tuple(roots), tuple(foreign), tuple(ours))


def walk(roots: Sequence[Path], skipped: Collection[Path]) -> Iterator[os.DirEntry[str]]:
    """The entries under the roots, tooling aside. Roots that are added meanwhile are walked too."""
    seen = {"/proc", "/sys", "/dev", *map(str, skipped)}

    def under(top: Path) -> Iterator[os.DirEntry[str]]:
        pending = [str(top)]
        while pending:
            if (folder := pending.pop()) not in seen:
                seen.add(folder)
                for entry in entries_of(folder):
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and not is_tooling(entry):
                        pending.append(entry.path)

    return itertools.islice((entry for top in roots for entry in under(top)), MAX_SURVEYED)


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def is_tooling(entry: os.DirEntry[str]) -> bool:
    marks = (os.path.join(entry.path, name) for name in _MARKS_OF_TOOLING)
    return entry.name in _TOOLING or any(map(os.path.exists, marks))
