"""The text and the files of two runs side by side: what differs, and what of that doesn't count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from lossbisect.comparison import lines
from lossbisect.comparison.lines import Line
from lossbisect.readers.names import is_measure, words_of
from lossbisect.result import Reason, SetAside
from lossbisect.runs.text import STDERR, STDOUT, Section, Text

_MEMORY = frozenset({"mem", "memory", "ram", "vram", "rss"})


@dataclass(frozen=True)
class Part:
    """The lines of one author in one stream or file of a run."""

    where: str
    by_package: bool
    texts: tuple[str, ...] = ()
    # The same as words, less those that are known to vary.
    masked: tuple[Line, ...] = ()
    # The shapes of the lines that come in an order of chance.
    moving: frozenset[Line] = frozenset()


@dataclass(frozen=True)
class Rules:
    """How two runs' lines are held against each other."""

    # Whether two numbers that aren't equal agree all the same.
    close: Callable[[float, float], bool]
    # Whether the runs' numbers were compared already, and agree.
    beside_numbers: bool = False
    # Whether the user asked that all printed text count.
    all_counts: bool = False
    # Whether a run was stopped, so that its last lines are missing.
    partial: bool = False


@dataclass
class Compared:
    # For each pair of lines that counts: how many of its words differ.
    apart: list[int] = field(default_factory=list)
    # Where, and the two lines, of those that differ.
    differing: list[tuple[str, str | None, str | None]] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    # Whether any of the lines has a word that is the same in every run, and no label of another.
    has_content: bool = False

    @property
    def first(self) -> int | None:
        return next((number for number, count in enumerate(self.apart, 1) if count), None)

    @property
    def doubts(self) -> list[SetAside]:
        """What was set aside, and may be a result all the same."""
        reasons = ("printed by the package", "unread file")
        return [one for one in self.set_aside if one.reason in reasons]


def parts_of(text: Text) -> list[Part]:
    parts = []
    for one in text.sections:
        for by_package, texts in ((False, one.own), (True, one.by_package)):
            words = tuple(map(lines.words, texts))
            moving = frozenset(map(lines.shape, words if text.mingled else ()))
            parts += [Part(one.name, by_package, texts, words, moving)] if texts else []
    return parts


def matched(ours: Sequence[Part], theirs: Sequence[Part]) -> Iterator[tuple[Part, Part]]:
    """By name. Files that are named for the hour or by chance are matched in order."""
    sides = [{(part.where, part.by_package): part for part in side} for side in (ours, theirs)]
    alone = [
        [part for key, part in side.items() if key not in other and not _is_stream(part.where)]
        for side, other in (sides, sides[::-1])
    ]
    renamed = list(zip(*alone, strict=True)) if len(alone[0]) == len(alone[1]) else []
    for key in sides[0] | sides[1]:
        good, bad = (side.get(key, Part(*key)) for side in sides)
        if (good.texts and bad.texts) or _is_stream(key[0]) or not renamed:
            yield good, bad
    yield from renamed


def _is_stream(name: str) -> bool:
    return name in (STDOUT, STDERR)


def without_what_varies(parts: Sequence[Part], repeat: Text) -> list[Part]:
    kept = []
    for part, again in matched(parts, parts_of(repeat)):
        masked, moved = lines.without_what_varies(part.masked, again.masked)
        kept.append(replace(part, masked=tuple(masked), moving=part.moving | moved))
    return [part for part in kept if part.texts]


def masked_like(parts: Sequence[Part], known: Sequence[Part]) -> list[Part]:
    return [
        replace(
            part,
            masked=tuple(lines.masked_like(part.masked, model.masked)),
            moving=part.moving | model.moving,
        )
        for part, model in matched(parts, known)
        if part.texts
    ]


def compare(sides: Sequence[Sequence[Part]], texts: Sequence[Text], rules: Rules) -> Compared:
    ours, theirs = (dict(text.versions) for text in texts)
    versions = {(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()}
    versions = {(before, after) for before, after in versions if before != after}

    def same_number(a: str, b: str) -> bool:
        x, y = lines.number_in(a), lines.number_in(b)
        return x is not None and y is not None and (x == y or rules.close(x, y))

    def same_but_for_versions(a: str, b: str) -> bool:
        return same_number(a, b) or any(a.replace(*pair) == b for pair in versions)

    found = Compared()
    for good, bad in matched(*sides):
        moving = good.moving | bad.moving
        if moving and good.texts != bad.texts and sorted(good.texts) == sorted(bad.texts):
            first = next(
                pair for pair in zip(good.texts, bad.texts, strict=True) if len({*pair}) > 1
            )
            found.set_aside.append(SetAside(good.where, *first, "order"))
        for i, j in lines.paired(good.masked, bad.masked, moving):
            if rules.partial and min(i, j) < 0:
                continue
            a, b = (part.masked[n] if n >= 0 else () for part, n in ((good, i), (bad, j)))
            before, after = (part.texts[n] if n >= 0 else None for part, n in ((good, i), (bad, j)))
            apart = lines.words_apart(a, b, same_but_for_versions) if before != after else 0
            reason = _excuse(good, a, b, rules) if apart else None
            if not apart and before != after and lines.words_apart(a, b, same_number):
                reason = "version"
            elif not apart and before != after and (lines.varies(a) or lines.varies(b)):
                reason = "varies"
            if reason:
                found.set_aside.append(SetAside(good.where, before, after, reason))
            elif apart:
                found.differing.append((good.where, _shown(a), _shown(b)))
            if not (apart and reason) and (apart or not good.by_package or rules.all_counts):
                found.apart.append(apart)
                found.has_content |= bool(lines.words_apart(a, (), same_number))
    found.set_aside += (*_notices(*texts), *_unread_files(*texts))
    return found


def _shown(line: Line) -> str | None:
    text = "".join(line).replace(lines.ANYTHING, lines.VARIES)
    return (text.lstrip() if lines.varies(line[:1]) else text) or None


def _excuse(part: Part, good: Line, bad: Line, rules: Rules) -> Reason | None:
    """Why two lines that differ in every run don't count, if they don't."""
    if rules.all_counts:
        return None
    alike = lines.shape(good) == lines.shape(bad)
    if part.by_package:
        if rules.beside_numbers or not (good and bad):
            return "notice"
        return None if alike and any(map(_other_decimal, good, bad)) else "printed by the package"
    words = words_of("".join(good))
    is_memory = _MEMORY.intersection(words) and not any(is_measure((word,)) for word in words)
    return "memory" if is_memory and alike and rules.beside_numbers else None


def _other_decimal(a: str, b: str) -> bool:
    """Beyond the digits that were printed, since a release may print fewer."""
    x, y = lines.number_in(a), lines.number_in(b)
    digits = min(len(word.partition(".")[2].rstrip(".%")) for word in (a, b))
    return x is not None and y is not None and digits > 0 and abs(x - y) > 10**-digits / 2


def _notices(good: Text, bad: Text) -> Iterator[SetAside]:
    sections = [{one.name: one for one in text.sections} for text in (good, bad)]
    for name in sections[0] | sections[1]:
        ours, theirs = (Counter(side.get(name, Section(name)).notices) for side in sections)
        for before, after in zip_longest(ours - theirs, theirs - ours):
            yield SetAside(name, before, after, "notice")


def _unread_files(good: Text, bad: Text) -> Iterator[SetAside]:
    files = [{file.name: file for file in text.unread} for text in (good, bad)]
    for name, file in (files[0] | files[1]).items():
        if files[0].get(name) != files[1].get(name):
            yield SetAside(name, None, None, "library's file" if file.by_library else "unread file")
        elif file.digest is None:
            yield SetAside(name, None, None, "too large")
    for name in dict.fromkeys((*good.cut, *bad.cut)):
        yield SetAside(name, None, None, "too large")
