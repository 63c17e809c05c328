"""Planning the mounts under which a run sees the real paths, and writes to a layer of its own.

Every ordinary top-level folder is covered, so that `../x` and absolute paths are safe too. The
project must be covered, wherever it lies; the rest is covered as far as the kernel allows.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from lossbisect.runs.isolation.mirror import MAX_COPIED, MAX_COPIED_FILE
from lossbisect.runs.isolation.project import Project, entries_of

# Devices, sockets and shared memory must stay the real ones.
_SYSTEM = frozenset(
    "bin boot dev etc lib lib32 lib64 nix proc run sbin snap sys usr var".split()  # noqa: SIM905
)
# These mount on demand, or are the kernel's own.
_SPECIAL = ("autofs", "proc", "sysfs", "devtmpfs", "devpts", "nsfs", "cgroup", "cgroup2", "mqueue")
_MAX_REBUILT = 256


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    # The folder that takes the writes. With none, the source is mounted as it is.
    layer: Path | None = None
    required: bool = False
    read_only: bool = False


def plan_mounts(project: Project, layers: Path, real: Sequence[Path]) -> list[Mount]:
    """The mounts in order, with their folders made under `layers`. `real` folders stay real."""
    planner = _Planner(project, layers)
    tops = [Path(e.path) for e in entries_of("/") if e.is_dir(follow_symlinks=False)]
    wanted = [top for top in tops if top.name not in _SYSTEM]
    wanted += sorted({root if root.is_dir() else root.parent for root in project.roots})
    for folder in wanted:
        covered = any(folder.is_relative_to(mount.target) for mount in planner.mounts)
        if not covered and folder != folder.parent:
            planner.cover(folder)
    mounts = [*planner.mounts, *(Mount(folder, folder) for folder in real)]
    return sorted(mounts, key=lambda mount: len(mount.target.parts))


class _Planner:
    def __init__(self, project: Project, layers: Path) -> None:
        self.project = project
        self.layers = layers
        self.kinds = {Path(p.mountpoint): p.fstype for p in psutil.disk_partitions(all=True)}
        self.mounts: list[Mount] = []
        self.copied = 0

    def cover(self, folder: Path) -> None:
        below = [point for point in self.kinds if point != folder and point.is_relative_to(folder)]
        if not below and self.kinds.get(folder) not in _SPECIAL:
            self._overlay(folder)
            return
        entries = [] if self.kinds.get(folder) in _SPECIAL else entries_of(folder)
        if entries and (self.project.holds(folder) or len(entries) <= _MAX_REBUILT):
            self._rebuild(folder, entries)
            return
        self.mounts.append(Mount(folder, folder))
        inner = (root if root.is_dir() else root.parent for root in self.project.roots)
        paths = (root.relative_to(folder).parts for root in inner if root.is_relative_to(folder))
        for name in sorted({parts[0] for parts in paths if parts}):
            self.cover(folder / name)

    def _new_folder(self) -> Path:
        folder = self.layers / str(len(self.mounts))
        folder.mkdir(parents=True)
        return folder

    def _overlay(self, folder: Path) -> None:
        layer, project = self._new_folder(), self.project
        (layer / "work").mkdir()
        # In a user namespace, the kernel can't copy up a folder of another owner or group.
        inner = (path for path in (*project.roots, *project.foreign) if path.is_relative_to(folder))
        made = {p for path in inner for p in (path, *path.parents) if p.is_relative_to(folder)}
        for path in sorted(filter(os.path.isdir, {folder, *made})):
            twin = layer / "upper" / path.relative_to(folder)
            twin.mkdir()
            twin.chmod(path.stat().st_mode | 0o700)
        required = project.holds(folder) or project.lies_in(folder)
        self.mounts.append(Mount(folder, folder, layer, required))

    def _rebuild(self, folder: Path, entries: Sequence[os.DirEntry[str]]) -> None:
        """No overlay spans a mount point, so a folder above one is put together entry by entry."""
        stand_in = self._new_folder()
        self.mounts.append(Mount(stand_in, folder))
        for entry in entries:
            path, twin = Path(entry.path), stand_in / entry.name
            if entry.is_symlink():
                twin.symlink_to(os.readlink(path))
            elif entry.is_dir():
                twin.mkdir()
                self.cover(path)
            elif self._is_small(entry):
                shutil.copy2(path, twin)
                self.copied += twin.stat().st_size
            else:
                twin.touch()
                self.mounts.append(Mount(path, path, read_only=entry.is_file()))

    def _is_small(self, entry: os.DirEntry[str]) -> bool:
        room = min(MAX_COPIED_FILE, MAX_COPIED - self.copied)
        return entry.is_file() and os.access(entry, os.R_OK) and entry.stat().st_size <= room
