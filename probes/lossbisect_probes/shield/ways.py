"""The ways to shield the user's files, best first: trying one, and preparing it for a run."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from lossbisect_probes.shield import kernel
from lossbisect_probes.shield.mirror import mirror
from lossbisect_probes.shield.mounts import ROOT, SHARED_MEMORY, Mount, Planner
from lossbisect_probes.shield.project import Project, entries_of

# Each way, and the kind of isolation that the user knows it as.
WAYS = {"layers": "overlay", "mounts": "read-only", "Landlock": "read-only", "none": "links"}


@dataclass(frozen=True)
class Shield:
    """What one run is started under."""

    way: str
    scratch: Path
    workdir: Path
    # The scratch copy of the file system. Empty when the run sees the real paths.
    mirror: str
    # The folders that were opened on purpose, its scratch folder among them.
    opened: tuple[Path, ...]
    # The other folders that it can really write to.
    unprotected: tuple[Path, ...]
    # The folders that take its writes, each with the real folder that it stands for.
    layers: tuple[tuple[Path, Path], ...]

    @property
    def kind(self) -> str:
        return WAYS[self.way]

    @property
    def plan(self) -> Path:
        """The file that `kernel.enter` takes."""
        return self.scratch / "shield.json"

    def launching(self, command: Sequence[str]) -> list[str]:
        return [sys.executable, "-I", "-S", kernel.__file__, str(self.plan), *command]


def prepare(
    way: str, project: Project, scratch: Path, opened: Sequence[Path], tag: int = 0
) -> Shield:
    """`tag` marks the processes of the run, so that they can be found and ended."""
    opened = [folder.resolve() for folder in (scratch, *opened)]
    workdir, mirror_root = project.folder, ""
    if way != "layers":
        workdir, mirror_root = mirror(project, scratch / "fs"), str(scratch / "fs")
    mounts: list[Mount] = []
    if way in ("layers", "mounts"):
        mounts, writable, unprotected = _by_mounts(way, project, scratch, opened)
    elif way == "Landlock":
        writable, unprotected = _by_landlock(project, opened)
    else:
        writable, unprotected = [], [ROOT]
    plan = {
        "root": scratch / "root",
        "mounts": list(map(asdict, mounts)),
        "writable": writable,
        "workdir": workdir,
        "tag": tag,
    }
    unprotected = [path for path in unprotected if not any(map(path.is_relative_to, opened))]
    layers = [(Path(mirror_root), ROOT)] if mirror_root else []
    layers += [(mount.layer / "upper", mount.target) for mount in mounts if mount.layer]
    layers += [(m.source, m.target) for m in mounts if m.source.parent == scratch / "layers"]
    shield = Shield(way, scratch, workdir, mirror_root, (*opened,), (*unprotected,), (*layers,))
    shield.plan.write_text(json.dumps(plan, default=str))
    return shield


def _by_mounts(
    way: str, project: Project, scratch: Path, opened: Sequence[Path]
) -> tuple[list[Mount], list[Path], list[Path]]:
    """The mounts in order, what Landlock leaves writable if it has to help, and what stays open."""
    planner = Planner(project, scratch / "layers")
    planner.layer_everything() if way == "layers" else planner.protect_everything()
    (scratch / "root").mkdir()
    outside = (m for m in planner.mounts if not any(map(m.target.is_relative_to, opened)))
    mounts = sorted(
        [*outside, *(Mount("open", folder, folder, required=True) for folder in opened)],
        key=lambda mount: len(mount.target.parts),
    )
    # By this one a process tells that it is shielded.
    mounts.append(Mount("open", Path(os.devnull), scratch / "shielded", required=True))
    exposed = planner.automounted
    if not exposed or not kernel.landlock_version():
        return mounts, [], exposed
    targets = (mount.target for mount in mounts if mount.how != "protected")
    return mounts, [t for t in targets if not any(p.is_relative_to(t) for p in exposed)], []


def _by_landlock(project: Project, opened: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """What is left writable, and what of that may hold files of the user's."""
    # Every DataLoader with workers needs shared memory.
    memory = [] if project.lies_in(SHARED_MEMORY) else [SHARED_MEMORY]
    devices = (Path(entry.path) for entry in entries_of("/dev") if not entry.is_symlink())
    return [*opened, *memory, *(set(devices) - {SHARED_MEMORY}), Path("/proc")], memory


def choose(kind: str, project: Project, scratch_root: Path | None = None) -> tuple[str, str]:
    """The best way of this kind that works, or "none" and the obstacle. "auto" is any kind."""
    obstacle = ""
    for way in ("layers", "mounts", "Landlock"):
        if kind in ("auto", WAYS[way]) and not (obstacle := _obstacle(way, project, scratch_root)):
            return way, ""
    return "none", obstacle


def _obstacle(way: str, project: Project, scratch_root: Path | None) -> str:
    if sys.platform != "linux":
        return "it needs Linux"
    with tempfile.TemporaryDirectory(dir=scratch_root) as folder:
        scratch = Path(folder).resolve()
        # Only a layer depends on the project, so none is copied for the other trials.
        tried = project if way == "layers" else Project(scratch, (), ours=(scratch / "fs",))
        try:
            command = prepare(way, tried, scratch, ()).launching([])
        except OSError as error:
            if error.errno:  # The scratch disk is at fault, and not the way.
                raise
            return str(error)
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        return (done.stderr.strip() or "the trial was killed") if done.returncode else ""
