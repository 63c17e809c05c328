"""From a missing name and the two releases to the edits that may mend it, likeliest first.

They are guesses from the source. Only a run can show that one works.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from lossbisect.explanation.edits.library import Library, Names, is_notice
from lossbisect.explanation.edits.rewriting import Edit
from lossbisect.explanation.edits.stops import Stop

MOST_RENAMES = 3
# From 0 to 1: how alike two names, or two definitions, must be to be tried for one another.
_ALIKE_NAMES, _ALIKE_DEFINITIONS = 0.7, 0.8
# What a notice marks as code: by quotes, by "use", or by its very shape.
_CODE = re.compile(
    r"""[`'"]([A-Za-z_][\w.]*)|(?i:\buse |ed (?:to|by) |favou?r of )([A-Za-z_][\w.]*)"""
    r"|\b([A-Za-z]\w*[_.A-Z][\w.]*)"
)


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
        hint = match[match.lastindex or 0].rstrip(".")
        if all(map(str.isidentifier, hint.split("."))):
            yield hint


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
        if name != site.old and set(new.homes(name)) & set(old.homes(site.old)):
            return [f"{owner}.{name}"]  # It is offered as its neighbour was.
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
