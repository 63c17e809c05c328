"""An edit of the user's source, and the text that it gives.

No edit moves a line, so several can be made in any order, and a traceback still fits the file.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lossbisect.readers.python import BYTE_ORDER_MARK, parse

# An "assignment" sets on a call's result what was an argument of the call. A "parameter" is one
# that the library now passes to a function of the user's.
Kind = Literal["argument", "assignment", "attribute", "import", "module", "parameter"]
# Puts an added statement on the line of another. `tidied` gives it a line of its own.
_BESIDE = " ; "
_Replacement = tuple[int, int, str]


@dataclass(frozen=True)
class Edit:
    file: Path
    line: int
    kind: Kind
    old: str
    # With dots, it is the full name of something in another module. None takes `old` out.
    new: str | None = None
    # Source that takes the place of an argument's value.
    value: str | None = None
    # The source of the function that an argument goes to, or of the object that has an attribute.
    within: str = ""
    # Whether the very name has moved, and there is only one place that it can have moved to.
    only_moves: bool = False

    def applied_to(self, source: str) -> str:
        """The same text, if the edit doesn't fit it."""
        body = source.removeprefix(BYTE_ORDER_MARK)
        code = _Code(body)
        edited = code.data
        for start, end, text in sorted(_REWRITERS[self.kind](code, self), reverse=True):
            line_breaks = b"".join(re.findall(rb"\r\n|\r|\n", edited[start:end]))
            edited = edited[:start] + text.encode() + line_breaks + edited[end:]
        fits = _meaning(edited.decode()) is not None
        return source.removesuffix(body) + edited.decode() if fits else source


def lines_of(source: str) -> list[str]:
    """As Python counts them. `str.splitlines` also breaks at a form feed."""
    return [line.decode() for line in source.encode().splitlines(keepends=True)]


def tidied(before: str, after: str) -> list[str]:
    """What stands for each of the lines in a patch: none is left blank, or with two statements."""
    tidy = []
    for old, new in zip(lines_of(before), lines_of(after), strict=False):
        if old != new:
            indent, ending = old[: len(old) - len(old.lstrip())], old[len(old.rstrip("\r\n")) :]
            statements = new.rstrip().replace(_BESIDE, (ending or "\n") + indent)
            new = statements + ending if statements else ""
        tidy.append(new)
    return tidy if _meaning("".join(tidy)) == _meaning(after) else lines_of(after)


def _meaning(source: str) -> str | None:
    try:
        return ast.dump(parse(source))
    except (SyntaxError, ValueError):
        return None


def arguments_named(
    tree: ast.AST, name: str, callee: str
) -> Iterator[tuple[ast.keyword | ast.expr, ast.expr]]:
    """Each with its value. A dictionary's keys count as the arguments of `dict`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == callee:
            yield from ((one, one.value) for one in node.keywords if one.arg == name)
        elif isinstance(node, ast.Dict) and callee == "dict":
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and key.value == name:
                    yield key, value


class _Code:
    """A syntax tree counts its columns in bytes of UTF-8."""

    def __init__(self, source: str) -> None:
        self.data, self.tree = source.encode(), parse(source)
        self._lines = self.data.splitlines(keepends=True)

    def span(self, node: ast.stmt | ast.expr | ast.keyword | ast.alias | ast.arg) -> range:
        start = sum(map(len, self._lines[: node.lineno - 1])) + node.col_offset
        end = sum(map(len, self._lines[: (node.end_lineno or 0) - 1])) + (node.end_col_offset or 0)
        return range(start, end)

    def renaming(self, span: range, old: str, new: str) -> _Replacement:
        start = self.data.index(old.encode(), span.start)
        return start, start + len(old.encode()), new

    def removing_item(self, start: int, end: int) -> _Replacement:
        """Together with one of the commas beside it."""
        if after := re.match(rb"\s*,[ \t]*", self.data[end:]):
            return start, end + after.end(), ""
        before = re.search(rb",[ \t]*\Z", self.data[:start])
        return before.start() if before else start, end, ""

    def adding_import(self, module: str, before: int) -> Iterator[_Replacement]:
        imports = (n for n in self.tree.body if isinstance(n, ast.Import | ast.ImportFrom))
        earlier = [node for node in imports if node.lineno < before]
        if earlier and f"import {module}" not in map(ast.unparse, earlier):
            end = self.span(earlier[-1]).stop
            yield end, end, f"{_BESIDE}import {module}"


def _argument(code: _Code, edit: Edit) -> Iterator[_Replacement]:
    for key, value in arguments_named(code.tree, edit.old, edit.within):
        if key.lineno != edit.line:
            continue
        name, given = code.span(key), code.span(value)
        if edit.new is None:
            yield code.removing_item(name.start, max(name.stop, given.stop))
            continue
        yield code.renaming(name, edit.old, edit.new)
        if edit.value:
            yield given.start, given.stop, edit.value


def _assignment(code: _Code, edit: Edit) -> Iterator[_Replacement]:
    for node in ast.walk(code.tree):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            for given in node.value.keywords:
                if (given.arg, given.lineno) == (edit.old, edit.line):
                    target, value = ast.unparse(node.targets[0]), ast.unparse(given.value)
                    end = code.span(node).stop
                    yield code.removing_item(code.span(given).start, code.span(given).stop)
                    yield end, end, f"{_BESIDE}{target}.{edit.new} = {value}"


def _attribute(code: _Code, edit: Edit) -> Iterator[_Replacement]:
    wanted = edit.within, edit.old, edit.line

    def is_it(node: ast.AST) -> bool:
        if not isinstance(node, ast.Attribute):
            return False
        return (ast.unparse(node.value), node.attr, node.end_lineno) == wanted

    for node in ast.walk(code.tree):
        if edit.new is None:  # Only a call whose result isn't used can be done without.
            call = node.value if isinstance(node, ast.Expr) else None
            if isinstance(node, ast.Expr) and isinstance(call, ast.Call) and is_it(call.func):
                yield code.span(node).start, code.span(node).stop, "pass"
        elif isinstance(node, ast.Attribute) and is_it(node):
            span = code.span(node)
            start = span.start if "." in edit.new else span.stop - len(edit.old.encode())
            is_a_call = edit.new == "__call__" and code.data[:start].endswith(b".")
            yield (start - 1, span.stop, "") if is_a_call else (start, span.stop, edit.new)
    if edit.new and "." in edit.new:
        yield from code.adding_import(edit.new.rpartition(".")[0], before=edit.line)


def _imports_at(code: _Code, line: int) -> Iterator[ast.Import | ast.ImportFrom]:
    imports = (n for n in ast.walk(code.tree) if isinstance(n, ast.Import | ast.ImportFrom))
    return (node for node in imports if node.lineno == line)


def _import(code: _Code, edit: Edit) -> Iterator[_Replacement]:
    """The name that the script knows it by stays."""
    module, _, name = (edit.new or "").rpartition(".")
    for node in _imports_at(code, edit.line):
        for alias in (one for one in node.names if one.name == edit.old):
            known_as, whole, part = alias.asname or alias.name, code.span(node), code.span(alias)
            taken = name if name == known_as else f"{name} as {known_as}"
            statement = f"from {module} import {taken}" if edit.new else ""
            names = (n.id for n in ast.walk(code.tree) if isinstance(n, ast.Name))
            if edit.new is None and known_as in names:
                continue
            if edit.new and isinstance(node, ast.ImportFrom) and module == node.module:
                yield part.start, part.stop, taken
            elif len(node.names) == 1:
                yield whole.start, whole.stop, statement or ("pass" if node.col_offset else "")
            else:
                yield code.removing_item(part.start, part.stop)
                yield whole.stop, whole.stop, statement and _BESIDE + statement


def _module(code: _Code, edit: Edit) -> Iterator[_Replacement]:
    for node in _imports_at(code, edit.line):
        span = code.span(node)
        if edit.new and edit.old.encode() in code.data[span.start : span.stop]:
            yield code.renaming(span, edit.old, edit.new)


def _parameter(code: _Code, edit: Edit) -> Iterator[_Replacement]:
    for node in ast.walk(code.tree):
        if isinstance(node, ast.FunctionDef) and node.lineno == edit.line:
            given = node.args
            parts = *given.args, *given.defaults, given.vararg, *given.kwonlyargs
            if ends := [code.span(part).stop for part in (*parts, *given.kw_defaults) if part]:
                yield max(ends), max(ends), f", {edit.old}=None"


_REWRITERS = {
    "argument": _argument,
    "assignment": _assignment,
    "attribute": _attribute,
    "import": _import,
    "module": _module,
    "parameter": _parameter,
}
