"""Files and messages as they cross between machines: a line of JSON, then bytes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from lossbisect.errors import SetupError

CHUNK = 16_000_000


def frame(content: bytes = b"", **header: object) -> bytes:
    return json.dumps(header).encode() + b"\n" + content


def of_path(path: Path, name: str) -> Iterator[bytes]:
    """A folder without its contents, or a file in chunks."""
    if path.is_dir():
        yield frame(folder=name)
        return
    with path.open("rb") as file:
        yield frame(file.read(CHUNK), file=name, executable=os.access(path, os.X_OK))
        while chunk := file.read(CHUNK):
            yield frame(chunk, file=name, continued=True)


def of_folder(folder: Path) -> Iterator[bytes]:
    """Everything in a folder, except links and devices."""
    for path in sorted(folder.rglob("*")):
        if not path.is_symlink() and (path.is_file() or path.is_dir()):
            yield from of_path(path, path.relative_to(folder).as_posix())


def unpack(frames: Iterable[bytes], folder: Path) -> dict[str, Any]:
    """Write the files into `folder`, which holds no links, and return the other frames' headers."""
    messages: dict[str, Any] = {}
    folder.mkdir(parents=True, exist_ok=True)
    for one in frames:
        line, _, content = one.partition(b"\n")
        header = json.loads(line)
        if "folder" in header:
            _inside(folder, header["folder"]).mkdir(parents=True, exist_ok=True)
        elif "file" in header:
            path = _inside(folder, header["file"])
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab" if header.get("continued") else "wb") as file:
                file.write(content)
            if header.get("executable"):
                path.chmod(0o755)
        else:
            messages |= header
    return messages


def _inside(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise SetupError(f"A node sent the file {name!r}, which would lie outside its folder.")
    return folder / path
