"""Signatures of what a run read, so that a stored run is reused only while they hold."""

from __future__ import annotations

import contextlib
import filecmp
import functools
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lossbisect import storage
from lossbisect_probes.shield.downloads import hub_home

MAX_HASHED = 64_000_000
MAX_INPUTS = 200_000
# Opened by compiled code, so no audit event shows them. They count with any file beside them.
_OPAQUE = (".safetensors", ".bin", ".pt", ".pth", ".arrow", ".parquet", ".h5", ".model", ".gguf")
_SYSTEM = ("/etc/", "/usr/", "/lib/", "/run/", "/var/run/", "/System/")
_HUB_REPOSITORY = re.compile(r"(.*/(?:models|datasets)--[^/]+)/(.+)")
_SNAPSHOT = re.compile(r"snapshots/([0-9a-f]{40})/")
# What the hub's client keeps in its home, beside any files of the user's.
_HUB_BOOKKEEPING = re.compile(r"(hub|xet|assets|token|stored_tokens|\.[^/]+)(/|$)")


def signature(path: str) -> str:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return storage.digest(sorted(n for n in os.listdir(path) if n != "__pycache__"))
        if not stat.S_ISREG(status.st_mode):
            return "special"
        if status.st_size > MAX_HASHED:
            return f"{status.st_size}-{status.st_mtime_ns}"
        return _hash(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return "absent"


@functools.lru_cache(maxsize=MAX_INPUTS)
def _hash(path: str, *unchanged_while: int) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:20]


def sign_files(paths: Iterable[str], own: str) -> dict[str, str]:
    """Signatures of the paths, leaving out the system's files unless they lie in `own`."""
    # Python reads a module's bytecode in place of its source.
    sources = (re.sub(r"__pycache__/([^/.]+)\.[^/]+$", r"\1.py", path) for path in paths)
    kept = {p for p in sources if p.startswith(own) or not p.startswith(_SYSTEM)}
    revisions = _sign_revisions(kept)
    home = f"{hub_home(os.environ)}{os.sep}"
    kept = {p for p in kept if "__pycache__" not in p and not _is_the_hubs(p, home)}
    for folder in {os.path.dirname(p) for p in kept if p.endswith(".json")}:
        if os.path.isdir(folder):
            kept |= {os.path.join(folder, n) for n in os.listdir(folder) if n.endswith(_OPAQUE)}
    return {path: signature(path) for path in sorted(kept)[:MAX_INPUTS]} | revisions


def sign_variables(names: Iterable[str], variables: Mapping[str, str]) -> dict[str, str]:
    return {name: storage.digest(name, variables.get(name)) for name in sorted(names)}


def hub_models(paths: Iterable[str]) -> dict[str, str]:
    """The commit that was read of each model and data set on the hub."""
    found: dict[str, str] = {}
    for folder, used in _hub_repositories(paths).items():
        name = _name_on_the_hub(folder)
        # Files that only compiled code opens show no snapshot, but their branch was looked up.
        for commit in (*used.snapshots, *used.refs.values()):
            found.setdefault(name, commit)
        found |= {f"{name} ({ref})": at for ref, at in used.refs.items() if at != found[name]}
    return found


def have_the_same_files(model: str, commits: tuple[str, str], paths: Iterable[str]) -> bool:
    """Whether the cache holds the same of both, as after a commit that only edits the README."""
    for folder in _hub_repositories(paths):
        if _name_on_the_hub(folder) == model.partition(" ")[0]:
            old, new = (Path(folder, "snapshots", commit) for commit in commits)
            names, others = (
                {file.relative_to(root) for file in root.rglob("*") if not file.is_dir()}
                for root in (old, new)
            )
            alike, _, _ = filecmp.cmpfiles(old, new, list(map(str, names)), shallow=False)
            return 0 < len(alike) == len(names) == len(others)
    return False


def _name_on_the_hub(folder: str) -> str:
    return os.path.basename(folder).removeprefix("models--").replace("--", "/")


@dataclass
class _Used:
    """What a run used of one repository in the hub's cache."""

    snapshots: dict[str, None] = field(default_factory=dict)
    # Each branch or tag, and the commit that it names now.
    refs: dict[str, str] = field(default_factory=dict)
    # Whether it was offline, and did without a file.
    incomplete: bool = False


def _hub_repositories(paths: Iterable[str]) -> dict[str, _Used]:
    found: dict[str, _Used] = {}
    for match in filter(None, map(_HUB_REPOSITORY.fullmatch, paths)):
        used, part = found.setdefault(match[1], _Used()), match[2]
        used.incomplete |= part == "blobs"
        if snapshot := _SNAPSHOT.match(part):
            used.snapshots[snapshot[1]] = None
        elif part.startswith("refs/"):
            with contextlib.suppress(OSError):
                used.refs[part.removeprefix("refs/")] = Path(match[0]).read_text().strip()
    return found


def _sign_revisions(paths: Iterable[str]) -> dict[str, str]:
    """A snapshot's content can't change, but which snapshot a run would get can."""
    signatures = {}
    for folder, used in _hub_repositories(paths).items():
        for ref, commit in used.refs.items():
            path = f"{folder}/refs/{ref}"
            held = commit in used.snapshots or not used.snapshots
            signatures[path] = signature(path) if held else "moved while the probe ran"
        # `datasets` asks the hub for the newest commit itself, and leaves no ref.
        if os.path.basename(folder).startswith("datasets--") and not used.refs:
            signatures[f"{folder}/snapshots"] = signature(f"{folder}/snapshots")
        if used.incomplete:
            signatures[f"{folder}/blobs"] = signature(f"{folder}/blobs")
    return signatures


def _is_the_hubs(path: str, home: str) -> bool:
    in_home = path.startswith(home) and _HUB_BOOKKEEPING.match(path, len(home))
    return bool(in_home or _HUB_REPOSITORY.fullmatch(path))
