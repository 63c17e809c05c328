"""Files outside the project through which one run may have fed another."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.errors import Inconclusive


def changed_since(path: str, moment: float) -> bool:
    # The kernel stamps files by a clock that lags a few milliseconds.
    return os.path.isfile(path) and os.path.getctime(path) > moment - 0.01


@dataclass(frozen=True)
class Use:
    """What one run did with the files outside the project."""

    began: float
    # Those that held something before it first read them.
    read: Collection[str]
    written: Collection[str]
    # Those that it read after writing them, as it does a download.
    read_back: Collection[str]
    # Whether a write to a path is a real one.
    can_write: Callable[[str], bool]


class Leftovers:
    """Remembers in the cache which files runs have left, so that later searches know them too."""

    def __init__(self, cache: Cache, search_began: float) -> None:
        self._cache, self._began = cache, search_began
        self._downloaded: set[str] = set()
        self.has_seen_a_run = False

    def check(self, use: Use) -> tuple[str, ...]:
        """The left files that the run read, if all runs had the same of them. Otherwise raises."""
        read = sorted(filter(os.path.isfile, use.read))
        left = [path for path in read if use.can_write(path) and self._is_left(path, use)]
        passed_on = [path for path in left if path in use.written]
        # The first run is alone, so a shared file that changes meanwhile is one that it fetched.
        fetched = [p for p in read if use.can_write(p) and changed_since(p, use.began)]
        fetched, self.has_seen_a_run = [] if self.has_seen_a_run else fetched, True
        changed = [
            path
            for path in read
            if changed_since(path, use.began if path in self._downloaded else self._began)
            and path not in (*use.written, *fetched)
        ]
        # What compiled code wrote is known only by having changed.
        for path in filter(use.can_write, (*use.written, *fetched, *changed)):
            if changed_since(path, self._began):
                self._mark(path).write_text(_stamp(path))
        self._downloaded.update(filter(use.can_write, (*use.read_back, *fetched)))
        if passed_on:
            raise Inconclusive(
                f"No definite answer. Each run reads {passed_on[0]} as the run before left it, and "
                "writes it again, so one release's numbers may come from another's.",
                "Have the script keep it in the project or under $TMPDIR, where each run gets its "
                "own.",
            )
        if changed:
            raise Inconclusive(
                f"No definite answer. The probe reads {changed[0]}, which changed during the "
                "search, so the runs may not have had the same input.",
                "If it is a download, it is in place now: run the same command again. If another "
                "job writes it, have the script read a copy.",
            )
        return tuple(left)

    def _is_left(self, path: str, use: Use) -> bool:
        mark = self._mark(path)
        return mark.exists() and (path in use.written or mark.read_text() == _stamp(path))

    def _mark(self, path: str) -> Path:
        return self._cache.use("runs", f"left-{storage.digest(path)}")


def _stamp(path: str) -> str:
    return str(os.stat(path).st_mtime_ns)
