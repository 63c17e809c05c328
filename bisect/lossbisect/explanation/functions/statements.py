"""The single statements by which two versions of a function differ.

A refactor often leaves an old function unable to run, while one of its statements still fits.
"""

import ast
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.release import Release
from lossbisect.explanation.functions.renames import most_alike, words_in
from lossbisect.explanation.functions.swaps import Difference, Part, Swap
from lossbisect.explanation.functions.units import Unit

Block = Sequence[ast.stmt]


def changes_that_ran(swap: Swap, difference: Difference) -> list[Part] | None:
    """None if the swap isn't of one function for another."""
    if not (swap.old and swap.new):
        return None
    old, new = swap.old.nodes[-1], swap.new.nodes[-1]
    if not (isinstance(old, syntax.FUNCTIONS) and isinstance(new, syntax.FUNCTIONS)):
        return None
    before, after = syntax.defaults(old), syntax.defaults(new)
    parts = [
        Part((default,), after[name])
        for name, default in before.items()
        if name in after and syntax.shape(default) != syntax.shape(after[name])
    ]
    return parts + [
        _with_renamed_parameters(part, old.args, new.args)
        for part in _changes(old.body, new.body, _bound([new]))
        if (part.old and _acted(part.old[-1], swap.old, difference.good))
        or (part.place == "instead" and _acted(part.new, swap.new, difference.bad))
    ]


def swaps_of_statements(difference: Difference, swaps: Sequence[Swap]) -> list[Swap]:
    """One for each change that ran, and that seems possible to undo by itself."""
    return [
        replace(swap, part=part)
        for swap in swaps
        for part in changes_that_ran(swap, difference) or ()
        if swap.old and swap.new and _has_its_names(part, swap.old, swap.new)
        if _suits_the_rest(part, swap, difference)
    ]


def lines_that_need(setter: Swap, difference: Difference, swaps: Sequence[Swap]) -> list[Swap]:
    """The statements of other classes that use an attribute which only the new `setter` sets."""
    if not (setter.old and setter.new):
        return []
    gained = setter.new.stores - setter.old.stores - difference.good.mentioned
    users = [s for s in swaps if s.owner != setter.owner and s.new and s.new.mentions & gained]
    return [
        line
        for line in swaps_of_statements(difference, users)
        if any(getattr(node, "attr", None) in gained for node in syntax.walk(line.code[1]))
    ]


def overwrites_new_code(swap: Swap) -> bool:
    """Whether it adds an assignment that throws away what the new function has worked out.

    That may undo the change with much else, and so say little of where it lies.
    """
    if not (swap.new and swap.part and swap.part.place != "instead"):
        return False
    added = swap.part.old[-1:]
    lost = (_bound(added) - _inputs(added)) & _bound(swap.new.nodes)
    return isinstance(added[0], ast.Assign) and bool(lost)


def _with_renamed_parameters(part: Part, old: ast.arguments, new: ast.arguments) -> Part:
    """A parameter is taken for renamed when its position has a name that is new."""
    before, after = ([arg.arg for arg in (*a.args, *a.kwonlyargs)] for a in (old, new))
    read = _inputs([node for node in part.old if isinstance(node, ast.stmt)]) - set(after)
    pairs = zip(before, after, strict=False)
    return replace(part, renamed=tuple((a, b) for a, b in pairs if a in read and b not in before))


def _changes(old: Block, new: Block, kept: set[str]) -> Iterator[Part]:
    """`kept` are the local names of the new function."""
    old, new = ([node for node in block if not syntax.is_inert(node)] for block in (old, new))
    partners = _partners(old, new)
    yield from (Part((), node) for node in new if node not in partners.values())
    gone = [node for node in old if node not in partners]
    for position, node in enumerate(old if new else ()):
        if node in partners:
            yield from _edits(node, partners[node], kept)
        elif following := next(filter(None, map(partners.get, old[position:])), None):
            yield Part(_with_its_inputs(node, gone, kept), following, "before")
        else:
            yield Part(_with_its_inputs(node, gone, kept), new[-1], "after")


def _partners(old: Block, new: Block) -> dict[ast.stmt, ast.stmt]:
    """Statements that are equal, or else begin alike, or else are mostly alike."""
    partners: dict[ast.stmt, ast.stmt] = {}
    for trait in (syntax.shape, _subject, _callee):
        ours, theirs = _unpaired(old, new, partners)
        a, b = ([repr(trait(node)) for node in block] for block in (ours, theirs))
        for i, j, size in difflib.SequenceMatcher(None, a, b, False).get_matching_blocks():
            partners |= zip(ours[i : i + size], theirs[j : j + size], strict=True)
    before, after = (
        {node: words_in(ast.walk(node)) for node in block}
        for block in _unpaired(old, new, partners)
    )
    return partners | most_alike(before, after)


def _unpaired(old: Block, new: Block, partners: dict[ast.stmt, ast.stmt]) -> tuple[Block, Block]:
    return [n for n in old if n not in partners], [n for n in new if n not in partners.values()]


def _subject(node: ast.stmt) -> object:
    """What a statement assigns or tests."""
    if isinstance(node, ast.Expr):
        return _callee(node)
    return type(node).__name__, syntax.shape(getattr(node, "targets", _heading(node)))


def _callee(node: ast.stmt) -> object:
    """What a statement calls. One that calls nothing is like no other."""
    value = getattr(node, "value", None)
    return syntax.shape(value.func) if isinstance(value, ast.Call) else id(node)


def _heading(node: ast.stmt) -> ast.expr | None:
    if isinstance(node, ast.With):
        return node.items[0].context_expr
    return getattr(node, "test", None) or getattr(node, "iter", None)


def _edits(old: ast.stmt, new: ast.stmt, kept: set[str]) -> Iterator[Part]:
    if syntax.shape(old) == syntax.shape(new):
        return
    if type(old) is not type(new) or not hasattr(old, "body"):
        yield Part((old,), new)
        return
    before, after = _heading(old), _heading(new)
    if before and after and syntax.shape(before) != syntax.shape(after):
        yield Part((before,), after)
    for block in ("body", "orelse", "finalbody"):
        ours, theirs = getattr(old, block, []), getattr(new, block, [])
        if ours and not theirs:
            yield Part((old,), new)
        yield from _changes(ours, theirs, kept)


def _with_its_inputs(node: ast.stmt, gone: Block, kept: set[str]) -> tuple[ast.stmt, ...]:
    """A removed statement, after the removed ones before it that bind the names which it reads."""
    chosen = [node]
    for earlier in reversed(gone[: gone.index(node)]):
        if _bound([earlier]) & (_inputs(chosen) - kept):
            chosen.insert(0, earlier)
    return tuple(chosen)


def _bound(nodes: Sequence[ast.AST]) -> set[str]:
    inside = list(syntax.walk(nodes))
    return syntax.local_names(inside) | {
        n.name for n in inside if isinstance(n, syntax.DEFINITIONS)
    }


def _inputs(nodes: Sequence[ast.AST]) -> set[str]:
    """The names that these read before they bind them, as `x = x + 1` does."""
    wanted: set[str] = set()
    bound: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.AugAssign):
            wanted |= syntax.stored([node.target]) - bound
        reads = [node.value] if isinstance(node, ast.Assign) else [node]
        wanted |= syntax.loaded(syntax.walk([node])) - _bound(reads) - bound
        bound |= _bound([node])
    return wanted


def _acted(node: ast.stmt | ast.expr, function: Unit, release: Release) -> bool:
    """An `if` has done nothing unless a statement under it ran. Nor has a definition."""
    if isinstance(node, syntax.DEFINITIONS):
        return False
    inside = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
    if inside:
        return any(_acted(child, function, release) for child in inside)
    return release.reached(function, node)


def _has_its_names(part: Part, old: Unit, new: Unit) -> bool:
    removed = set(ast.walk(part.new)) if part.place == "instead" else set()
    kept = [node for node in new.parts if node not in removed]
    last = (part.new.end_lineno or 0) if part.place == "after" else part.new.lineno - 1
    earlier = [n for n in kept if isinstance(n, ast.arg) or getattr(n, "lineno", 0) <= last]
    given = syntax.local_names(earlier) | {name for name, _ in part.renamed}
    given |= {node.name for node in earlier if isinstance(node, syntax.DEFINITIONS)}
    wanted = _inputs(part.old) & _bound(old.nodes)
    lost = _bound([part.new] if removed else []) - given - _bound(part.old)
    # An assignment to a name that only the old code read would change nothing.
    only_binds = not removed and isinstance(part.old[-1], ast.Assign) and _bound(part.old[-1:])
    idle = only_binds and not only_binds & syntax.loaded(kept)
    return wanted <= given and not (idle or lost & syntax.loaded(kept))


def _suits_the_rest(part: Part, swap: Swap, difference: Difference) -> bool:
    """Whether its calls fit the new signatures, and it takes no attribute that new code needs."""
    old, new = (list(syntax.walk(side)) for side in replace(swap, part=part).code)
    for call in (node for node in old if isinstance(node, ast.Call)):
        callees = difference.bad.ran_by_name.get(syntax.last_name(call.func), [])
        if callees and not any(
            syntax.accepts(callee.nodes[-1], call, bound=bool(callee.owner)) for callee in callees
        ):
            return False
    stored = (n for n in new if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store))
    return bool(old) or all(node.attr in difference.good.mentioned for node in stored)
