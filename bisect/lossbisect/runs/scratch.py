"""A run's own working directory, in which the user's relative paths still lead somewhere.

The scratch folder mirrors the whole file system: real folders down to and inside the working
directory, copies of its small files, and links to everything else. The recorder replaces a link
by a copy before Python, torch or safetensors writes through it.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections import deque
from collections.abc import Collection
from pathlib import Path

MAX_ENTRIES = 3_000
MAX_COPIED_FILE = 4_000_000
MAX_COPIED = 64_000_000
_LINKED_WHOLE = (".git", "node_modules", "__pycache__", ".cache", ".mypy_cache")


def mirror(folder: Path, root: Path, hidden: Collection[Path]) -> Path:
    """Mirror `folder` under `root`, without the `hidden` folders, and return its stand-in."""
    skipped = {str(path) for path in (*hidden, root.parent)}

    def twin(path: str | Path) -> str:
        return f"{root}{path}"

    for parent in reversed(folder.parents):
        os.makedirs(twin(parent), exist_ok=True)
        for entry in _entries(parent, skipped)[:MAX_ENTRIES]:
            if not folder.is_relative_to(entry.path):
                os.symlink(entry.path, twin(entry.path))
    entries, copied = 0, 0
    pending = deque([str(folder)])
    while pending:
        current = pending.popleft()
        listed = _entries(current, skipped)
        if current != str(folder) and entries + len(listed) > MAX_ENTRIES:
            os.symlink(current, twin(current))
            continue
        os.makedirs(twin(current), exist_ok=True)
        entries += len(listed)
        for entry in listed:
            if entry.is_dir(follow_symlinks=False) and not _is_tooling(entry):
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


def _entries(folder: str | Path, skipped: set[str]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e for e in entries if e.path not in skipped), key=lambda e: e.name)
    except (PermissionError, FileNotFoundError):
        return []


def _is_tooling(entry: os.DirEntry[str]) -> bool:
    marks = (os.path.join(entry.path, name) for name in ("pyvenv.cfg", ".lossbisect-manifest.json"))
    return entry.name in _LINKED_WHOLE or any(map(os.path.exists, marks))
