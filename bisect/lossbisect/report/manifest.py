"""Which files in a folder are ours, so that nobody else's is ever replaced or removed.

Each step is written in the manifest before it is taken, so a kill at any point loses nothing.
The caller holds the folder's lock.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path, PurePosixPath

from lossbisect import storage
from lossbisect.progress import log

MANIFEST = ".lossbisect-manifest.json"
MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    # A digest of the command and what it found.
    findings: str = ""
    # A digest of all that the files were drawn from. Empty until they are all in place.
    drawn_from: str = ""
    # Each file's SHA-256. While it is being replaced, both the old one and the new.
    files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The subfolder that these files are on their way to.
    moving_to: str | None = None


def fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_manifest(folder: Path) -> Manifest:
    """Without a sound manifest, every file counts as the user's."""
    try:
        manifest = storage.load(folder / MANIFEST, Manifest, MANIFEST_FORMAT)
    except storage.DamagedFile:
        return Manifest()
    # The folder may have come from someone else.
    names = [*manifest.files, manifest.moving_to or "earlier"]
    return manifest if all(map(_stays_inside, names)) else Manifest()


def own_files(folder: Path | None) -> list[Path]:
    """The files that lossbisect wrote in an output folder, and in its earlier results."""
    homes = [folder.resolve(), *folder.resolve().glob("earlier-*")] if folder else []
    return [home / name for home in homes for name in (MANIFEST, *read_manifest(home).files)]


def is_intact(folder: Path, manifest: Manifest, name: str) -> bool:
    if not _is_plain_file(folder, name):
        return False
    try:
        return fingerprint((folder / name).read_bytes()) in manifest.files.get(name, ())
    except PermissionError:
        return False


def publish(
    folder: Path, old: Manifest, new: Manifest, files: Mapping[str, bytes], keep: Iterable[str] = ()
) -> None:
    """Write `files`, and remove our other files except for those to `keep`."""
    hashes = {name: old.files[name] for name in keep}
    hashes |= {name: (fingerprint(content),) for name, content in files.items()}
    either = old.files | {name: (*old.files.get(name, ()), *hashes[name]) for name in files}
    underway = Manifest(new.findings, files=either)
    _save(folder, underway)
    for name in old.files.keys() - hashes.keys():
        if is_intact(folder, old, name):
            (folder / name).unlink()
            _remove_empty_parents(folder, name)
    for name, content in files.items():
        if not is_intact(folder, underway, name):
            _clear_the_way(folder, name)
        storage.write_atomically(folder / name, content)
    _save(folder, replace(new, files=hashes))


def move_aside(folder: Path, manifest: Manifest) -> Manifest:
    """Move a whole result into a subfolder, or finish doing so. Returns what is left: nothing."""
    names = (f"earlier-{number}" for number in count(1))
    target = manifest.moving_to or next(n for n in names if not os.path.lexists(folder / n))
    _save(folder, replace(manifest, moving_to=target))
    for name in manifest.files:
        if _is_plain_file(folder, name):
            _clear_the_way(folder, f"{target}/{name}")
            (folder / target / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(folder / target / name)
            _remove_empty_parents(folder, name)
    if (folder / target).is_dir() and not (folder / target).is_symlink():
        _save(folder / target, replace(manifest, moving_to=None))
        log.warning("Moved the earlier result to %s.", folder / target)
    (folder / MANIFEST).unlink()
    return Manifest()


def _save(folder: Path, manifest: Manifest) -> None:
    storage.save(folder / MANIFEST, manifest, MANIFEST_FORMAT, indent=1)


def _stays_inside(name: str) -> bool:
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def _parents(folder: Path, name: str) -> list[Path]:
    """The folders between `folder` and the file, innermost first."""
    return [folder / parent for parent in PurePosixPath(name).parents][:-1]


def _is_plain_file(folder: Path, name: str) -> bool:
    path = folder / name
    return path.is_file() and not any(p.is_symlink() for p in (path, *_parents(folder, name)))


def _clear_the_way(folder: Path, name: str) -> None:
    """Rename whatever of the user's stands where this file, or a folder above it, belongs."""
    above = (p for p in reversed(_parents(folder, name)) if p.is_symlink() or not p.is_dir())
    path = next(above, folder / name)
    if os.path.lexists(path):
        names = (path.with_name(f"{path.stem}.yours-{n}{path.suffix}") for n in count(1))
        kept = path.rename(next(free for free in names if not os.path.lexists(free)))
        log.warning("%s isn't as lossbisect wrote it, so it is kept as %s.", path, kept.name)


def _remove_empty_parents(folder: Path, name: str) -> None:
    with suppress(OSError):
        for parent in _parents(folder, name):
            parent.rmdir()
