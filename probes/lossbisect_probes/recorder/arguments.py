"""Running the user's code with some lines edited. Only the copy that Python compiles is changed."""

from __future__ import annotations

import ast
import io
import json
import os
import sys
import zlib
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder import imports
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

    def edited(path: Any) -> bytes:
        with open(path, "rb") as stream:
            source = stream.read()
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

    def for_an_import(original: Any, loader: SourceFileLoader, name: str) -> Any:
        if concerns(loader.path):
            return loader.source_to_code(edited(loader.path), loader.path)
        return original(loader, name)

    def for_runpy(original: Any, path: str) -> Any:
        return io.BytesIO(edited(path)) if concerns(path) else original(path)

    def for_pytest(rewrite: Any) -> None:
        """It parses a test file itself, unless it has the bytecode already."""

        def parse(original: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
            path = kwargs.get("filename", "")
            return original(edited(path) if concerns(path) else source, *args, **kwargs)

        wrap(ast, "parse", parse)
        rewrite._read_pyc = rewrite._write_pyc = lambda *args: None

    def for_the_script(event: str, arguments: tuple[Any, ...]) -> None:
        """The interpreter reads the main script in C, and this event is the only way in."""
        if event == "cpython.run_file" and concerns(path := arguments[0]):
            names = vars(sys.modules["__main__"])
            names["__file__"] = path
            exec(compile(edited(path), path, "exec", dont_inherit=True), names)
            raise SystemExit

    wrap(SourceFileLoader, "get_code", for_an_import)
    wrap(io, "open_code", for_runpy)
    after_import("_pytest.assertion.rewrite", for_pytest)
    sys.addaudithook(for_the_script)


def stem(file: str) -> str:
    """What a file is known by, in whichever folder it runs, and as a notebook too."""
    return os.path.basename(file).partition(".")[0]
