"""Numbers as they were written, gathered into series that know their own precision."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.names import Words, is_loss, is_measure, metric_name, split_of
from lossbisect.trace import Series, Trace

MAX_METRICS = 2_000
MAX_VALUES = 5_000_000
# This many different values may all be short by chance, as 0.0, 0.5 and 1.0 are.
_FEW = 3
# For each metric and rank, the step that was printed with each value, or NO_STEP.
PrintedSteps = dict[tuple[str, int | None], Sequence[int]]
NO_STEP = -1


def too_many_values(source: Path | str) -> UsageError:
    return UsageError(
        f"{source} is past the limit of {MAX_METRICS:,} metrics or {MAX_VALUES:,} values.",
        "Keep only the lines or columns to compare.",
    )


@dataclass
class _Format:
    """The most decimals and significant digits that one print statement has shown."""

    decimals: int = -400
    digits: int = 0

    def resolution(self, value: float) -> float:
        # Printers drop trailing zeros, so the longest value shows the format. That is either a
        # number of decimals or of significant digits; the coarser reading is the safe one.
        if not math.isfinite(value):
            return 0.0
        place = -self.decimals
        if value:
            place = max(place, math.floor(math.log10(abs(value))) + 1 - self.digits)
        return 0.5 * 10.0 ** min(place, 300)


class Column:
    """One metric's values, in rising order of step."""

    def __init__(self, words: Words) -> None:
        self.words = words
        self.steps = array("q")
        self._values = array("d")
        self.printed_steps = array("q")
        self._by_form: dict[str, _Format] = defaultdict(_Format)
        self._formats: list[_Format] = []
        self._whole = True

    @property
    def is_counter(self) -> bool:
        return self._whole and not is_measure(self.words)

    def repeats(self, text: str, step: int | None) -> bool:
        """Whether this says again what the last value said."""
        if not self.steps or step not in (None, self.printed_steps[-1]):
            return False
        value, last = float(text), self._values[-1]
        same_step = step is not None and math.isfinite(value)
        return same_step or repr(value) == repr(last)

    def add(self, text: str, step: int | None, earliest: int = 1, form: str = "") -> int:
        """Keep a number that `float` reads, and return the step that it got.

        Numbers of one `form` are taken to be printed with the same digits.
        Where steps restart or repeat, counting goes on from the last. Earlier values are never
        renumbered, so a run that was stopped early still lines up with a whole one.
        """
        self.printed_steps.append(NO_STEP if step is None else step)
        if step is None:
            step = earliest
        if self.steps and step <= self.steps[-1]:
            step = self.steps[-1] + 1
        value = float(text)
        self.steps.append(step)
        self._values.append(value)
        self._formats.append(shown := self._by_form[form])
        if math.isfinite(value):
            mantissa, _, exponent = text.lower().lstrip("+-").partition("e")
            whole, point, fraction = mantissa.partition(".")
            shown.decimals = max(shown.decimals, len(fraction) - int(exponent or 0))
            shown.digits = max(shown.digits, len((whole + fraction).lstrip("0")))
            self._whole &= not (point or exponent)
        else:
            self._whole = False
        return step

    def series(self, metric: str, rank: int | None) -> Series:
        # Python prints an exact zero as `0.0`. Only the other values can show that it was rounded.
        varied = len(set(filter(math.isfinite, self._values))) > _FEW
        resolution = tuple(
            shown.resolution(value) if value or varied or shown.decimals > 1 else 0.0
            for value, shown in zip(self._values, self._formats, strict=True)
        )
        return Series(metric, tuple(self.steps), tuple(self._values), resolution, rank)


class Columns:
    """All the metrics of one log."""

    def __init__(self, name: Callable[[Words], str | None] = metric_name) -> None:
        self._name = name
        self._named: dict[tuple[str, int | None], Column] = {}
        self._spelled: dict[tuple[Words, int | None], Column] = {}
        self._room = MAX_VALUES
        # Set once a number was left out for want of room.
        self.full = False
        self.has_loss = False
        self._loss_step = 0
        self._any_step = 0
        self._main_steps: dict[int | None, int] = {}

    def __bool__(self) -> bool:
        return any(not column.is_counter for column in self._named.values())

    @property
    def last_step(self) -> int:
        return self._loss_step if self.has_loss else self._any_step

    def column(self, words: Words, rank: int | None) -> Column | None:
        return self._spelled.get((words, rank))

    def add(
        self, words: Words, text: str, step: int | None, rank: int | None = None, form: str = ""
    ) -> None:
        column = self._spelled.get((words, rank)) or self._open(words, rank)
        if column is None:
            return
        if not self._room:
            self.full = True
            return
        self._room -= 1
        # A closing accuracy belongs to the step that the loss has reached, not to step 1.
        is_main = column is self._named.get(("loss", rank))
        reached = self._main_steps.get(rank) or max(self._main_steps.values(), default=1)
        step = column.add(text, step, 1 if is_main else max(reached, 1), form)
        if is_main:
            self._main_steps[rank] = step
        if is_loss(words):
            self.has_loss = True
            self._loss_step = max(self._loss_step, step)
        elif not column.is_counter:
            self._any_step = max(self._any_step, step)

    def _open(self, words: Words, rank: int | None) -> Column | None:
        name = self._name(words)
        if name is None:
            return None
        if len(self._spelled) >= MAX_METRICS:
            self.full = True
            return None
        # Beside `loss`, `train_loss` is another quantity: Trainer's closing mean.
        owner = self._named.get((name, rank))
        if owner and _says_train(owner.words) != _says_train(words):
            name = f"train_{name}" if _says_train(words) else f"other_{name}"
        column = self._spelled[words, rank] = self._named.setdefault((name, rank), Column(words))
        return column

    def trace(self) -> Trace:
        return Trace(self._series(counters=False), source="printed", complete=not self.full)

    def printed_steps(self) -> PrintedSteps:
        return {key: column.printed_steps for key, column in self._named.items()}

    def counters(self) -> tuple[Series, ...]:
        """The series of whole numbers that `trace` leaves out."""
        return self._series(counters=True)

    def _series(self, counters: bool) -> tuple[Series, ...]:
        return tuple(
            column.series(name, rank)
            for (name, rank), column in self._named.items()
            if column.steps and column.is_counter == counters
        )


def _says_train(words: Words) -> bool:
    return "train" in map(split_of, words)
