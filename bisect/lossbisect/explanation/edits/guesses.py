"""From a missing name and the two releases to the edits that may mend it, likeliest first.

They are guesses from the source. Only a run can show that one works.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path

from lossbisect.explanation.edits.library import Library, Names, is_notice
from lossbisect.explanation.edits.rewriting import Edit, arguments_named
from lossbisect.explanation.functions.syntax import last_name
from lossbisect.readers.python import parse
from lossbisect.runs.tracebacks import Missing

MOST_RENAMES = 3
# From 0 to 1: how alike two names, or two definitions, must be to be tried for one another.
_ALIKE_NAMES, _ALIKE_DEFINITIONS = 0.7, 0.8
# What a notice marks as code: by quotes, by "use", or by its very shape.
_CODE = re.compile(
    r"""[`'"]([A-Za-z_][\w.]*)|(?i:\buse |\bto |favou?r of |\bby )([A-Za-z_][\w.]*)"""
    r"|\b([A-Za-z]\w*[_.A-Z][\w.]*)"
)


@dataclass(frozen=True)
class Stop:
    """A run that ended at a name which the user's own code uses."""

    missing: Missing
    # The edit that takes the name out, which says where it is.
    site: Edit
    # The call that the user wrote, which may pass an argument on to the one that refused it.
    callee: str = ""
    # The names that are imported from a missing module.
    imported: tuple[str, ...] = ()


def find_stop(
    missing: Missing, lines: list[tuple[Path, int]], sources: Mapping[Path, str]
) -> Stop | None:
    """`lines` are the user's in the traceback, innermost first. `sources` are as they were run."""
    trees = {file: parse(source) for file, source in sources.items()}
    for file, line in lines:
        here = [n for n in ast.walk(trees[file]) if line in _lines_of(n)]
        if missing.kind == "argument":
            stop = _of_argument(missing, file, here, trees)
        else:
            stop = _of_name(missing, file, here)
        if stop:
            return stop
    function = missing.owner.rpartition(".")[2]
    for file, tree in trees.items() if missing.kind == "argument" else ():
        for owner in (n for n in ast.walk(tree) if isinstance(n, ast.Module | ast.ClassDef)):
            prefix = f"{owner.name}." if isinstance(owner, ast.ClassDef) else ""
            for node in (n for n in owner.body if isinstance(n, ast.FunctionDef)):
                if missing.owner in (prefix + node.name, node.name) and function != "__init__":
                    return Stop(missing, Edit(file, node.lineno, "parameter", missing.name))
    return None


def _lines_of(node: ast.AST) -> range:
    if isinstance(node, ast.stmt | ast.expr):
        return range(node.lineno, (node.end_lineno or 0) + 1)
    return range(0)


def _of_argument(
    missing: Missing, file: Path, here: list[ast.AST], trees: Mapping[Path, ast.Module]
) -> Stop | None:
    name, calls = missing.name, [node for node in here if isinstance(node, ast.Call)][::-1]
    for call in calls:
        for keyword in (one for one in call.keywords if one.arg == name):
            return Stop(missing, Edit(file, keyword.lineno, "argument", name), last_name(call.func))
    # With `**settings`, the name is written wherever they were gathered.
    for call in (one for one in calls if any(keyword.arg is None for keyword in one.keywords)):
        for other in dict.fromkeys((file, *trees)):
            for key, _ in arguments_named(trees[other], name):
                return Stop(
                    missing, Edit(other, key.lineno, "argument", name), last_name(call.func)
                )
    return None


def _of_name(missing: Missing, file: Path, here: list[ast.AST]) -> Stop | None:
    for node in here:
        if isinstance(node, ast.Attribute) and (missing.kind, missing.name) == (
            "attribute",
            node.attr,
        ):
            return Stop(missing, Edit(file, node.end_lineno or 0, "attribute", node.attr))
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = tuple(alias.name for alias in node.names)
            if missing.kind == "import" and missing.name in names:
                return Stop(missing, Edit(file, node.lineno, "import", missing.name))
            if missing.kind == "module" and missing.name in ast.unparse(node):
                imported = names if isinstance(node, ast.ImportFrom) else ()
                return Stop(missing, Edit(file, node.lineno, "module", missing.name), "", imported)
    return None


def guesses(stop: Stop, old: Library, new: Library, printed: str) -> list[Edit]:
    """Renames, and then the removal. `printed` is the output of both releases' runs."""
    site, name = stop.site, stop.site.old.rpartition(".")[2]
    if site.kind == "parameter":
        return [site]
    notices = [
        *(line for line in printed.splitlines() if is_notice(line, name)),
        *old.notices(name),
    ]
    hints = [hint for notice in notices for hint in _hints_in(notice, name)]
    renames = {"argument": _arguments, "module": _modules}.get(site.kind, _definitions)
    found = dict.fromkeys(renames(stop, old, new, hints))
    return [*list(found)[:MOST_RENAMES], site]


def _hints_in(notice: str, name: str) -> Iterator[str]:
    """The names that follow this one."""
    for match in _CODE.finditer(notice.partition(name)[2]):
        yield match[match.lastindex or 0].rstrip(".")


def _successors(name: str, before: Names, after: Names) -> Iterator[str]:
    """What the old name was an alias of, and then the new names that look like it."""
    aliased = re.search(r"(?:^ ?=|\breturn) (?:\w+\.)?(\w+)(?:\(.*\))?\Z", before.get(name, ""))
    if aliased and aliased[1] in after:
        yield aliased[1]
    added = [one for one in after if one not in before and one[0] != "_"]
    gone = [one for one in before if one not in after and one[0] != "_"]
    in_its_place = _in_the_place_of(name, before, after)
    scores = {}
    for one in added if name in gone else ():
        by_name = SequenceMatcher(None, name, one).ratio()
        was, now = (re.findall(r"\w+", side) for side in (before[name], after[one]))
        by_text = SequenceMatcher(None, was, now, autojunk=False).ratio()
        # A short definition, such as a default of None, is like too many others.
        telling = one in in_its_place or len(before[name].split()) > 3
        alone = len(added) == len(gone) == 1 and one in in_its_place
        if alone or by_name >= _ALIKE_NAMES or (telling and by_text >= _ALIKE_DEFINITIONS):
            scores[one] = by_name + by_text + (one in in_its_place)
    yield from sorted(scores, key=scores.__getitem__, reverse=True)


def _in_the_place_of(name: str, before: Names, after: Names) -> list[str]:
    """Where names were replaced one for one, its own. Else one that alone is defined as it was."""
    for _, i, j, k, m in SequenceMatcher(None, list(before), list(after), False).get_opcodes():
        old, new = list(before)[i:j], list(after)[k:m]
        if name in old and len(old) == len(new):
            return [new[old.index(name)]]
        if name in old and len(same := [one for one in new if after[one] == before[name]]) == 1:
            return same
    return []


def _arguments(stop: Stop, old: Library, new: Library, hints: list[str]) -> Iterator[Edit]:
    site = stop.site
    before, after = (
        side.parameters(stop.missing.owner) or side.parameters(stop.callee) for side in (old, new)
    )
    accepted = after | new.parameters(stop.callee)
    for name in (hint.rpartition(".")[2] for hint in hints):
        if name in accepted and name != site.old:
            yield replace(site, new=name)
    # A switch may have become one of the choices of a new argument.
    for name, text in after.items():
        if name not in before and repr(site.old) in text:
            yield replace(site, new=name, value=f'"{site.old}"')
    yield from (replace(site, new=name) for name in _successors(site.old, before, after))
    # The object may still read it, from itself or from a part of itself.
    methods = " ".join(new.members(stop.missing.owner.removesuffix(".__init__")).values())
    for path in re.findall(rf"\bself\.((?:\w+\.)?{site.old})\b", methods):
        yield replace(site, kind="assignment", new=path)


def _definitions(stop: Stop, old: Library, new: Library, hints: list[str]) -> Iterator[Edit]:
    """For an attribute of an object or of a module, and for an imported name."""
    site, owner = stop.site, stop.missing.owner
    if not (site.kind == "import" or new.has_module(owner)):
        before, after = old.members(owner), new.members(owner)
        hinted = (hint.rpartition(".")[2] for hint in hints)
        names = *(n for n in hinted if n in after), *_successors(site.old, before, after)
        yield from (replace(site, new=name) for name in names if name != site.old)
        return

    def places(name: str) -> list[str]:
        homes = [f"{new.public_home(module, name)}.{name}" for module in new.homes(name)]
        return list(dict.fromkeys(homes + new.modules_named(name)))

    moved = places(site.old)
    found = [*moved] if len(moved) == 1 else []
    for hint in hints:
        if new.has_module(hint):
            found.append(f"{hint}.{site.old}")
        else:
            found += [hint] if "." in hint else places(hint)
    for module in old.homes(site.old):
        siblings = _successors(site.old, old.defined_in(module), new.defined_in(module))
        moved += [place for name in siblings for place in places(name)]
    for place in found + moved:
        module, _, name = place.rpartition(".")
        if (module, name) != (owner, site.old):
            beside = site.kind == "attribute" and module == owner
            only_moves = [place] == places(site.old)
            yield replace(site, new=name if beside else place, only_moves=only_moves)


def _modules(stop: Stop, old: Library, new: Library, hints: list[str]) -> Iterator[Edit]:
    site = stop.site
    wanted = stop.imported or list(old.defined_in(site.old))
    homes = [new.public_home(m, name) for name in wanted[:1] for m in new.homes(name)]
    if not stop.imported:
        homes = [module for name in wanted[:1] for module in new.homes(name)]
    namesakes = new.modules_named(site.old.rpartition(".")[2])
    for module in (*filter(new.has_module, hints), *homes, *namesakes):
        yield replace(site, new=module, only_moves=[module] == homes)
