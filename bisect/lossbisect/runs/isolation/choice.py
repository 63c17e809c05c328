"""What the user asks of the shield: its kind, and the folders that it leaves open."""

from __future__ import annotations

import os
import re
from pathlib import Path

from lossbisect.errors import NoShield, SetupError, UsageError
from lossbisect.runs.probe import Probe
from lossbisect_probes.shield import ways
from lossbisect_probes.shield.project import Project

UNPROTECTED = (
    "The kernel doesn't shield your files here (isolation: links). A run works in a scratch copy, "
    "but a write through a resolved or absolute path, from compiled code or from a shell can "
    "reach a real file. The search stops at the first run that changes one."
)
# These hand a command to a daemon. Others are found out when they start Python.
_LAUNCHER = re.compile(
    r"(?:^|[;&|(])\s*(?:\w+=\S*\s+)*(?:\S*/)?(srun|sbatch|qsub|bsub|ssh|docker|kubectl)\s"
)


def asked_kind() -> str:
    asked = os.environ.get("LOSSBISECT_ISOLATION", "").strip().lower() or "auto"
    if asked not in ("auto", *ways.WAYS.values()):
        raise UsageError(
            f"LOSSBISECT_ISOLATION={asked} is not known.", "Give auto, overlay, read-only or links."
        )
    return asked


def best_way(project: Project, scratch_root: Path | None = None) -> str:
    """The first way that works on this project, of the kind that LOSSBISECT_ISOLATION asks for."""
    asked = asked_kind()
    way, obstacle = ways.choose(asked, project, scratch_root)
    if obstacle and asked != "auto":
        raise SetupError(
            f"LOSSBISECT_ISOLATION={asked} doesn't work here: {obstacle}.",
            "Leave it unset, and the best way that works is chosen.",
        )
    return way


def check_may_run(probe: Probe, way: str) -> None:
    """A user's script runs without protection only if they ask for that."""
    if probe.kind == "built-in" or asked_kind() == "links":
        return
    if way == "none":
        raise NoShield(
            "Your script wasn't run, because nothing here can keep it from changing your files. "
            "That takes Linux with user namespaces or Landlock.",
            "To run it unprotected, about 30 times, back up what it writes to, and type:",
        )
    if probe.kind == "command" and (launcher := _LAUNCHER.search(probe.target)):
        raise UsageError(
            f"--cmd starts your script through {launcher[1]}, which would run it outside the "
            "shield over your files.",
            started_the_other_way(launcher[1]),
        )


def started_the_other_way(launcher: str) -> str:
    return (
        f"Leave {launcher} out of --cmd, and have it start lossbisect instead, as in:\n"
        '    srun --ntasks 1 lossbisect run --good ... --bad ... --cmd "python train.py"'
    )


def shared_folders(project: Project) -> list[Path]:
    """The folders of LOSSBISECT_SHARED, which runs write to for real."""
    words = filter(None, os.environ.get("LOSSBISECT_SHARED", "").split(os.pathsep))
    folders = [(project.folder / os.path.expanduser(word)).resolve() for word in words]
    for folder in folders:
        if not os.path.isdir(folder) or project.folder.is_relative_to(folder):
            raise UsageError(
                f"LOSSBISECT_SHARED names {folder}, which "
                f"{'holds the whole project' if os.path.isdir(folder) else 'is no folder'}.",
                "Name only the existing folders that runs may really write to, with : between.",
            )
    return folders
