"""Where in the user's own code the name stands at which a run ended."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import chain
from pathlib import Path

from lossbisect.explanation.edits.rewriting import Edit, arguments_named
from lossbisect.explanation.functions.syntax import last_name
from lossbisect.readers.python import parse
from lossbisect.runs.tracebacks import Missing

Trees = Mapping[Path, ast.Module]
Lines = Sequence[tuple[Path, int]]


@dataclass(frozen=True)
class Stop:
    missing: Missing
    # The user's lines in the traceback, innermost first.
    lines: Lines
    # The edit that takes the name out, which says where it is.
    site: Edit
    # The call that the user wrote, which may pass an argument on to the one that refused it.
    callee: str = ""
    # The names that are imported from a missing module.
    imported: tuple[str, ...] = ()


def find_stop(missing: Missing, lines: Lines, sources: Mapping[Path, str]) -> Stop | None:
    """None if the user's code doesn't use the name. `sources` are as they were run."""
    trees = {file: parse(source) for file, source in sources.items()}
    if missing.kind == "argument":
        stops = chain(_arguments(missing, lines, trees), _parameters(missing, lines, trees))
        return next(stops, None)
    return next(
        (_attributes if missing.kind == "attribute" else _imports)(missing, lines, trees), None
    )


def _nodes_at(lines: Lines, trees: Trees) -> Iterator[tuple[Path, ast.stmt | ast.expr]]:
    for file, line in lines:
        nodes = (node for node in ast.walk(trees[file]) if isinstance(node, ast.stmt | ast.expr))
        yield from ((file, node) for node in nodes if node.lineno <= line <= (node.end_lineno or 0))


def _arguments(missing: Missing, lines: Lines, trees: Trees) -> Iterator[Stop]:
    name = missing.name
    calls = [(file, node) for file, node in _nodes_at(lines, trees) if isinstance(node, ast.Call)]
    # Another call on the line may have an argument of the same name.
    calls.sort(key=lambda pair: last_name(pair[1].func) not in missing.owner.split("."))
    for file, call in calls:
        for keyword in (one for one in call.keywords if one.arg == name):
            site = Edit(file, keyword.lineno, "argument", name, within=ast.unparse(call.func))
            yield Stop(missing, lines, site, last_name(call.func))
    # With `**settings`, the name is in the dictionary that holds them.
    for file, call in calls:
        for other in (file, *trees) if any(one.arg is None for one in call.keywords) else ():
            keys = [key for key, _ in arguments_named(trees[other], name, "dict")]
            strings = (n for n in ast.walk(trees[other]) if isinstance(n, ast.Constant))
            # If the script reads the key itself, to rename it would change what the script does.
            is_read = any(string.value == name and string not in keys for string in strings)
            for key in () if is_read else keys:
                site = Edit(other, key.lineno, "argument", name, within="dict")
                yield Stop(missing, lines, site, last_name(call.func))


def _parameters(missing: Missing, lines: Lines, trees: Trees) -> Iterator[Stop]:
    """It may be a function of the user's that refuses what the library passes to it."""
    for file, tree in trees.items():
        for owner in (n for n in ast.walk(tree) if isinstance(n, ast.Module | ast.ClassDef)):
            prefix = f"{owner.name}." if isinstance(owner, ast.ClassDef) else ""
            for node in (n for n in owner.body if isinstance(n, ast.FunctionDef)):
                # Before Python 3.10, the message doesn't give the class.
                if missing.owner in (prefix + node.name, node.name) and node.name != "__init__":
                    yield Stop(missing, lines, Edit(file, node.lineno, "parameter", missing.name))


def _attributes(missing: Missing, lines: Lines, trees: Trees) -> Iterator[Stop]:
    """Of several objects on one line, the one whose name is most like its class's goes first."""
    nodes = (node for tree in trees.values() for node in ast.walk(tree))
    if any(isinstance(node, ast.FunctionDef) and node.name == missing.name for node in nodes):
        return  # To rename the call would switch off the user's own override.
    for line in lines:
        sites = [
            Edit(file, node.end_lineno or 0, "attribute", node.attr, within=ast.unparse(node.value))
            for file, node in _nodes_at([line], trees)
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
            if node.attr == missing.name
        ]
        owner = missing.owner.lower()
        sites.sort(key=lambda site: -SequenceMatcher(None, site.within.lower(), owner).ratio())
        yield from (Stop(missing, lines, site) for site in sites)


def _imports(missing: Missing, lines: Lines, trees: Trees) -> Iterator[Stop]:
    for file, node in _nodes_at(lines, trees):
        if isinstance(node, ast.Import | ast.ImportFrom) and missing.name in ast.unparse(node):
            names = [alias.name for alias in node.names if isinstance(node, ast.ImportFrom)]
            site = Edit(file, node.lineno, missing.kind, missing.name)
            yield Stop(missing, lines, site, imported=tuple(names))
