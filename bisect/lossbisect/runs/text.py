"""All the text that a run gave, sorted by who is behind each line. No line is dropped."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lossbisect.storage import digest
from lossbisect_probes.recorder.authors import KNOWN_BY, NOTICE, PACKAGE, USER

STDOUT, STDERR = "stdout", "stderr"
# Of each stream or file, this many lines are kept from the start, and as many from the end.
KEPT_LINES = 5000
_KEPT_CHARACTERS = 4_000_000
_CONTROLS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_NUMBERED = re.compile(r"\[rank\d+\]: ?|\[default\d+\]:")


@dataclass(frozen=True)
class Section:
    """One stream, or one file that the user's code wrote."""

    name: str
    own: tuple[str, ...] = ()
    # What the package under test printed itself, which may be a result or a mere remark.
    by_package: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class UnreadFile:
    """A file that is known by its digest alone, or if it is large not even by that."""

    name: str
    digest: str | None
    by_library: bool


@dataclass(frozen=True)
class Text:
    sections: tuple[Section, ...] = ()
    unread: tuple[UnreadFile, ...] = ()
    # Each installed package and its version, which a script may print.
    versions: tuple[tuple[str, str], ...] = ()
    # The streams that went past the limit.
    cut: tuple[str, ...] = ()
    # Whether several processes printed, so that the order of lines is left to chance.
    mingled: bool = False

    @property
    def lines(self) -> tuple[str, ...]:
        """Those that may be results."""
        return tuple(line for one in self.sections for line in (*one.own, *one.by_package))


@dataclass
class Authors:
    """Who is behind each line, as the recorder saw it."""

    of_line: dict[str, str] = field(default_factory=dict)
    # The lengths of the progress bars, after which another line may start with no line break.
    bar_lengths: set[int] = field(default_factory=set)
    # The processes in which the user's code printed.
    processes: set[int] = field(default_factory=set)

    def add(self, lines: Sequence[str], author: str, redrawn: bool, process: int) -> None:
        for line in lines:
            self.of_line.setdefault(line, author)
        self.bar_lengths.update(map(len, lines if redrawn else ()))
        self.processes.update([process] * (author != NOTICE))


def section_of(name: str, text: str, authors: Authors, places: Mapping[str, str]) -> Section:
    """`places` are the run's own folders, each with the name that it has in every run."""
    lines: dict[str, list[str]] = {USER: [], PACKAGE: [], NOTICE: []}
    # On stderr, compiled code and other programs leave their notices.
    unknown = NOTICE if name == STDERR else USER
    for raw in text.split("\n"):
        shown = _after_the_bar(raw.rstrip(), authors)
        author = authors.of_line.get(shown.strip()[:KNOWN_BY])
        author = author or authors.of_line.get(_NUMBERED.sub("", shown).strip()[:KNOWN_BY], unknown)
        if line := _CONTROLS.sub("", shown).rstrip():
            for folder, common_name in places.items():
                line = line.replace(folder, common_name)
            lines[author].append(line)
    return Section(name, *(_within_limits(lines[author]) for author in (USER, PACKAGE, NOTICE)))


def _after_the_bar(line: str, authors: Authors) -> str:
    """What a terminal would still show of the line, less a progress bar that it starts with."""
    if "\r" not in line:
        return line
    last = line.rpartition("\r")[2].strip()
    starts = (last[:length] for length in sorted(authors.bar_lengths, reverse=True))
    bar = next((start for start in starts if authors.of_line.get(start) == NOTICE), "")
    return last.removeprefix(bar).strip() or last


def _within_limits(lines: Sequence[str]) -> tuple[str, ...]:
    """What is too much to keep is still compared, by its digest."""
    if len(lines) > 2 * KEPT_LINES:
        middle = lines[KEPT_LINES:-KEPT_LINES]
        folded = f"[{len(middle)} more lines, with the digest {digest(middle)}]"
        lines = [*lines[:KEPT_LINES], folded, *lines[-KEPT_LINES:]]
    if sum(map(len, lines)) > _KEPT_CHARACTERS:
        longest = _KEPT_CHARACTERS // (2 * KEPT_LINES)
        lines = [
            f"{line[:longest]} [and more, with the digest {digest(line)}]"
            if line[longest:]
            else line
            for line in lines
        ]
    return tuple(lines)
