"""The files that a run wrote, read from its layer before that is thrown away."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.runs.journal import Journal
from lossbisect.runs.probe import Probe
from lossbisect.runs.text import UnreadFile
from lossbisect.trace import Trace
from lossbisect_probes.shield.ways import Shield

MAX_READ = 16_000_000
MAX_HASHED = 256_000_000
# Past this many files, or four times MAX_HASHED in all, the rest are only named.
MAX_FILES = 200
_TABLES = (".csv", ".tsv", ".json", ".jsonl")


@dataclass(frozen=True)
class Written:
    # As the user would name it: from the working directory, if it lies there.
    name: str
    # Where its content lies now.
    file: Path
    by_library: bool


def find_written(shield: Shield, since: float, journal: Journal, probe: Probe) -> list[Written]:
    """In order of name. A file that the script names is its own, whoever writes it."""
    opened, by_library = (
        {Path(path.removeprefix(shield.mirror)) for path in paths}
        for paths in (journal.written, journal.written_by_library)
    )
    # Its compiled code writes unseen, but beside the files that its Python code writes.
    library_folders = {path.parent for path in by_library}
    strings = functools.cache(lambda: set(map(os.path.normpath, probe.strings())))
    found, home = [], Path(str(shield.workdir).removeprefix(shield.mirror))
    for layer, real in shield.layers:
        for folder, _, names in os.walk(layer):
            for file in (Path(folder, name) for name in names):
                if file.is_symlink() or not file.is_file() or file.stat().st_ctime < since:
                    continue
                path = real / file.relative_to(layer)
                name = path.relative_to(home) if path.is_relative_to(home) else path
                # In hidden folders, programs keep their caches and their own records.
                hidden = any(part.startswith((".", "__pycache__")) for part in name.parts)
                beside = path not in opened and path.parent in library_folders - {home}
                theirs = hidden or beside or path in by_library
                found.append(Written(str(name), file, theirs and str(name) not in strings()))
    return sorted(found, key=lambda one: one.name)


def read_written(files: Collection[Written]) -> tuple[dict[str, str], list[UnreadFile]]:
    """The text of each of the user's own files that can be read, and all the other files."""
    texts: dict[str, str] = {}
    unread, budget = [], 4 * MAX_HASHED
    for one in sorted(files, key=lambda one: one.by_library):
        size = one.file.stat().st_size
        budget -= size if size <= MAX_HASHED else 0
        is_open = size <= MAX_HASHED and budget >= 0 and os.access(one.file, os.R_OK)
        readable = is_open and size <= MAX_READ and len(texts) < MAX_FILES and not one.by_library
        if readable and (text := _as_text(one.file)) is not None:
            texts[one.name] = text
        else:
            digest = hashlib.sha256(one.file.read_bytes()).hexdigest() if is_open else None
            unread.append(UnreadFile(one.name, digest, one.by_library))
    return texts, unread


def written_trace(files: Collection[Written]) -> Trace | None:
    """The metrics in the first table that has some, for a script that prints none."""
    for one in files:
        if one.file.suffix in _TABLES and not one.by_library and one.file.stat().st_size < MAX_READ:
            from lossbisect.readers.logs import read_log

            with contextlib.suppress(UsageError):
                return read_log(one.file).trace
    return None


def _as_text(file: Path) -> str | None:
    with contextlib.suppress(ValueError, RecursionError, EOFError, zipfile.BadZipFile):
        if file.suffix in (".npy", ".npz"):
            return "\n".join(_array_lines(file))
        text = file.read_text("utf-8")
        if file.suffix == ".json":
            with contextlib.suppress(ValueError):
                return "\n".join(_json_lines("", json.loads(text)))
        return None if "\0" in text else text
    return None


def _json_lines(path: str, value: object) -> Iterator[str]:
    """A line for each value, which says where it stands."""
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _json_lines(f"{path}/{key}", value[key])
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for position, item in enumerate(value):
            yield from _json_lines(f"{path}/{position}", item)
    else:
        yield f"{path[1:]}: {json.dumps(value, ensure_ascii=False)}"


def _array_lines(file: Path) -> Iterator[str]:
    import numpy

    loaded = numpy.load(file, allow_pickle=False)
    arrays = {"": loaded} if isinstance(loaded, numpy.ndarray) else dict(loaded)
    for name, array in arrays.items():
        yield f"{name} shape {array.shape}".strip()
        values = array.ravel()
        for start in range(0, values.size, 100):
            yield f"{name}[{start}:] {values[start : start + 100].tolist()}"
