"""Running the user's code with some lines edited. Only the copy that Python compiles is changed."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable
from typing import Any

from lossbisect_probes.hooks import after_import
from lossbisect_probes.recorder import imports, sources
from lossbisect_probes.recorder.settings import Settings

# A statement that follows `import torch`, or else text to replace within some lines.
VARIABLE = "LOSSBISECT_SETTING"
# The lines that a release needs in order to run the script, by each file's name and checksum.
EDITS = "LOSSBISECT_EDITS"


def add(settings: Settings, record: Callable[[str, int], None]) -> None:
    """`record` is told of each line that is edited."""
    setting = json.loads(os.environ.get(VARIABLE) or settings.setting or "{}")
    needed = json.loads(os.environ.get(EDITS, "[]"))
    if "statement" in setting:
        after_import("torch", lambda torch: exec(setting["statement"], {"torch": torch}))
    stems = {stem(file) for file, *_ in (*needed, *setting.get("edits", ()))}
    if not stems:
        return

    def concerns(path: Any) -> bool:
        return stem(str(path)) in stems and imports.is_probe_code(settings, str(path))

    def edited(path: Any, source: bytes) -> bytes:
        lines = source.splitlines(keepends=True)
        for file, checksum, changed in needed:
            for number, line in changed.items() if checksum == zlib.crc32(source) else ():
                lines[int(number) - 1] = line.encode("latin-1")
                record(file, int(number))
        for file, number, before, after in setting.get("edits", ()):
            if stem(file) == stem(str(path)) and before.encode() in b"".join(
                lines[number - 1 : number]
            ):
                lines[number - 1] = lines[number - 1].replace(before.encode(), after.encode())
                record(file, number)
        return b"".join(lines)

    sources.rewrite(concerns, edited)


def stem(file: str) -> str:
    """What a file is known by, in whichever folder it runs, and as a notebook too."""
    return os.path.basename(file).partition(".")[0]
