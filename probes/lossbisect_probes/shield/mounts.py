"""Planning the file tree that a run sees: the real paths, and none of them really writable.

A folder gets a layer that takes the writes. One that can't be layered is write-protected.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lossbisect_probes.shield.mirror import MAX_COPIED, MAX_COPIED_FILE
from lossbisect_probes.shield.project import Project, entries_of

ROOT, SHARED_MEMORY = Path("/"), Path("/dev/shm")
# Devices and processes must stay the real ones.
_KERNELS = {Path("/dev"), Path("/proc"), Path("/sys")}
# Scripts don't save here, and a layer would cut them off from the sockets of the system's services.
_SYSTEM = {
    ROOT / name
    for name in "bin boot etc lib lib32 lib64 nix run sbin snap usr var/lib var/spool".split()  # noqa: SIM905
}
# A layer over these can be mounted and then give wrong reads, or stop the machine.
_NEVER_LAYERED = ("gpfs", "lustre", "panfs", "ecryptfs")
_TEMPORARY = ("/tmp", "/var/tmp")
_MAX_REBUILT = 256


@dataclass(frozen=True)
class Mount:
    how: Literal["layered", "protected", "open", "in memory"]
    source: Path
    target: Path
    # Whether the run must not start without it.
    required: bool = False
    # The folder that takes the writes to a layered one.
    layer: Path | None = None
    # The mount points in a protected one.
    below: tuple[Path, ...] = ()


def mount_table() -> dict[Path, str]:
    """The type of the file system at each mount point."""

    def unescaped(point: bytes) -> Path:
        return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), point)))

    rows = (line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().splitlines())
    return {unescaped(row[1]): os.fsdecode(row[2]) for row in rows}


class Planner:
    """Collects the mounts, and makes the folders that they need under `layers`."""

    def __init__(self, project: Project, layers: Path) -> None:
        self._project, self._layers = project, layers
        self._types = mount_table()
        self._split = {above for path in (*self._types, *_SYSTEM) for above in path.parents}
        roots = {root if root.is_dir() else root.parent for root in project.roots}
        self._wanted = {*roots, Path.home().resolve()}
        self._copied = 0
        self.mounts: list[Mount] = []

    @property
    def automounted(self) -> list[Path]:
        """Where a disk may be mounted during the run, which would then be writable."""
        points = (point for point, kind in self._types.items() if kind == "autofs")
        return [point for point in points if not any(map(point.is_relative_to, _KERNELS))]

    def layer_everything(self) -> None:
        self._cover(ROOT)
        self._add_the_kernels_folders()

    def protect_everything(self) -> None:
        """Only the folders for temporary files get a layer."""
        self._protect(ROOT)
        for folder in {Path(name).resolve() for name in _TEMPORARY}:
            if folder.is_dir() and not self._project.lies_in(folder):
                self._cover(folder)
        self._add_the_kernels_folders()

    def _add_the_kernels_folders(self) -> None:
        self.mounts += [Mount("open", folder, folder) for folder in _KERNELS]
        if SHARED_MEMORY.is_dir():
            folder = SHARED_MEMORY.resolve()
            self.mounts.append(Mount("in memory", folder, folder, required=True))
            for entry in entries_of(folder):
                if entry.is_dir(follow_symlinks=False):
                    self._cover(Path(entry.path))
                elif entry.is_file(follow_symlinks=False) and os.access(entry, os.R_OK):
                    self._protect(Path(entry.path))

    def _cover(self, folder: Path) -> None:
        if folder in _KERNELS:
            return
        kind = next((self._types[p] for p in (folder, *folder.parents) if p in self._types), "")
        if kind in _NEVER_LAYERED and self._touches_the_project(folder):
            raise OSError(f"{folder} is on {kind}, which must not be layered")
        is_system = folder in _SYSTEM and folder not in self._wanted
        layerable = not is_system and kind not in (*_NEVER_LAYERED, "autofs")
        is_split = folder in self._split
        entries = entries_of(folder) if layerable and is_split else []
        if layerable and not is_split:
            self._layer(folder)
        elif entries and (len(entries) <= _MAX_REBUILT or self._project.holds(folder)):
            self._rebuild(folder, entries)
        else:
            self._protect(folder)
            inner = (path.relative_to(folder) for path in self._wanted if folder in path.parents)
            for name in sorted({path.parts[0] for path in inner}):
                self._cover(folder / name)

    def _touches_the_project(self, folder: Path) -> bool:
        return self._project.holds(folder) or self._project.lies_in(folder)

    def _new_folder(self) -> Path:
        folder = self._layers / str(len(self.mounts))
        folder.mkdir(parents=True)
        return folder

    def _protect(self, path: Path) -> None:
        points = self._types.items() if path in self._split else ()
        below = (point for point, kind in points if path in point.parents and kind != "autofs")
        self.mounts.append(Mount("protected", path, path, below=tuple(below)))

    def _layer(self, folder: Path) -> None:
        layer = self._new_folder()
        (layer / "work").mkdir()
        # In a user namespace, the kernel can't copy up a folder of another owner or group.
        inner = (p for p in (*self._wanted, *self._project.foreign) if p.is_relative_to(folder))
        made = {p for path in inner for p in (path, *path.parents) if p.is_relative_to(folder)}
        for path in sorted(filter(os.path.isdir, {folder, *made})):
            twin = layer / "upper" / path.relative_to(folder)
            twin.mkdir()
            twin.chmod(path.stat().st_mode | 0o700)
        required = self._touches_the_project(folder)
        self.mounts.append(Mount("layered", folder, folder, required, layer))

    def _rebuild(self, folder: Path, entries: Sequence[os.DirEntry[str]]) -> None:
        """No overlay spans a mount point, so a folder above one is put together entry by entry."""
        stand_in = self._new_folder()
        self.mounts.append(Mount("open", stand_in, folder, required=True))
        for entry in entries:
            path, twin = Path(entry.path), stand_in / entry.name
            if entry.is_symlink():
                twin.symlink_to(os.readlink(path))
            elif entry.is_dir():
                self._cover(path)
            elif self._is_small(entry):
                shutil.copy2(path, twin)
                self._copied += twin.stat().st_size
            else:
                self._protect(path)

    def _is_small(self, entry: os.DirEntry[str]) -> bool:
        room = min(MAX_COPIED_FILE, MAX_COPIED - self._copied)
        return entry.is_file() and os.access(entry, os.R_OK) and entry.stat().st_size <= room
