"""After a run: writes that the shield refused, and writes that got past it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import psutil

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.errors import Breach, Inconclusive
from lossbisect.runs.isolation import Shield
from lossbisect.runs.isolation.project import Project, walk

Snapshot = dict[str, tuple[int, int, int]]

_REFUSALS = {
    "overlay": r"Invalid cross-device link|Value too large for defined data|Read-only file system"
    r"|Errno 16\] Device or resource busy",
    "read-only": r"Permission denied|Invalid cross-device link|readonly database"
    r"|unable to open database file|cannot be opened|Errno 13",
}
_WAYS_OUT = {
    "overlay": "An overlay can't rename a folder for a user who isn't root (shutil.move can), or "
    "change a mount point or another user's file. Have the script write a new file, or set "
    "LOSSBISECT_ISOLATION=read-only.",
    "read-only": "Have the script write to a plain relative path or under $TMPDIR, or allow user "
    "namespaces here, so that an overlay takes every write. If it may really write there, name "
    "the folder in LOSSBISECT_SHARED.",
}


def check_refusal(shield: Shield, log: str, written: Iterable[str], scratch: Path) -> None:
    """Raise if a failed run died of the shield, which is no fault of its release."""
    ending = log[-5000:].splitlines()[-12:]
    pattern = _REFUSALS.get(shield.kind)
    if not (lines := [line for line in ending if pattern and re.search(pattern, line)]):
        return
    targets = (Path(os.path.realpath(path)) for path in written)
    allowed = (scratch, Path(os.devnull), *shield.real)
    refused = [path for path in targets if not any(map(path.is_relative_to, allowed))]
    named = [path for path in refused if path.name in lines[-1]] or refused
    raise Breach(
        f"The probe tried to change {named[-1] if named else 'a real file'}, and the shield over "
        f"your files (isolation: {shield.kind}) refused: {lines[-1].strip()[:400]}",
        f"No release is to blame, and the file is unharmed. {_WAYS_OUT[shield.kind]}",
    )


def snapshot(project: Project, real: Collection[Path]) -> Snapshot:
    found: Snapshot = {}
    entries = walk(project.roots, (*project.ours, *real))
    files = (entry.path for entry in entries if not entry.is_dir(follow_symlinks=False))
    for path in (*files, *map(str, filter(os.path.isfile, project.roots))):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            found[path] = status.st_size, status.st_mtime_ns, status.st_ino
    return found


def check_unchanged(before: Snapshot, after: Snapshot, overwritten: Iterable[str]) -> None:
    """`overwritten` are real files beyond the snapshots, which the recorder saw being changed."""
    changed = {path for path, _ in before.items() ^ after.items()}.union(overwritten)
    if changed and (changed := changed - _being_written()):
        first, *others = sorted(changed)
        raise Breach(
            f"A run changed your file {first}{f' and {len(others)} more' * bool(others)}, so the "
            "search was stopped. The kernel offers no shield here (isolation: links).",
            "Restore it if you need it. Then have the script write to a plain relative path, or "
            "run on Linux with user namespaces or Landlock.",
        )


def _being_written() -> set[str]:
    """Files that live processes hold open for writing, such as the log of this very command."""
    held = (process.info["open_files"] or () for process in psutil.process_iter(["open_files"]))
    return {file.path for files in held for file in files if getattr(file, "mode", "w") != "r"}


def changed_since(path: str, moment: float) -> bool:
    # The kernel stamps files by a clock that lags a few milliseconds.
    return os.path.isfile(path) and os.path.getctime(path) > moment - 0.01


def check_leftovers(
    cache: Cache, read: Collection[str], written: Collection[str], since: float
) -> None:
    """Raise if a run read what another left outside the project, and remember what this one left.

    A file that compiled code wrote is known only by having changed `since` the search began.
    """

    def mark(path: str) -> Path:
        return cache.use("runs", f"left-{storage.digest(path)}")

    def stamp(path: str) -> str:
        return str(os.stat(path).st_mtime_ns)

    def is_left_over(path: str) -> bool:
        if path in written:
            return mark(path).exists()
        marked = mark(path).exists() and mark(path).read_text() == stamp(path)
        return marked or changed_since(path, since)

    leftovers = sorted(path for path in read if os.path.isfile(path) and is_left_over(path))
    for path in (*leftovers, *(path for path in written if changed_since(path, since))):
        mark(path).write_text(stamp(path))
    if leftovers:
        raise Inconclusive(
            f"No definite answer. The probe reads {leftovers[0]}, which was written during a "
            "search, so one release's numbers may come from another's.",
            "Delete that file, and have the script keep it in the project or under $TMPDIR, "
            "where each run gets its own.",
        )
