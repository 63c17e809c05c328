"""Compiling other source in place of some of the user's files, however Python comes to run them."""

from __future__ import annotations

import ast
import io
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any

from lossbisect_probes.hooks import after_import, wrap

# Whether a path is concerned, and what becomes of its source.
_rewrites: list[tuple[Callable[[Any], bool], Callable[[Any, bytes], bytes]]] = []


def rewrite(concerns: Callable[[Any], bool], change: Callable[[Any, bytes], bytes]) -> None:
    """The files themselves stay as they are. Several changes are made in this order."""
    if not _rewrites:
        _install()
    _rewrites.append((concerns, change))


def _install() -> None:
    def concerns(path: Any) -> bool:
        return any(is_concerned(path) for is_concerned, _ in _rewrites)

    def edited(path: Any) -> bytes:
        with open(path, "rb") as stream:
            source = stream.read()
        for is_concerned, change in _rewrites:
            source = change(path, source) if is_concerned(path) else source
        return source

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
    # Otherwise Python hides from a profiler all that an audit hook runs.
    for_the_script.__cantrace__ = True  # type: ignore[attr-defined]
    sys.addaudithook(for_the_script)
