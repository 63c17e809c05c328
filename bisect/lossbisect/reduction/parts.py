"""The parts that a script can do without, and its text with some of them left out or added."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from lossbisect.reduction.layout import laid_out
from lossbisect_probes.draft.sizes import is_size

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef)
# Without one of these, a script could print other numbers each time, or look for a tracker.
_ALWAYS_KEPT = ("seed", "random_state", "report_to")
_ONLY_MAKES_DATA = re.compile(r"(torch|np|tempfile)\.|\w+\.clone\(\)|\w+Config\(")


class Part(NamedTuple):
    position: int
    # A keyword argument of that statement, "with" for the block around it, or "" for all of it.
    keyword: str = ""


def parts_of(script: str) -> list[Part]:
    """The last first, so that of two that would each do, the earlier is kept."""
    parts: list[Part] = []
    for position, statement in enumerate(ast.parse(script).body):
        # The seeds that a script starts with stay.
        if isinstance(statement, _DEFINITIONS) or (not parts and "seed(" in ast.unparse(statement)):
            continue
        names = [keyword.arg or "" for call in _calls(statement) for keyword in call.keywords]
        options = [name for name in names if not (is_size(name) or name in _ALWAYS_KEPT)]
        options += ["with"] * isinstance(statement, ast.With)
        parts += [Part(position, name) for name in (*dict.fromkeys(options), "")]
    return parts[::-1]


def without(script: str, parts: Collection[Part]) -> str:
    """What needed a statement goes with it, and so do imports and data that nothing needs."""
    kept, lost = [], set[str]()
    for position, statement in enumerate(ast.parse(script).body):
        if isinstance(statement, ast.With) and Part(position, "with") in parts:
            statement = statement.body[0]
        for call in _calls(statement):
            call.keywords = [
                keyword
                for keyword in call.keywords
                if Part(position, keyword.arg or "") not in parts
                and not _names(keyword, ast.Load) & lost
            ]
        if Part(position) in parts or _names(statement, ast.Load) & lost:
            lost |= _assigned(statement)
        else:
            kept.append(statement)
    return laid_out(_without_unused_definitions(kept))


def ending_at(script: str, last: int, but_for: Collection[Part]) -> str:
    later = range(last + 1, len(ast.parse(script).body))
    return without(script, {*map(Part, later), *but_for})


def renumbered(script: str) -> str:
    """With `config` for `config3`, where the first two have been left out."""
    tree = ast.parse(script)
    variables = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    assigned = _names(tree, ast.Store)
    for old in sorted(name for name in assigned if name[-1].isdigit()):
        if (new := old.rstrip("0123456789")) not in {node.id for node in variables}:
            for node in variables:
                node.id = new if node.id == old else node.id
    return laid_out(tree.body)


def with_argument(script: str, callee: str, name: str, value: str) -> str | None:
    """With a keyword argument in each call of a function of this name. None if there is none."""
    tree = ast.parse(script)
    calls = [c for c in _calls(tree) if ast.unparse(c.func).rpartition(".")[2] == callee]
    for call in calls:
        others = [keyword for keyword in call.keywords if keyword.arg != name]
        call.keywords = [*others, ast.keyword(name, ast.parse(value, mode="eval").body)]
    return ast.unparse(tree) if calls else None


def imported_by(script: str) -> set[str]:
    """The top-level modules."""
    body = ast.parse(script).body
    modules = [s.module or "" for s in body if isinstance(s, ast.ImportFrom)]
    modules += [s.names[0].name for s in body if isinstance(s, ast.Import)]
    return {module.partition(".")[0] for module in modules}


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    """But for those of torch and numpy, which only make data."""
    calls = (one for one in ast.walk(node) if isinstance(one, ast.Call))
    return (call for call in calls if not ast.unparse(call.func).startswith(("torch.", "np.")))


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}


def _assigned(statement: ast.stmt) -> set[str]:
    targets = (t for n in ast.walk(statement) if isinstance(n, ast.Assign) for t in n.targets)
    return {name for target in targets for name in _names(target, ast.Store)}


def _data_made_by(statement: ast.stmt) -> str | None:
    """The variable, if all that the statement does is to make some data or set a part of it."""
    if not isinstance(statement, ast.Assign):
        return None
    target, value = statement.targets[0], ast.unparse(statement.value)
    if isinstance(target, ast.Subscript):
        return ast.unparse(target.value)
    return ast.unparse(target) if _ONLY_MAKES_DATA.match(value) else None


def _without_unused_definitions(statements: list[ast.stmt]) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    used: set[str] = set()
    for statement in reversed(statements):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [one for one in statement.names if (one.asname or one.name) in used]
            if not statement.names:
                continue
        name = (
            statement.name if isinstance(statement, ast.FunctionDef) else _data_made_by(statement)
        )
        if name is None or name in used:
            kept.append(statement)
            used |= _names(statement, ast.Load)
    return kept[::-1]
