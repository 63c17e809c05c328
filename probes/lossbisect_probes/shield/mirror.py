"""A scratch copy of the working directory, for where there are no overlay mounts.

The scratch folder mirrors the whole file system: real folders down to and inside the working
directory, copies of its small files, and links to everything else. The recorder replaces a link
by a copy before Python, torch or safetensors writes through it.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections import deque
from pathlib import Path

from lossbisect_probes.shield.project import Project, entries_of, is_tooling

MAX_ENTRIES = 3_000
MAX_COPIED_FILE = 4_000_000
MAX_COPIED = 64_000_000


def mirror(project: Project, root: Path) -> Path:
    """Mirror the project's folder under `root`, and return its stand-in."""
    folder, ours = project.folder, set(map(str, project.ours))

    def twin(path: str | Path) -> str:
        return f"{root}{path}"

    for parent in reversed(folder.parents):
        os.makedirs(twin(parent), exist_ok=True)
        for entry in _entries(parent)[:MAX_ENTRIES]:
            if not folder.is_relative_to(entry.path):
                os.symlink(entry.path, twin(entry.path))
    entries, copied = 0, 0
    pending = deque([str(folder)])
    while pending:
        current = pending.popleft()
        listed = _entries(current)
        if current != str(folder) and entries + len(listed) > MAX_ENTRIES:
            os.symlink(current, twin(current))
            continue
        os.makedirs(twin(current), exist_ok=True)
        entries += len(listed)
        for entry in listed:
            if entry.is_dir(follow_symlinks=False) and not (
                is_tooling(entry) or entry.path in ours
            ):
                pending.append(entry.path)
                continue
            with contextlib.suppress(PermissionError, FileNotFoundError):
                size = entry.stat().st_size if entry.is_file() else MAX_COPIED
                # Python looks for a linked script's neighbours beside its target.
                linked_script = entry.is_symlink() and entry.name.endswith(".py")
                if size <= min(MAX_COPIED_FILE, MAX_COPIED - copied) and not linked_script:
                    shutil.copy2(entry.path, twin(entry.path))
                    copied += size
            if not os.path.lexists(twin(entry.path)):
                os.symlink(entry.path, twin(entry.path))
    return Path(twin(folder))


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    return sorted(entries_of(folder), key=lambda entry: entry.name)
