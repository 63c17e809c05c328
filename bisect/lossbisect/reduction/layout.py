"""Writing a script's statements out as a person would."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Sequence
from itertools import groupby

_WIDTH = 96
_INDENT = "    "


def laid_out(statements: Sequence[ast.stmt]) -> str:
    """The statements keep their positions."""
    imports = (s for s in statements if isinstance(s, ast.ImportFrom))
    libraries = {alias.name for statement in imports for alias in statement.names}
    section = "data"

    def section_of(statement: ast.stmt) -> str:
        nonlocal section
        if isinstance(statement, ast.Import | ast.ImportFrom):
            return "standard" if statement.names[0].name in sys.stdlib_module_names else "imports"
        if isinstance(statement, ast.FunctionDef):
            return "function"
        if any(isinstance(n, ast.Name) and n.id in libraries for n in ast.walk(statement)):
            section = "calls"
        return section

    blocks = []
    for name, members in groupby(statements, section_of):
        block = "\n".join(map(_written, members))
        blocks.append(f"\n{block}\n" if name == "function" else block)
    return "\n\n".join(blocks) + "\n"


def _written(statement: ast.stmt) -> str:
    lines = re.sub(r"'([^'\"\n]*)'", r'"\1"', ast.unparse(statement)).splitlines()
    return "\n".join(line if len(line) <= _WIDTH else _wrapped(line) for line in lines)


def _wrapped(line: str) -> str:
    """Broken inside its outer brackets, before keyword arguments."""
    line = re.sub(r"^(from \S+ import )(.*)", r"\1(\2)", line)
    if not (match := re.fullmatch(r"( *)([^(\[]*[(\[])(.*)([)\]])", line)):
        return line
    margin, opening, inside, closing = match.groups()
    rows = [""]
    for piece in re.split(r"(?<=,) (?=\w+=|\"\w+\":)", inside):
        if rows[-1] and len(f"{margin}{_INDENT}{rows[-1]} {piece}") > _WIDTH:
            rows.append("")
        rows[-1] = f"{rows[-1]} {piece}".lstrip()
    inner = (f"{margin}{_INDENT}{row}" for row in rows)
    return "\n".join([margin + opening, *inner, margin + closing])
