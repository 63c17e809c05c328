"""The files that a node needs from this machine."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.runs import inputs
from lossbisect.runs.cluster import frames
from lossbisect.runs.probe import Probe

MAX_BYTES = 256_000_000
MAX_FILES = 20_000
_TOOLING = (".git", "node_modules", "__pycache__", ".cache", ".mypy_cache", ".ruff_cache")


@dataclass(frozen=True)
class Upload:
    frames: tuple[bytes, ...]
    # Each path in it, with its signature on this machine when it was packed.
    signatures: dict[str, str]

    @property
    def digest(self) -> str:
        hashed = hashlib.sha256()
        for one in self.frames:
            hashed.update(len(one).to_bytes(8, "big") + one)
        return hashed.hexdigest()[:20]


def wanted(probe: Probe) -> tuple[Path, ...]:
    """The files and folders that a probe takes along."""
    if probe.kind == "built-in":
        words = {word.split("=")[-1] for word in probe.arguments} - {""}
        named = {Path(os.path.abspath(probe.folder / word)) for word in words}
        return tuple(
            sorted(p for p in named if p.is_relative_to(probe.folder) and os.path.exists(p))
        )
    found = [probe.folder, *probe.project]
    for script in (Path(os.path.abspath(script)) for script in probe.scripts):
        if not script.is_relative_to(probe.folder):
            packages = (file.parent for file in script.parent.glob("*/__init__.py"))
            found += sorted([*script.parent.glob("*.py"), *packages])
        # Named by itself, it travels even from within a folder that is left out.
        found.append(script)
    return tuple(found)


def pack_probe(paths: Iterable[Path], hidden: Collection[Path]) -> Upload:
    """The paths under their absolute names, so that relative ones between them still hold."""
    listed: dict[Path, int] = {}
    total = 0
    for path in (path for top in paths for path in _walk(top, hidden) if path not in listed):
        listed[path] = path.stat().st_size if path.is_file() else 0
        total += listed[path]
        if total > MAX_BYTES or len(listed) > MAX_FILES:
            raise UsageError(
                f"The probe's files are over {MAX_BYTES // 10**6} MB or {MAX_FILES} files, too "
                f"much to send to the nodes. The largest so far is "
                f"{max(listed, key=listed.__getitem__)}.",
                "Run from a folder that holds only the probe. Put large data on the nodes, and "
                "name it by an absolute path outside that folder.",
            )
    # Signed first: a file edited in between then makes its runs stale, and never wrongly valid.
    signatures = {str(path): inputs.signature(str(path)) for path in listed}
    packed = (one for path in listed for one in frames.of_path(path, str(path).lstrip("/")))
    return Upload(tuple(packed), signatures)


def pack_layer(folder: Path) -> Upload:
    return Upload(tuple(frames.of_folder(folder)), {})


def _walk(path: Path, hidden: Collection[Path], above: tuple[str, ...] = ()) -> Iterator[Path]:
    """Links are followed, since their targets aren't on the nodes either."""
    real = os.path.realpath(path)
    if Path(real) in hidden or real in above or not os.access(path, os.R_OK):
        return
    if path.is_file():
        yield path
    elif path.is_dir():
        yield path
        for child in sorted(path.iterdir()):
            environment = any(os.path.exists(child / mark) for mark in ("pyvenv.cfg", "conda-meta"))
            if child.name not in _TOOLING and not environment:
                yield from _walk(child, hidden, (*above, real))
