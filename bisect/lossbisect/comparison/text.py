"""Whether two candidates print the same text, apart from what differs between runs of one."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from lossbisect.comparison import rounding
from lossbisect.comparison.difference import Difference
from lossbisect.comparison.dtypes import EPSILON, is_low_precision, module_change, narrowest
from lossbisect.comparison.metrics import TEXT
from lossbisect.comparison.observations import Observations, Unavailable, need
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Coverage, shown
from lossbisect.result import Curve
from lossbisect.runs.collect import SILENT
from lossbisect.runs.model import Run
from lossbisect.runs.text import VARIES, says_something

_REPEATS = 2
# A line's words. None for all that follows a word which was chosen by chance.
_Line = list[str | None]


@dataclass(frozen=True)
class Compared:
    good: list[str]
    bad: list[str]
    # For each line, how many of its words differ.
    apart: list[int]
    # Whether some of the text was stopped or cut short.
    partial: bool

    @property
    def first(self) -> int | None:
        return next((number for number, count in enumerate(self.apart, 1) if count), None)

    @property
    def difference(self) -> Difference:
        """Each line is a step, at which the bad side's value is the number of other words."""
        count = len(self.apart)
        zeros, marks = (0.0,) * count, tuple(map(bool, self.apart))
        steps, words = tuple(range(1, count + 1)), tuple(map(float, self.apart))
        curves = (Curve(TEXT, steps, zeros, words, zeros, marks),) * bool(count)
        return Difference(curves, self.first, TEXT if self.first else None, steps_compared=count)

    @property
    def covered(self) -> Coverage:
        return Coverage((TEXT,), len(self.apart))


def same_text(seen: Observations, alone: bool) -> Verdict:
    """`alone` says that the probe gives nothing else to compare."""
    if seen.quick and seen.target and seen.target.texts == _texts(_at_first_sight(seen)):
        return seen.target
    found = steady(seen)
    if (first := found.first) is None:
        if alone and not any(map(says_something, found.good)):
            raise Unavailable(seen.sides[0], SILENT)
        notes = (shown("text cut", lines=len(found.apart)),) * found.partial
        return Verdict("same", found.difference, notes, against="tolerance")
    good, bad = ((*side, None)[min(first - 1, len(side))] for side in (found.good, found.bad))
    where = shown("text differs", line=first, good=good, bad=bad)
    verdict = Verdict("diverged", found.difference, (where,), texts=_texts(found))
    native = seen.traces()
    if not all(trace.dtypes for trace in native):
        return replace(verdict, against="nothing")
    changed = module_change(*(trace.dtypes for trace in native))
    dtype, wider = (None, None) if changed else in_wider_dtype(replace(seen, target=verdict))
    if wider and wider.first:
        return replace(verdict, evidence=(where, shown("remains", dtype=dtype)))
    if changed := changed or rounding.operations_changed(seen):
        why = shown("retyped", change=changed)
        return replace(verdict, evidence=(where, why), dtype_change=changed)
    if wider is None:
        return replace(verdict, evidence=(where, shown("text may be rounding")))
    why = shown("text vanishes", wider.covered, dtype=dtype)
    return replace(verdict, relation="rounding", evidence=(where, why))


def in_wider_dtype(seen: Observations) -> tuple[str | None, Compared | None]:
    low = any(is_low_precision(trace.dtypes) for trace in seen.traces())
    for dtype in ("float64", "float32")[: 1 + low]:
        wider = replace(seen.but(precision=dtype), quick=True)
        if wider.failure():
            continue
        took = all(EPSILON[narrowest(one.dtypes)] <= EPSILON[dtype] for one in wider.traces())
        if took and (found := steady(wider)).apart:
            return dtype, found
    return None, None


def steady(seen: Observations) -> Compared:
    """Repeats are made only while a difference remains for them to explain.

    Both sides are repeated after both have run, so a clock that tells the two apart also tells
    one of them from its repeat.
    """
    runs, found = seen.runs(), _at_first_sight(seen)
    sides, repeats = list(map(_words, runs)), _REPEATS
    if seen.quick and seen.target and seen.target.texts:
        repeats = any(VARIES in line for side in seen.target.texts for line in side)
    for number in range(1, 1 + repeats):
        if found.first:
            need(again := seen.but(repeat=number).in_turns())
            texts = (run.text.lines for run in again.runs())
            sides = [_without_what_varies(*pair) for pair in zip(sides, texts, strict=True)]
            found = _compared(*sides, like=runs)
    return found


def _at_first_sight(seen: Observations) -> Compared:
    runs = seen.runs()
    return _compared(*map(_words, runs), like=runs)


def _texts(found: Compared) -> tuple[tuple[str, ...], ...]:
    return tuple(found.good), tuple(found.bad)


def bears_out(fresh: Run, stored: Run, repeats: Sequence[Run]) -> bool:
    """Whether a stored run's text comes again, but for what its repeats show to vary."""
    lines = _words(stored)
    for repeat in repeats:
        lines = _without_what_varies(lines, repeat.text.lines)
    return not _compared(lines, _words(fresh), like=(stored, fresh)).first


def _words(run: Run) -> list[_Line]:
    return [list(line.split()) for line in run.text.lines]


def _compared(good: list[_Line], bad: list[_Line], *, like: Sequence[Run]) -> Compared:
    """`like` are the two runs that the lines come from."""
    partial = any(run.text.cut or not (run.trace and run.trace.complete) for run in like)
    versions = list(zip(*(run.text.versions for run in like), strict=False))

    def differ(a: str, b: str) -> bool:
        return not (a == b or VARIES in (a, b) or any(a.replace(*pair) == b for pair in versions))

    def count(ours: _Line, theirs: _Line) -> int:
        length = min(line.index(None) if None in line else 10**9 for line in (ours, theirs))
        pairs = zip_longest(ours[:length], theirs[:length], fillvalue="")
        return sum(differ(a or "", b or "") for a, b in pairs)

    nothing: _Line = []
    lines = zip(good, bad, strict=False) if partial else zip_longest(good, bad, fillvalue=nothing)
    return Compared(_worded(good), _worded(bad), [count(*pair) for pair in lines], partial)


def _worded(lines: list[_Line]) -> list[str]:
    return [" ".join(word or VARIES for word in line) for line in lines]


def _without_what_varies(lines: list[_Line], repeat: Sequence[str]) -> list[_Line]:
    others = [line.split() for line in repeat]
    if len(others) == len(lines):
        return [_masked(*pair) for pair in zip(lines, others, strict=True)]
    # Lines come and go, so only those that both runs have are kept.
    shapes = (
        [re.sub(r"\S*[\d…]\S*", "", line) for line in side] for side in (_worded(lines), repeat)
    )
    blocks = difflib.SequenceMatcher(None, next(shapes), next(shapes)).get_matching_blocks()
    return [_masked(lines[a + n], others[b + n]) for a, b, size in blocks for n in range(size)]


def _masked(line: _Line, other: list[str]) -> _Line:
    kept: _Line = []
    for word, again in zip_longest(line, other):
        if word is None or word == again:
            kept.append(word)
        elif word == VARIES or re.search(r"[\d/]", word):
            kept.append(VARIES)
        else:
            kept.append(None)
        if kept[-1] is None:
            break
    return kept
