"""A patch as hunks that can be left out one by one, and as a file that `patch -p1` takes."""

from __future__ import annotations

import ast
import difflib
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from lossbisect.explanation.functions import syntax
from lossbisect.explanation.functions.ranking import looks_numeric
from lossbisect.explanation.functions.trials import parses
from lossbisect.readers.python import encoding_of, parse
from lossbisect.search.subsets import by_prefixes, one_minimal

Files = Mapping[str, str]
_TRIED_ALONE = 3
_ALIKE = 0.75


@dataclass(frozen=True)
class Hunk:
    """Puts `lines` in the place of `removed`, which start at this index of the bad release's."""

    file: str
    start: int
    removed: tuple[str, ...]
    lines: tuple[str, ...]

    @property
    def place(self) -> str:
        """One that only adds is named after the line that it follows."""
        first = self.start + 1 if self.removed else max(self.start, 1)
        return f"{self.file}:{first}-{max(first, self.start + len(self.removed))}"


def hunks_between(before: Files, after: Files) -> list[Hunk]:
    """Without those that change only comments, blank lines and docstrings."""
    hunks = []
    for file, text in after.items():
        old, new = _lines(before[file]), _lines(text)
        idle = _idle_lines(before[file]), _idle_lines(text)
        for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            spans = _pieces(old, new, range(i, i_end), range(j, j_end)) if tag != "equal" else []
            hunks += [
                Hunk(file, a.start, tuple(old[a.start : a.stop]), tuple(new[b.start : b.stop]))
                for a, b in spans
                if not (old and idle[0].issuperset(a) and idle[1].issuperset(b))
            ]
    return hunks


def _pieces(old: list[str], new: list[str], a: range, b: range) -> list[tuple[range, range]]:
    """A changed block, with each line that was only edited as a piece of its own."""

    def edited(end: int) -> bool:
        pair = old[a[end]].strip(), new[b[end]].strip()
        whole = all(line.count("(") == line.count(")") for line in pair)
        return len(a) == len(b) or (whole and difflib.SequenceMatcher(None, *pair).ratio() > _ALIKE)

    first: list[tuple[range, range]] = []
    last: list[tuple[range, range]] = []
    while a and b and edited(0):
        first.append((a[:1], b[:1]))
        a, b = a[1:], b[1:]
    while a and b and edited(-1):
        last.insert(0, (a[-1:], b[-1:]))
        a, b = a[:-1], b[:-1]
    return [*first, *[(a, b)] * bool(a or b), *last]


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _idle_lines(text: str) -> set[int]:
    idle = {n for n, line in enumerate(_lines(text)) if re.match(r"\s*(#|$)", line)}
    for node in ast.walk(parse(text)):
        if isinstance(node, ast.Expr) and syntax.is_inert(node):
            # Its first and last lines hold the quotes, without which the rest is no string.
            idle.update(range(node.lineno, (node.end_lineno or 0) - 1))
    return idle


def applied(before: Files, hunks: Iterable[Hunk]) -> dict[str, str]:
    files: dict[str, list[str]] = {}
    for hunk in sorted(hunks, key=lambda hunk: (hunk.start, len(hunk.removed)), reverse=True):
        lines = files.setdefault(hunk.file, _lines(before[hunk.file]))
        lines[hunk.start : hunk.start + len(hunk.removed)] = hunk.lines
    return {file: "".join(lines) for file, lines in sorted(files.items())}


def fewest(
    before: Files, hunks: list[Hunk], cures: Callable[[Files], bool], budget: int
) -> tuple[list[Hunk], bool]:
    """The fewest that cure, given that all do, and whether the budget let the search finish."""
    tried = {frozenset(hunks): True}
    left = budget

    def has_effect(chosen: frozenset[Hunk]) -> bool:
        nonlocal left
        if chosen not in tried:
            files = applied(before, chosen)
            runnable = parses(files)
            left -= runnable
            tried[chosen] = runnable and left >= 0 and cures(files)
        return tried[chosen]

    ranked = sorted(hunks, key=_unlikeliness)
    if not any(has_effect(frozenset([hunk])) for hunk in ranked[:_TRIED_ALONE]):
        by_prefixes(ranked, has_effect)
    found = min((chosen for chosen, cured in tried.items() if cured), key=len)
    found = one_minimal(found, has_effect, lambda kept: (kept - {h} for h in reversed(ranked)))
    return [hunk for hunk in hunks if hunk in found], left >= 0


def _unlikeliness(hunk: Hunk) -> float:
    old, new = (
        set(re.findall(r"\w+|[-+*/%<>]", "".join(side))) for side in (hunk.removed, hunk.lines)
    )
    numeric = sum(not word.isidentifier() or looks_numeric(word) for word in old ^ new)
    return -numeric / (len(old ^ new) + 2)


def patch_file(before: Files, after: Files, context: int = 3) -> str:
    """A unified diff. An empty text stands for a file that isn't there.

    If a file isn't UTF-8, each has a line before it for `patch_bytes`, which `patch` passes over.
    """
    encodings = {file: encoding_of(text.encode()) for file, text in after.items()}

    def lines() -> Iterator[str]:
        for file, text in after.items():
            if set(encodings.values()) != {"utf-8"}:
                yield f"Encoding: {encodings[file]}\n"
            source = f"a/{file}" if before[file] else "/dev/null"
            sides = _lines(before[file]), _lines(text)
            for line in difflib.unified_diff(*sides, source, f"b/{file}", n=context):
                yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    return "".join(lines())


def patch_bytes(patch: str) -> bytes:
    """A patch fits only if each file's lines are in that file's own encoding."""
    parts = re.split(r"(?m)^Encoding: (\S+)\n", f"Encoding: utf-8\n{patch}")
    pairs = zip(parts[1::2], parts[2::2], strict=True)
    return b"".join(text.encode(encoding, "backslashreplace") for encoding, text in pairs)
