"""The text that a probe printed, without what is no result of it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from lossbisect.readers.names import is_incidental, words_of
from lossbisect.storage import digest

MAX_BYTES = 2_000_000
MAX_LINES = 5000
# Stands for a word that differs from run to run.
VARIES = "…"

_COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_LONG_WORD = re.compile(r"(?<!\S)\S{250,}")
_NOISE = re.compile(
    r"\d+%\||\d ?(?:it/s|s/it|[kMG]?B/s)\b|Warning: |^\W*(?:WARN(?:ING)?|Warning)\b\W"
    r"|^\s*warnings\.warn\(|^=+ .* =+$|^platform \w+ -- Python"
)
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d(?:T\S+)?|\b\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?\b|\b0x[0-9a-f]{6,}"
    r"|\b\d+(?:\.\d+)? ?(?:[mµun]?s|secs?|seconds?|mins?|minutes?|[kKMG]i?B)\b"
    r"|(?<!\S)\S*/(?:lossbisect[-/]|site-packages)\S*"
)
# Beside numbers that are compared: lines of such numbers, and the reprs of models and settings.
_NO_TEXT = re.compile(
    r"(?i)\d\.\d|\de[-+]?\d|\b(?:nan|inf)\b|^\s|^[\w.]+ ?[({]|^[)}\]],?$|^\w+=.*,$|^\{'"
)


@dataclass(frozen=True)
class Text:
    lines: tuple[str, ...] = ()
    # Those of the packages under test, which a script may print.
    versions: tuple[str, ...] = ()
    # Whether there was more than is kept.
    cut: bool = False


def text_of(
    stdout: bytes, chatter: Iterable[str], versions: Collection[str], beside_numbers: bool
) -> Text:
    """`chatter` is what the packages under test wrote by themselves."""
    theirs = {line.strip() for text in chatter for line in _lines(text)}
    shown = (
        line for line in _lines(stdout.decode("utf-8", "replace")) if line.strip() not in theirs
    )
    masked = (_VARYING.sub(VARIES, line) for line in shown if not _NOISE.search(line))
    lines = [line for line in masked if not (beside_numbers and _NO_TEXT.search(line))]
    cut = len(stdout) >= MAX_BYTES or len(lines) > MAX_LINES
    return Text(tuple(filter(says_something, lines[:MAX_LINES])), tuple(versions), cut)


def _lines(text: str) -> Iterable[str]:
    """As a terminal leaves them."""
    # The patterns take a time that grows with the square of a word's length.
    text = _LONG_WORD.sub(lambda word: f"{word[0][:60]}[{digest(word[0])}]", _COLOURS.sub("", text))
    return (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))


def says_something(line: str) -> bool:
    """A line such as "took … on …" is only the label of what varies."""
    words = words_of(line)
    if VARIES in line:
        return bool(words) and not (len(words) <= 4 and is_incidental(words))
    return bool(line.strip())
