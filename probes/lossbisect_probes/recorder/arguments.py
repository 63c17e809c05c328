"""Running the user's code with some lines edited. Only the copy that Python compiles is changed."""

from __future__ import annotations

import ast
import io
import json
import os
import sys
from importlib.machinery import SourceFileLoader
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder import imports
from lossbisect_probes.recorder.journal import Journal

VARIABLE = "LOSSBISECT_SETTING"


def add(journal: Journal, described: str) -> None:
    """A setting is a statement that follows `import torch`, or else edits of lines."""
    setting = json.loads(described)
    if "statement" in setting:
        after_import("torch", lambda torch: exec(setting["statement"], {"torch": torch}))
        return
    stems = {stem(file) for file, *_ in setting["edits"]}

    def concerns(path: Any) -> bool:
        return stem(str(path)) in stems and imports.is_probe_code(journal.settings, str(path))

    def edited(path: Any) -> bytes:
        with open(path, "rb") as stream:
            lines = stream.read().splitlines(keepends=True)
        for file, number, before, after in setting["edits"]:
            if stem(file) == stem(str(path)) and before.encode() in b"".join(
                lines[number - 1 : number]
            ):
                lines[number - 1] = lines[number - 1].replace(before.encode(), after.encode())
                journal.write("edited", file=file, line=number)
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
