"""Shielding the user's files from a run, in the best way that the kernel offers."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from lossbisect.errors import SetupError, UsageError
from lossbisect.runs.isolation.mirror import mirror
from lossbisect.runs.isolation.overlay import plan_mounts
from lossbisect.runs.isolation.project import Project
from lossbisect.runs.watchdog import remove_tree
from lossbisect_probes import isolation as inside

KINDS = ("overlay", "read-only", "links")
UNPROTECTED = (
    "The kernel doesn't shield your files here (isolation: links). A run works in a scratch copy, "
    "but a write through a resolved or absolute path, from compiled code or from a shell can "
    "reach a real file. The search stops at the first run that changes one."
)
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")


@dataclass(frozen=True)
class Shield:
    """What one run is started under."""

    kind: str
    workdir: Path
    # The scratch copy of the file system. Empty when the run sees the real paths.
    mirror: str
    # The file that `lossbisect_probes.isolation.enter` takes.
    plan: Path
    # Outside its scratch folder, the folders that it may really write to.
    real: tuple[Path, ...]

    def launching(self, command: Sequence[str]) -> list[str]:
        return [sys.executable, "-I", "-S", inside.__file__, str(self.plan), *command]


def prepare(kind: str, project: Project, scratch: Path, real: Sequence[Path]) -> Shield:
    plan: dict[str, object] = {"mounts": [], "writable": []}
    workdir, root = project.folder, ""
    if kind == "overlay":
        plan["mounts"] = list(map(asdict, plan_mounts(project, scratch / "fs", [scratch, *real])))
    else:
        workdir, root = mirror(project, scratch / "fs"), str(scratch / "fs")
        temporary = [Path(folder).resolve() for folder in _TEMPORARY]
        real = [*real, *(folder for folder in temporary if not project.lies_in(folder))]
    if kind == "read-only":
        devices = ["/dev"] if not project.lies_in(Path("/dev")) else []
        plan["writable"] = [scratch, *real, *devices, "/proc"]
    (scratch / "shield.json").write_text(json.dumps({**plan, "workdir": workdir}, default=str))
    return Shield(kind, workdir, root, scratch / "shield.json", tuple(real))


def choose(project: Project, scratch_root: Path | None = None) -> str:
    """The first kind that works on this project, or the one that LOSSBISECT_ISOLATION forces."""
    asked = os.environ.get("LOSSBISECT_ISOLATION", "").strip().lower() or "auto"
    if asked not in ("auto", *KINDS):
        raise UsageError(
            f"LOSSBISECT_ISOLATION={asked} is not known.", "Give auto, overlay, read-only or links."
        )
    for kind in KINDS if asked == "auto" else (asked,):
        if not (obstacle := _obstacle(kind, project, scratch_root)):
            return kind
    raise SetupError(
        f"LOSSBISECT_ISOLATION={asked} doesn't work here: {obstacle}",
        "Leave it unset, and the best way that works is chosen.",
    )


def _obstacle(kind: str, project: Project, scratch_root: Path | None) -> str:
    if kind == "links":
        return ""
    if sys.platform != "linux":
        return "it needs Linux."
    if kind == "overlay" and project.folder == project.folder.parent:
        return "the root folder can't be covered."
    scratch = Path(tempfile.mkdtemp(dir=scratch_root)).resolve()
    try:
        # What Landlock allows doesn't depend on the project, so none is copied for the trial.
        tried = project if kind == "overlay" else Project(scratch, (), ours=(scratch / "fs",))
        command = prepare(kind, tried, scratch, ()).launching([])
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        return (done.stderr.strip() or "the trial was killed.") if done.returncode else ""
    finally:
        remove_tree(str(scratch))
