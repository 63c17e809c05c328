"""After a run: writes that the shield refused, and writes that got past it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import psutil

from lossbisect.errors import Breach
from lossbisect.runs.isolation.choice import started_the_other_way
from lossbisect.runs.journal import Journal
from lossbisect.runs.process import Exit
from lossbisect_probes.protection import UNSHIELDED
from lossbisect_probes.shield.kernel import FAILED
from lossbisect_probes.shield.project import Project, walk
from lossbisect_probes.shield.ways import Shield

Snapshot = dict[str, tuple[int, int, int]]

# Only a shield gives these errors.
_BY_MOUNTS = (
    r"Invalid cross-device link|Value too large for defined data|Read-only file system"
    r"|Errno 16\] Device or resource busy"
)
_REFUSALS = {
    "layers": _BY_MOUNTS,
    "mounts": _BY_MOUNTS,
    "Landlock": r"Permission denied|Invalid cross-device link|Errno 13|Read-only file system",
    "none": "Read-only file system",
}
# How SQLite and torch word a refusal, and also a file that is missing.
_UNOPENED = r"readonly database|unable to open database file|cannot be opened"


def check_was_shielded(ending: Exit, journal: Journal) -> None:
    if UNSHIELDED in ending.log:
        raise Breach(
            "The command has a daemon start your script, which puts it outside the shield over "
            "your files. It was ended before its first line.",
            started_the_other_way("the launcher"),
        )
    if ending.code == FAILED and not journal.imported:
        raise Breach(
            f"Your files couldn't be shielded from a run: {ending.log.strip()[-300:]}",
            "Choose another way with LOSSBISECT_ISOLATION=read-only.",
        )


def check_refusal(shield: Shield, ending: Exit, written: Iterable[str]) -> None:
    """Raise if a failed run died of the shield, which is no fault of its release."""
    if not ending.code or ending.ended_by != "itself":
        return
    allowed = (Path(os.devnull), *shield.opened, *shield.unprotected)
    targets = (Path(os.path.realpath(path)) for path in written)
    real = [path for path in targets if not any(map(path.is_relative_to, allowed))]
    for line in reversed(ending.log[-5000:].replace(shield.mirror, "").splitlines()[-12:]):
        named = [path for path in real if path.name in line or "database" in line]
        unopened = named and shield.mirror and re.search(_UNOPENED, line)
        if unopened or re.search(_REFUSALS[shield.way], line):
            raise Breach(
                f"The probe tried to change {named[-1] if named else 'a real file'}, and the "
                f"shield over your files (isolation: {shield.kind}) refused: {line.strip()[:400]}",
                "No release is to blame, and the file is unharmed. Have the script write a new "
                "file, in the project or under $TMPDIR. If every run may really write there, "
                "name the folder in LOSSBISECT_SHARED.",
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
            "search was stopped. It ran with no shield (isolation: links).",
            "Restore it if you need it. Then have the script write to a plain relative path, or "
            "run on Linux with user namespaces or Landlock.",
        )


def _being_written() -> set[str]:
    """Files that live processes hold open for writing, such as the log of this very command."""
    held = (process.info["open_files"] or () for process in psutil.process_iter(["open_files"]))
    return {file.path for files in held for file in files if getattr(file, "mode", "w") != "r"}
