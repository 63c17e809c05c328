"""Swaps as a diff to read."""

import ast
import difflib
from collections.abc import Iterator, Sequence

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.swaps import Swap
from lossbisect.explanation.functions.units import Unit, first_line

# Each line with its number in its file.
_Lines = list[tuple[int, str]]


def diff_of(swaps: Sequence[Swap]) -> str:
    """A unified diff from good to bad of each swap, without docstrings."""
    return "".join(f"{line}\n" for swap in swaps for line in _diff(swap))


def _diff(swap: Swap) -> Iterator[str]:
    header = all(unit.kind == "class" for unit in swap.units) and len(swap.units) == 2
    old, new = (
        _lines(unit, nodes, header) if unit else []
        for unit, nodes in zip((swap.old, swap.new), swap.code, strict=True)
    )
    yield f"--- good/{swap.old.file if swap.old else swap.file}"
    yield f"+++ bad/{swap.file}"
    before, after = [text for _, text in old], [text for _, text in new]
    for group in difflib.SequenceMatcher(None, before, after, False).get_grouped_opcodes():
        (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        old_at = old[a][0] if old[a:] else 0
        new_at = new[b][0] if new[b:] else swap.part.new.lineno if swap.part else 0
        yield f"@@ -{old_at},{a_end - a} +{new_at},{b_end - b} @@ {swap.name}"
        for tag, i, i_end, j, j_end in group:
            yield from ((" " if tag == "equal" else "-") + line for line in before[i:i_end])
            yield from ("+" + line for line in after[j:j_end] if tag != "equal")


def _lines(unit: Unit, nodes: Sequence[ast.stmt | ast.expr], header: bool) -> _Lines:
    module, found = unit.module, []
    for node in nodes:
        first = first_line(node)
        count = module.text.count("\n", *module.span(node, header=header)) + 1
        docstrings = {
            number
            for inner in ast.walk(node)
            if isinstance(inner, ast.Expr) and syntax.is_inert(inner) and inner.lineno > first
            for number in range(inner.lineno, (inner.end_lineno or 0) + 1)
        }
        numbers = (n for n in range(first, first + count) if n not in docstrings)
        found += [(number, module.lines[number - 1]) for number in numbers]
    return found
