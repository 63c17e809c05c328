"""Numbers as they were written, gathered into series that know their own precision."""

import math
from array import array
from collections.abc import Callable

from lossbisect.readers.names import Words, is_loss, is_measure, metric_name, split_of
from lossbisect.trace import Series, Trace

MAX_METRICS = 2_000
MAX_VALUES = 5_000_000
# This many different values may all be short by chance, as 0.0, 0.5 and 1.0 are.
_FEW = 3


class Column:
    """One metric's values, in rising order of step."""

    def __init__(self, words: Words) -> None:
        self.words = words
        self.steps = array("q")
        self._values = array("d")
        self._decimals = -400
        self._digits = 0
        self._whole = True

    @property
    def is_counter(self) -> bool:
        return self._whole and not is_measure(self.words)

    def add(self, text: str, step: int | None, earliest: int = 1) -> int:
        """Keep a number that `float` reads, and return the step that it got.

        Where steps restart or repeat, counting goes on from the last. Earlier values are never
        renumbered, so a run that was stopped early still lines up with a whole one.
        """
        if step is None:
            step = earliest
        if self.steps and step <= self.steps[-1]:
            step = self.steps[-1] + 1
        value = float(text)
        self.steps.append(step)
        self._values.append(value)
        if math.isfinite(value):
            mantissa, _, exponent = text.lower().lstrip("+-").partition("e")
            whole, point, fraction = mantissa.partition(".")
            self._decimals = max(self._decimals, len(fraction) - int(exponent or 0))
            self._digits = max(self._digits, len((whole + fraction).lstrip("0")))
            self._whole &= not (point or exponent)
        else:
            self._whole = False
        return step

    def series(self, metric: str, rank: int | None) -> Series:
        # Python prints an exact zero as `0.0`. Only the other values can show that it was rounded.
        rounded = self._decimals > 1 or len(set(filter(math.isfinite, self._values))) > _FEW
        resolution = tuple(self._resolution(v) if v or rounded else 0.0 for v in self._values)
        return Series(metric, tuple(self.steps), tuple(self._values), resolution, rank)

    def _resolution(self, value: float) -> float:
        # Printers drop trailing zeros, so the longest value shows the format. That is either a
        # number of decimals or of significant digits; the coarser reading is the safe one.
        if not math.isfinite(value):
            return 0.0
        place = -self._decimals
        if value:
            place = max(place, math.floor(math.log10(abs(value))) + 1 - self._digits)
        return 0.5 * 10.0 ** min(place, 300)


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
        self._main_step = 0

    def __bool__(self) -> bool:
        return any(not column.is_counter for column in self._named.values())

    @property
    def last_step(self) -> int:
        return self._loss_step if self.has_loss else self._any_step

    def add(self, words: Words, text: str, step: int | None, rank: int | None = None) -> None:
        column = self._spelled.get((words, rank)) or self._open(words, rank)
        if column is None:
            return
        if not self._room:
            self.full = True
            return
        self._room -= 1
        # A closing accuracy belongs to the step that the loss has reached, not to step 1.
        is_main = column is self._named.get(("loss", rank))
        step = column.add(text, step, 1 if is_main else max(self._main_step, 1))
        if is_main:
            self._main_step = step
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
