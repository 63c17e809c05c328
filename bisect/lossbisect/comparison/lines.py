"""Lines of text as words: which of them vary between two runs, and how two lines differ."""

from __future__ import annotations

import difflib
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import zip_longest

# Each word has the spaces before it, and each mark is a word.
Line = tuple[str, ...]
# Stand for one word that differs from run to run, and for any number of them.
VARIES, ANYTHING = " …", " ……"

# Where a script has no spaces between its words, each of its letters is one.
_WORD = re.compile(r"""\s*(?:(?:[^\s,;|()\[\]{}<>="':\u0e00-\U0010ffff]|(?<=\d):(?=\d))+|\S)""")
_NUMBER = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[.%]?")
_DIGIT = re.compile(r"[\d…]")
# Lining up takes a time that grows with the square of this.
_MOST_ALIGNED = 2000


@functools.lru_cache(maxsize=100_000)
def words(text: str) -> Line:
    return tuple(_WORD.findall(text))


def number_in(word: str) -> float | None:
    return float(match[1]) if (match := _NUMBER.fullmatch(word)) else None


@functools.lru_cache(maxsize=100_000)
def shape(line: Line) -> Line:
    return tuple("#" if _DIGIT.search(word) else word.strip() for word in line)


def varies(line: Line) -> bool:
    return VARIES in line or ANYTHING in line


def by_shape(lines: Sequence[Line]) -> dict[Line, list[int]]:
    positions = defaultdict(list)
    for position, line in enumerate(lines):
        positions[shape(line)].append(position)
    return positions


def without_what_varies(
    lines: Sequence[Line], repeat: Sequence[Line]
) -> tuple[list[Line], set[Line]]:
    """The lines, less each word that a repeat has otherwise, and the shapes of those that moved."""
    partners, theirs = {}, by_shape(repeat)
    for form, ours in by_shape(lines).items():
        rows = [lines[n] for n in ours], [repeat[n] for n in theirs[form]]
        # Lines of one shape are told apart by the columns that hold the same values in both runs.
        columns = (map(Counter, zip(*side, strict=True)) for side in rows)
        steady = [a == b for a, b in zip(*columns, strict=False)]
        waiting = defaultdict(list)
        for position in reversed(theirs[form]):
            waiting[tuple(itertools.compress(repeat[position], steady))].append(position)
        for position in ours:
            if queue := waiting[tuple(itertools.compress(lines[position], steady))]:
                partners[position] = queue.pop()
    kept = [
        _masked(line, repeat[partners[n]]) if n in partners else (ANYTHING,)
        for n, line in enumerate(lines)
    ]
    alone = [n for n in range(len(lines)) if n not in partners]
    others = sorted(set(range(len(repeat))) - set(partners.values()))
    for ours_alone, other in zip(alone, others, strict=True) if len(alone) == len(others) else ():
        kept[ours_alone] = _common_ends(lines[ours_alone], repeat[other])
    places = zip(sorted(partners), sorted(partners.values()), strict=True)
    return kept, {shape(lines[ours]) for ours, expected in places if partners[ours] != expected}


def _masked(line: Line, again: Line) -> Line:
    return tuple(a if a.strip() == b.strip() else VARIES for a, b in zip(line, again, strict=True))


def _common_ends(line: Line, again: Line) -> Line:
    def common(a: Sequence[str], b: Sequence[str]) -> int:
        return len(
            [*itertools.takewhile(lambda w: w[0] in (w[1], VARIES), zip(a, b, strict=False))]
        )

    start = common(line, again)
    end = common(line[start:][::-1], again[start:][::-1])
    return (*line[:start], ANYTHING, *line[len(line) - end :])


def masked_like(lines: Sequence[Line], known: Sequence[Line]) -> list[Line]:
    """The lines, less the words that are known to vary in other lines of the same place."""
    kept, models = list(lines), by_shape(known)
    for form, positions in by_shape(lines).items():
        for ours, theirs in zip(positions, models[form], strict=False):
            pairs = zip(lines[ours], known[theirs], strict=True)
            kept[ours] = tuple(VARIES if model == VARIES else word for word, model in pairs)
    return kept


def _aligned(good: Sequence[object], bad: Sequence[object]) -> Iterator[tuple[slice, slice, bool]]:
    """Stretches of the two that belong together, and whether each is equal."""
    if good == bad or max(len(good), len(bad)) > _MOST_ALIGNED:
        yield slice(None), slice(None), good == bad
        return
    for how, a, b, c, d in difflib.SequenceMatcher(None, good, bad, autojunk=False).get_opcodes():
        yield slice(a, b), slice(c, d), how == "equal"


def paired(
    good: Sequence[Line], bad: Sequence[Line], moving: Collection[Line]
) -> list[tuple[int, int]]:
    """The positions of the lines that belong together. -1 stands for no line.

    Lines of the `moving` shapes come in an order of chance, and are matched as a set.
    """
    fixed, loose = (
        [
            [n for n, line in enumerate(side) if (shape(line) in moving) == way]
            for side in (good, bad)
        ]
        for way in (False, True)
    )
    waiting = defaultdict(list)
    for position in loose[1]:
        waiting[bad[position]].append(position)
    equal = {n: waiting[good[n]].pop() for n in loose[0] if waiting[good[n]]}
    rest = (
        sorted(set(loose[0]) - equal.keys(), key=good.__getitem__),
        sorted(set(loose[1]) - set(equal.values()), key=bad.__getitem__),
    )
    pairs = list(equal.items())
    for ours, theirs in (fixed, rest):
        for a, b, _ in _aligned([shape(good[n]) for n in ours], [shape(bad[n]) for n in theirs]):
            pairs += zip_longest(ours[a], theirs[b], fillvalue=-1)
    return sorted(pairs, key=lambda pair: pair[0] if pair[0] >= 0 else pair[1])


def words_apart(good: Line, bad: Line, same: Callable[[str, str], bool]) -> int:
    """How many words differ. `same` may excuse two words, which it gets without their spaces."""
    if not good or not bad:
        # On one side only, the label of a value that varies is no result.
        values = [word for word in (good or bad) if re.search(r"[\w…]", word)]
        return 0 if values[-1:] in ([VARIES], [ANYTHING]) else len(good or bad)
    padded = varies(good) or varies(bad)

    def count(ours: Sequence[str], theirs: Sequence[str]) -> int:
        return sum(differ(*pair) for pair in zip(ours, theirs, strict=False))

    def differ(a: str, b: str) -> bool:
        if a.strip() == b.strip():  # Spaces count, but not those that line up numbers.
            return a != b and not padded and number_in(a) is None
        return VARIES not in (a, b) and not same(a.strip(), b.strip())

    if ANYTHING in good or ANYTHING in bad:
        starts, ends = (
            [list(itertools.takewhile(ANYTHING.__ne__, line[::way])) for line in (good, bad)]
            for way in (1, -1)
        )
        return count(*starts) + count(*ends)
    if len(good) == len(bad):
        return count(good, bad)
    total = 0
    for ours, theirs, _ in _aligned(*([word.strip() for word in line] for line in (good, bad))):
        a, b = good[ours], bad[theirs]
        is_label = VARIES in a + b and all(number_in(word) is None for word in a + b)
        total += count(a, b) if len(a) == len(b) else 0 if is_label else max(len(a), len(b))
    return total
