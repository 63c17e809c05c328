"""Signatures of what a run read, so that a stored run is reused only while they hold."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from lossbisect import storage

MAX_HASHED = 64_000_000
MAX_INPUTS = 200_000
# Opened by compiled code, so no audit event shows them. They count with any file beside them.
_OPAQUE = (".safetensors", ".bin", ".pt", ".pth", ".arrow", ".parquet", ".h5", ".model", ".gguf")
_SYSTEM = ("/etc/", "/usr/", "/lib/", "/run/", "/var/run/", "/System/")
_SNAPSHOT = re.compile(r"/models--([^/]+)/snapshots/([0-9a-f]{40})/")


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
    # A hub snapshot is named by its revision, so its content can't change.
    kept = {p for p in kept if not _SNAPSHOT.search(p) and "__pycache__" not in p}
    # The hub client's bookkeeping and login have no bearing on a number; refs/ has.
    kept = {
        p
        for p in kept
        if "/huggingface/" not in p or re.search(r"/refs/|\.yaml$", p) or p.startswith(own)
    }
    for folder in {os.path.dirname(p) for p in kept if p.endswith(".json")}:
        if os.path.isdir(folder):
            kept |= {os.path.join(folder, n) for n in os.listdir(folder) if n.endswith(_OPAQUE)}
    return {path: signature(path) for path in sorted(kept)[:MAX_INPUTS]}


def sign_variables(names: Iterable[str], variables: Mapping[str, str]) -> dict[str, str]:
    return {name: storage.digest(name, variables.get(name)) for name in sorted(names)}


def hub_models(paths: Iterable[str]) -> dict[str, str]:
    matches = (_SNAPSHOT.search(path) for path in paths)
    return {match[1].replace("--", "/"): match[2] for match in matches if match}
