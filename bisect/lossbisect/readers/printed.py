"""The metrics in what a program prints, read line by line."""

import functools
import math
import re
from dataclasses import dataclass, replace

from lossbisect.readers import names
from lossbisect.readers.columns import Columns, PrintedSteps
from lossbisect.readers.names import Words
from lossbisect.readers.text import as_displayed
from lossbisect.trace import Series, Trace

# Every repeat in these patterns is bounded or anchored, so that time stays linear.
_MAYBE_NUMBER = re.compile(r"[0-9]|[nN][aA][nN]|[iI][nN][fF](?![oOeE])")
_BAR = re.compile(
    r"(?:\d{1,3}%\|[^|]{0,1200}\|[^\[]{0,60}|\d[A-Za-z]{1,12} )"
    r"\[\d[\d:]{3,10}[<,](?P<postfix>[^\]]{0,1000})\]"
)
_COMMAND = re.compile(r"\s{0,8}\$ ")
_NOTICE = re.compile(
    r"\b\w{0,40}(?:[Ww]arning\b|\wError:)|\bWARN\w{0,3}|\[W(?=[ \d\]])|[Dd]eprecat|\bERROR\b.?:"
)
_PUNCTUATION = re.compile(r"\W{0,20}$")
_JOINED_STEP = re.compile(r"\b(step|iter|epoch|rank)[_-]?(?=\d)", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?<![\w.@])(?<![a-z]-)"
    r"(?P<number>[-+]?(?:(?:\d{1,3}(?:,\d{3}){1,5}\.\d{1,60}|\d{1,3}(?:,\d{3}){2,5}"
    r"|\d{1,60},\d{1,60}(?![.,]\d)|\d{1,60}(?:\.\d{0,60})?|\.\d{1,60})(?:e[-+]?\d{1,3})?"
    r"|(?:nan|inf(?:inity)?)\b))"
    r"(?P<unit>[.:/-]\d[\d.:/]{0,40}|\w{1,40}"
    r"| ?(?:[mnµu]?s|secs?|seconds?|mins?|minutes?|h|hours?|[kmgt]i?b|bytes"
    r"|[a-z]{1,10}/(?:s|sec|it))\b(?!(?:/[a-z]{1,10})?(?: ?[:=]| {1,9}\d)))?",
    re.IGNORECASE | re.ASCII,
)
_WRAPPER = re.compile(r"(?:\b(?:tensor|array|(?:np\.|numpy\.)?float\d\d)\(|[\s'\"*`\[(#])+$", re.I)
_LINK = re.compile(r"(?:[:=]>?|->|\bis|\bwas)$")
_BREAK = re.compile(r"[,;|:=\t{}\[\]>]|\s-+\s|\.\s|\((?![^()]*\))|^[^(]*\)")
_SPLIT_WORD = re.compile(r"(?<![\w/.-])[a-z]+(?![\w/.-])")
_FILLERS = frozenset({"the", "at", "for", "after", "on", "in", "info", "current"})
_LONGEST_LABEL = 100
_LOSS = ("loss",)


@dataclass(frozen=True)
class _Label:
    """What the text before a number says about it."""

    words: Words
    # A colon or an equals sign ties the name to the number.
    linked: bool
    step_rank: int
    is_name: bool
    is_metric: bool
    # From a heading such as `Validation:` or `Timings:`, which holds for the rest of the line.
    split: str | None
    incidental: bool
    # Nothing but a wrapper such as `tensor(` stands before the number.
    empty: bool
    # The marks between the name and the number, which tell one print statement from another.
    form: str


@dataclass(frozen=True)
class _Reading:
    words: Words
    text: str
    step: int | None
    form: str = ""


@dataclass(frozen=True)
class _Line:
    # A lone number has no words.
    readings: list[_Reading]
    # The named numbers that look like no result: timings, counters and settings.
    others: list[_Reading]
    step: int | None
    rank: int | None


class PrintedNumbers:
    """Feed it lines; it keeps the metrics and never raises."""

    def __init__(self) -> None:
        self._named = Columns()
        self._in_bars = Columns()
        self._bare = Columns()
        self._others = Columns(name="_".join)
        self._last_bar: list[tuple[Words, str]] = []
        # From a line that holds a step and no metric, for the lines below it.
        self._announced: int | None = None

    @property
    def last_step(self) -> int:
        """The highest step of any loss so far, else of any metric."""
        return self._best().last_step

    def trace(self) -> Trace:
        """The numbers that look like results."""
        best = self._best()
        trace = best.trace()
        if best is not self._in_bars:
            return trace
        # The loss is in a progress bar, and a closing accuracy may be printed under it.
        named = [s for s in self._named.trace().series if s.metric not in trace.metrics]
        return replace(trace, series=(*trace.series, *named))

    def printed_steps(self) -> PrintedSteps:
        return self._best().printed_steps()

    def incidental(self) -> Trace:
        """Every other named number. Its metrics' names are none of those in `trace`."""
        taken, others = self.trace().metrics, self._others.trace()
        found: dict[tuple[str, int | None], Series] = {}
        for series in (*self._named.counters(), *self._others.counters(), *others.series):
            name = series.metric
            while name in taken or (name, series.rank) in found:
                name = f"other_{name}"
            found[name, series.rank] = replace(series, metric=name)
        return replace(others, series=tuple(found.values()))

    def feed(self, line: str) -> None:
        if not _MAYBE_NUMBER.search(line):
            return
        for part in as_displayed(line).splitlines():
            start = 0
            for bar in _BAR.finditer(part) if "[" in part else ():
                self._read_bar(f"{part[start : bar.start()]} | {bar['postfix']}")
                start = bar.end()
            self._read(part[start:])

    def _best(self) -> Columns:
        if self._named.has_loss:
            return self._named
        if self._in_bars.has_loss:
            return self._in_bars
        return self._named or self._bare or self._in_bars

    def _read_bar(self, text: str) -> None:
        # How often a bar is redrawn, and the count that it shows, depend on the clock.
        shown = [(found.words, found.text) for found in _scan(text).readings if found.words]
        if shown and shown != self._last_bar:
            self._last_bar = shown
            for words, number in shown:
                self._in_bars.add(words, number, None)

    def _read(self, line: str) -> None:
        if _COMMAND.match(line):
            return
        line, is_notice = _NOTICE.subn("|", line)
        scanned = self._scan_notice(line) if is_notice else _scan(line)
        readings, step, rank = scanned.readings, scanned.step, scanned.rank
        if step is not None and not is_notice:
            self._announced = None if readings else step
        elif step is None and readings:
            step = self._announced
        for found in readings:
            columns = self._named if found.words else self._bare
            own = step if found.step is None else found.step
            columns.add(found.words or _LOSS, found.text, own, rank, found.form)
        reached = self.last_step if step is None and scanned.others else 0
        for found in scanned.others:
            self._others.add(found.words, found.text, reached or step, rank)

    def _scan_notice(self, line: str) -> _Line:
        """Libraries' notices are full of numbers, but a script may log its results as warnings."""
        scanned = _scan(line)
        readings: list[_Reading] = []
        others = list(scanned.others)
        for found in (found for found in scanned.readings if found.words):
            column = self._named.column(found.words, scanned.rank)
            if column and column.repeats(found.text, scanned.step):
                continue
            is_result = column or scanned.step is not None or names.is_loss(found.words[-1:])
            (readings if is_result or not math.isfinite(float(found.text)) else others).append(
                found
            )
        return replace(scanned, readings=readings, others=others)


def _scan(line: str) -> _Line:
    line = _JOINED_STEP.sub(r"\1 ", line)
    readings: list[_Reading] = []
    others: list[_Reading] = []
    step = rank = split = waiting = listed = None
    surest = start = 0
    incidental = stepped = False
    for match in _NUMBER.finditer(line):
        before = line[max(start, match.start() - _LONGEST_LABEL) : match.start()]
        first, start = start == 0, match.end()
        label, text, unit = _label(before), match["number"], match["unit"]
        split = label.split or split
        incidental |= label.incidental
        words, follows_step, stepped = label.words, stepped, False
        # Lightning's `loss_step=0.5` is a loss; `loss at step 3` is not.
        if label.step_rank and not (names.is_loss(words) and _count(text) is None):
            count = _count(text) if not unit or unit[0] == "/" else None
            if count is not None and label.step_rank >= surest:
                if label.step_rank > surest:
                    readings = [replace(found, step=None) for found in readings]
                step, surest = count, label.step_rank
            # `loss at step 3: 0.5` names its metric before the step.
            waiting = words[:-1] if names.is_measure(words[:-1]) else None
            stepped = count is not None
            continue
        if unit:
            # Digits after the number make it a version, a date or a hash.
            if label.linked and label.is_name and not any(map(str.isdigit, unit)):
                others.append(_Reading(words + names.words_of(unit), _with_point(text), step))
            continue
        if words[-1:] == ("rank",):
            rank = _count(text)
            continue
        text = _with_point(text)
        whole = text.lstrip("+-").isdigit()
        if listed and before.strip() == ",":
            words = listed
        elif not words and follows_step and waiting and label.linked:
            words = waiting
        elif not words:
            if ((first and label.empty) or (follows_step and label.linked)) and _ends(line, start):
                readings.append(_Reading((), text, step))
            listed = None
            continue
        elif not _is_named(label, incidental, loose=step is not None or not whole):
            if label.linked and label.is_name:
                others.append(_Reading(words, text, step))
            listed = None
            continue
        else:
            listed = words if before.rstrip().endswith("[") else None
        if split and split != "train" and not any(map(names.split_of, words)):
            words = (split, *words)
        # The items of a list are printed alike.
        form = readings[-1].form if readings and not label.words else label.form
        readings.append(_Reading(words, text, step, form))
    return _Line(readings, others, step, rank)


def _is_named(label: _Label, incidental: bool, loose: bool) -> bool:
    if not label.is_metric or (incidental and not names.is_loss(label.words)):
        return False
    return label.linked or (loose and names.is_measure(label.words[-1:]))


def _ends(line: str, start: int) -> bool:
    rest = line[start : start + _LONGEST_LABEL].strip()
    return not rest.strip("])") or rest.lstrip("]").startswith((", grad_fn", ", dtype", ", device"))


@functools.lru_cache(maxsize=4096)
def _label(before: str) -> _Label:
    text = _WRAPPER.sub("", before)
    link = _LINK.search(text)
    if link:
        text = text[: link.start()]
    name = _BREAK.split(text)[-1]
    heading = text[: len(text) - len(name)].lower()
    spelled = names.words_of(name)
    words = tuple(word for word in spelled if word not in _FILLERS)
    is_option = name.rstrip().rpartition(" ")[2].startswith("--")
    is_name = not is_option and 0 < len(words) <= 6
    is_metric = is_name and not names.is_incidental(spelled) and bool(names.metric_name(words))
    step_rank = 0 if is_option else names.step_rank(words)
    about = _SPLIT_WORD.findall(heading) + list(words if step_rank or "epoch" in words else ())
    splits = [split for split in map(names.split_of, about) if split]
    title = _BREAK.split(heading.rstrip(" :{'\""))[-1]
    return _Label(
        words,
        linked=link is not None,
        step_rank=step_rank,
        is_name=is_name,
        is_metric=is_metric,
        split=splits[-1] if splits else None,
        incidental=names.is_incidental(names.words_of(title)),
        empty=not text and not link,
        form="".join(_PUNCTUATION.findall("".join(before.split()))).rstrip("["),
    )


def _count(text: str) -> int | None:
    head, _, tail = text.partition(",")
    digits = text.replace(",", "") if len(tail) % 4 == 3 else head
    digits = digits.removesuffix(".0").removesuffix(".")
    return int(digits) if digits.isdigit() and len(digits) < 16 else None


def _with_point(text: str) -> str:
    if text.count(",") == 1 and "." not in text:
        return text.replace(",", ".")
    return text.replace(",", "")
