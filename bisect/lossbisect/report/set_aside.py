"""The lines and files that differ between two runs, in words: those that count, and the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lossbisect.quoting import clip, listed, quoted
from lossbisect.result import SetAside
from lossbisect.runs.text import STDERR, STDOUT

_MOST_QUOTED = 8
_MOST_RECORDED = 500
_LINES = {
    "varies": "lines that vary from run to run",
    "order": "the order of lines that come in any order",
    "version": "lines that name a package's version",
    "notice": "warnings, libraries' notices, progress bars and descriptions of objects",
    "memory": "lines on the use of memory, which --symptom memory compares",
    "printed by the package": "lines that the package printed, which --metric text compares",
}
_FILES = {
    "library's file": "files that differ and that libraries wrote",
    "unread file": "files that differ and are of a kind that isn't read",
    "too large": "output that is too large to read whole",
}


def _sides(good: str | None, bad: str | None) -> Iterator[str]:
    """Long lines are quoted from just before they part."""
    pairs = enumerate(zip(good or "", bad or "", strict=False))
    parting = next((at for at, (a, b) in pairs if a != b), min(len(good or ""), len(bad or "")))
    start = max(parting - 60, 0)
    for text in (good, bad):
        yield "nothing" if text is None else quoted("..." * bool(start) + clip(text[start:], 160))


def _place(where: str) -> str:
    return "A printed line" if where in (STDOUT, STDERR) else f"A line of {quoted(where)}"


def pair(where: str, good: str | None, bad: str | None) -> str:
    before, after = _sides(good, bad)
    return f"{_place(where)} was {before}, and is now {after}."


def was_and_now(lines: Sequence[tuple[str, str | None, str | None]]) -> str:
    """The first few of the lines that differ, each above what it has become."""
    count = f"{len(lines):,} lines of output change:" if len(lines) > 1 else ""
    shown = ["  was {},\n  now {}.".format(*_sides(good, bad)) for _, good, bad in lines[:3]]
    return "\n".join([count or f"{_place(lines[0][0])} changes:", *shown])


def differing(lines: Sequence[tuple[str, str | None, str | None]]) -> str:
    rest = len(lines) - _MOST_QUOTED
    more = f" {rest:,} more differ, as the runs' logs and files show." if rest > 0 else ""
    return " ".join(pair(*line) for line in lines[:_MOST_QUOTED]) + more


def may_be_a_result(of: Sequence[SetAside]) -> str:
    first = of[0]
    if first.reason == "unread file":
        return (
            f"No number was compared, and {quoted(first.where)} differs, which is of a kind that "
            "isn't read. Have the script print its results, or save them as CSV, JSON or .npy."
        )
    return (
        f"No number was compared, and the package itself prints other text. "
        f"{pair(first.where, first.good, first.bad)} If that is the result, add --metric text."
    )


def for_the_record(set_aside: Sequence[SetAside]) -> tuple[SetAside, ...]:
    """The first few hundred of each reason, with long lines cut."""
    kept = (
        replace(one, good=one.good and clip(one.good, 1000), bad=one.bad and clip(one.bad, 1000))
        for reason in _LINES | _FILES
        for one in [one for one in set_aside if one.reason == reason][:_MOST_RECORDED]
    )
    return tuple(kept)


def left_out(set_aside: Sequence[SetAside]) -> Iterator[str]:
    """A sentence on all of it, and then the lines that a reader should judge for themselves."""
    kinds = []
    for reason, words in (_LINES | _FILES).items():
        if found := [one for one in set_aside if one.reason == reason]:
            names = listed([quoted(one.where) for one in found], 4)
            kinds.append(f"{words} ({names if reason in _FILES else len(found)})")
    if kinds:
        yield f"Left out of the comparison: {'; '.join(kinds)}. See `set_aside` in result.json."
    doubtful = [one for one in set_aside if one.reason in ("memory", "printed by the package")]
    for one in doubtful[:3]:
        yield f"Not counted: {pair(one.where, one.good, one.bad)}"
