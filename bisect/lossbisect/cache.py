"""The cache folder, shared between invocations and safe to prune beside them.

An entry is built under another name and renamed into place, so it is whole or absent. Using one
touches it, and pruning spares whatever was touched since the oldest live invocation began.

A folder that the user chose may hold a `runs/` or `git/` of their own. So each entry is recorded
before it is made, and nothing else counts as one.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from lossbisect.errors import SetupError

# The folders whose children are entries.
SECTIONS = ("environments", "runs", "resolved", "index", "git", "probes", "bytecode", "drafts")
_BOOKKEEPING = ".lossbisect"


@dataclass(frozen=True)
class Entry:
    section: str
    path: Path
    last_used: float
    size: int


@contextlib.contextmanager
def disk_errors(cache: Path) -> Iterator[None]:
    """Turn a disk that is full, read-only or not ours into an error that names the way out."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not (full or error.errno in (errno.EROFS, errno.EACCES, errno.EPERM)):
            raise
        first = "Free some space (`lossbisect cache prune`)" if full else "Make it writable"
        raise SetupError(
            f"Can't write {error.filename or f'under {cache}'}: {error.strerror}.",
            f"{first} or move the cache (LOSSBISECT_CACHE_DIR), then run the same command. "
            "It resumes.",
        ) from error


class Cache:
    def __init__(self, root: Path | None = None) -> None:
        chosen = root or os.environ.get("LOSSBISECT_CACHE_DIR")
        self.root = Path(chosen or platformdirs.user_cache_path("lossbisect")).resolve()
        self._is_all_ours = not chosen
        self._books = self.root / _BOOKKEEPING
        self.folders = (self._books, *(self.root / section for section in SECTIONS))
        try:
            for folder in (*self.folders, *(self._books / n for n in ("locks", "live", "made"))):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(
                f"Can't make the cache in {self.root}: {error.strerror}.",
                "Set LOSSBISECT_CACHE_DIR to a folder that you can write to.",
            ) from error

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Mark an invocation as live. The kernel drops the mark however the process ends."""
        mark = self._books / "live" / uuid.uuid4().hex
        with contextlib.ExitStack() as stack:
            with self._gate(fcntl.LOCK_SH):
                fcntl.flock(stack.enter_context(mark.open("w")), fcntl.LOCK_EX)
                stack.callback(mark.unlink, missing_ok=True)
            yield

    @contextlib.contextmanager
    def _gate(self, how: int) -> Iterator[None]:
        """Keeps a touch from falling between prune's look at an entry and its removal."""
        with (self._books / "locks" / "prune").open("a") as file:
            fcntl.flock(file, how)
            yield

    def use(self, section: str, name: str) -> Path:
        """Where an entry lies. If it exists, it stays for as long as this invocation lives."""
        path = self.root / section / name
        with self._gate(fcntl.LOCK_SH):
            try:
                os.utime(path)
            except FileNotFoundError:
                self._record(path).touch()
        return path

    def _record(self, entry: Path) -> Path:
        return self._books / "made" / f"{entry.parent.name}-{entry.name}"

    def folder(self, section: str, name: str) -> Path:
        """An entry whose owner fills it piece by piece."""
        path = self.use(section, name)
        path.mkdir(exist_ok=True)
        return path

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        path = self.root / "drafts" / uuid.uuid4().hex
        self._record(path).touch()
        path.mkdir()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            if not path.exists():
                self._record(path).unlink(missing_ok=True)

    def lock(self, name: str) -> FileLock:
        return FileLock(self._books / "locks" / name)

    def ensure(self, section: str, name: str, build: Callable[[Path], None]) -> Path:
        """The entry, which `build` makes at the path that it is given if there is none yet."""
        path = self.use(section, name)
        if not path.exists():
            with self.lock(f"{section}-{name}"):
                if not path.exists():
                    with self.draft() as draft:
                        build(draft / "entry")
                        (draft / "entry").rename(path)
        return path

    def discard(self, path: Path) -> None:
        with self.draft() as draft, contextlib.suppress(FileNotFoundError):
            path.rename(draft / "old")

    def entries(self) -> list[Entry]:
        """Newest first. A hard-linked file counts towards the newest entry that holds it."""
        found = []
        for section in SECTIONS:
            for path in (self.root / section).iterdir():
                with contextlib.suppress(FileNotFoundError):
                    if self._is_all_ours or self._record(path).exists():
                        found.append((path.lstat().st_mtime, section, path))
        counted: set[int] = set()
        return [
            Entry(section, path, used, _size(path, counted))
            for used, section, path in sorted(found, reverse=True)
        ]

    def prune(self, max_bytes: int | None = None, max_age: float | None = None) -> list[Entry]:
        """Remove entries unused for `max_age` seconds, and the oldest beyond `max_bytes`."""
        removed, total = [], 0
        for entry in self.entries():
            total += entry.size
            too_old = max_age is not None and time.time() - entry.last_used >= max_age
            too_much = max_bytes is not None and total > max_bytes
            if (too_old or too_much or entry.section == "drafts") and self._remove_idle(entry.path):
                removed.append(entry)
        return removed

    def _remove_idle(self, path: Path) -> bool:
        with self.draft() as draft, self._gate(fcntl.LOCK_EX):
            try:
                if path.lstat().st_mtime >= self._oldest_live_start():
                    return False
                path.rename(draft / "old")
                self._record(path).unlink(missing_ok=True)
            except FileNotFoundError:
                return False
        return True

    def _oldest_live_start(self) -> float:
        oldest = float("inf")
        for mark in (self._books / "live").iterdir():
            with contextlib.suppress(FileNotFoundError), mark.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    oldest = min(oldest, os.fstat(file.fileno()).st_mtime)
                else:
                    mark.unlink()
        return oldest


def _size(path: Path, counted: set[int]) -> int:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    total = 0
    for file in files or [str(path)]:
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(file)
            if status.st_ino not in counted:
                counted.add(status.st_ino)
                total += status.st_blocks * 512
    return total
