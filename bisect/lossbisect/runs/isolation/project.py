"""The user's files: the project, the folders that it links to, and what runs may share."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.runs.inputs import hub_home
from lossbisect.runs.probe import Probe

MAX_SURVEYED = 1_000_000
_TOOLING = (".git", "node_modules", "__pycache__", ".cache", ".mypy_cache")
_MARKS_OF_TOOLING = ("pyvenv.cfg", "conda-meta")
_MPS = "/tmp/nvidia-mps"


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


def survey(probe: Probe, ours: Sequence[Path]) -> Project:
    """A built-in probe writes nothing of its own accord, so its folder isn't looked through."""
    roots = list(
        dict.fromkeys([probe.folder, *probe.project, *(s.resolve().parent for s in probe.scripts)])
    )
    foreign = []
    for entry in walk(roots, ours) if probe.kind != "built-in" else ():
        if entry.is_symlink():
            target = Path(os.path.realpath(entry.path))
            if (target.is_dir() or target.is_file()) and not any(map(target.is_relative_to, roots)):
                roots.append(target)
        elif entry.is_dir() and os.access(entry.path, os.W_OK):
            status = entry.stat()
            if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                foreign.append(Path(entry.path))
    return Project(probe.folder, tuple(roots), tuple(foreign), tuple(ours))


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


def download_folders(variables: dict[str, str], project: Project) -> list[Path]:
    """Where libraries keep what they download or compile, which is the same for every run."""
    caches = Path(variables.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    defaults = {
        "HF_HUB_CACHE": hub_home(variables) / "hub",
        "HF_XET_CACHE": hub_home(variables) / "xet",
        "TORCH_HOME": caches / "torch",
        "TORCH_EXTENSIONS_DIR": caches / "torch_extensions",
    }
    others = ("HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "CUDA_CACHE_PATH")
    named = [variables.get(name) or defaults.get(name) for name in (*defaults, *others)]
    folders = [(project.folder / os.path.expanduser(path)).resolve() for path in named if path]
    for folder in (folder for folder in folders if not project.holds(folder)):
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    # The CUDA driver's compiled kernels, and the sockets of its multi-process service.
    folders += [Path.home() / ".nv", Path(variables.get("CUDA_MPS_PIPE_DIRECTORY", _MPS))]
    return [f for f in folders if os.path.isdir(f) and not project.folder.is_relative_to(f)]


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
