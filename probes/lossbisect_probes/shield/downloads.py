"""The caches of downloads, which every run may really write to."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lossbisect_probes.shield.project import Project, entries_of

# What the hub's client makes in its cache.
HUB_ENTRY = re.compile(r"(models|datasets|spaces|kernels)--.+|\.locks|blobs")
_HUB_CACHES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE")


@dataclass(frozen=True)
class Downloads:
    # Folders that a library named, and so hold nothing else.
    whole: tuple[Path, ...]
    # Model caches that the user named. One may be a whole disk, so only its entries are opened.
    named: tuple[Path, ...]

    @property
    def caches(self) -> list[Path]:
        return [*self.whole, *self.named]

    def folders(self) -> list[Path]:
        entries = (entry for folder in self.named for entry in entries_of(folder))
        cached = (Path(e.path) for e in entries if HUB_ENTRY.fullmatch(e.name) and e.is_dir())
        return [*self.whole, *cached]


def hub_home(variables: Mapping[str, str]) -> Path:
    default = os.path.join(variables.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    return Path(os.path.abspath(os.path.expanduser(variables.get("HF_HOME", default))))


def find_downloads(variables: Mapping[str, str], project: Project) -> Downloads:
    """Makes those that are missing, except in the project."""

    def usable(*paths: str | Path) -> tuple[Path, ...]:
        folders = [(project.folder / os.path.expanduser(path)).resolve() for path in paths]
        for folder in folders:
            if not project.holds(folder) or project.holds(Path.home()):
                with contextlib.suppress(OSError):
                    folder.mkdir(parents=True, exist_ok=True)
        return tuple(filter(os.path.isdir, dict.fromkeys(folders)))

    caches = variables.get("XDG_CACHE_HOME") or "~/.cache"
    torch_home = variables.get("TORCH_HOME") or os.path.join(caches, "torch")
    whole = usable(hub_home(variables) / "hub", os.path.join(torch_home, "hub"))
    whole = tuple(folder for folder in whole if not project.folder.is_relative_to(folder))
    named = usable(*filter(None, map(variables.get, _HUB_CACHES)))
    named = tuple(folder for folder in named if folder not in whole and os.access(folder, os.W_OK))
    return Downloads(whole, named)
