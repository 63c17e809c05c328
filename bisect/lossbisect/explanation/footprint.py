"""The part of a package that a probe uses, and whether two copies of the package share it."""

from __future__ import annotations

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lossbisect.explanation.functions.syntax import FUNCTIONS
from lossbisect.explanation.functions.units import first_line
from lossbisect.readers.python import parse
from lossbisect.runs.model import Run

_VERSION = re.compile(rb"(?im)^\w*(?:version|commit_id)\w* *=.*")


@dataclass(frozen=True)
class Footprint:
    # Each imported file with the names of its functions that ran, the busiest file first.
    # None stands for all of them, where no run has traced its calls.
    files: tuple[tuple[str, frozenset[str] | None], ...]

    @classmethod
    def of(cls, runs: Iterable[Run]) -> Footprint:
        imported: set[str] = set()
        ran: dict[str, set[str]] = defaultdict(set)
        for run in runs:
            imported.update(run.imported)
            for file, _, name in run.executed:
                ran[file].add(name)
        if not ran:
            return cls(tuple((file, None) for file in sorted(imported)))
        files = sorted(imported, key=lambda file: (-len(ran[file]), file))
        return cls(tuple((file, frozenset(ran[file])) for file in files))

    def is_alike_in(self, one: Path, other: Path) -> bool:
        """A guess: data files and code that only one of them imports aren't looked at."""
        for file, ran in self.files:
            ours, theirs = (_read(root / file) for root in (one, other))
            if ours != theirs and (ran is None or _used(ours, ran) != _used(theirs, ran)):
                return False
        return bool(self.files)


def _read(file: Path) -> bytes:
    if not file.is_file():
        return b""
    return _VERSION.sub(b"", file.read_bytes()) if file.suffix == ".py" else file.read_bytes()


@functools.lru_cache(64)
def _used(source: bytes, ran: frozenset[str]) -> list[bytes]:
    """The lines of a file, less its comments and the functions that didn't run."""
    try:
        tree = parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return [source]
    idle = set(_idle_lines(tree, ran))
    lines = (line for number, line in enumerate(source.splitlines(), 1) if number not in idle)
    return [line for line in lines if line.lstrip()[:1] not in (b"", b"#")]


def _idle_lines(parent: ast.AST, ran: frozenset[str]) -> Iterator[int]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, FUNCTIONS):
            if node.name not in ran:
                yield from range(first_line(node), (node.end_lineno or 0) + 1)
        elif isinstance(node, ast.ClassDef | ast.If | ast.Try):
            yield from _idle_lines(node, ran)
