"""Telling the user how long a search will take, and telling them again when that stops holding."""

from __future__ import annotations

import math
import statistics

from lossbisect.progress import duration, log

# The estimate is given again once the runs in all, or their time, have grown by this factor.
_OUTGROWN = 1.25
# Under this, nobody is waiting for a better figure.
_SHORT_SECONDS = 90


class Estimate:
    def __init__(self) -> None:
        # How many runs are likely in all, and how many of them come after the search proper.
        self._runs = self._later = 0
        self._width = 1
        self._seconds: list[float] = []
        self._said: tuple[int, float] | None = None

    def expect(self, more: int, later: int, width: int) -> None:
        """`more` runs are likely from here, `width` at a time, and then `later` ones."""
        self._runs, self._later, self._width = len(self._seconds) + more + later, later, width
        self.tell()

    def count(self, seconds: float) -> str:
        """Take note of a finished run. Returns its place, as in "[3 of about 20] "."""
        self._seconds.append(seconds)
        done = len(self._seconds)
        if self._runs and done > self._runs - self._later:  # This stage has outlasted its share.
            self._runs = math.ceil(done * _OUTGROWN) + self._later
        return f"[{done} of about {self._runs}] " if self._runs else ""

    def tell(self) -> None:
        """After the first run, and whenever what was said has been outgrown."""
        left = self._runs - len(self._seconds)
        if left <= 0 or not self._seconds:
            return
        # The latest runs, since a search goes from short ones to whole ones.
        pace = statistics.mean(self._seconds[-5:]) / self._width
        total = sum(self._seconds) / self._width + left * pace
        if self._said:
            runs, seconds = self._said
            if self._runs < runs * _OUTGROWN and total < seconds * _OUTGROWN + _SHORT_SECONDS:
                return
        words = f"About {left} more runs are likely, which take about {duration(left * pace)}."
        if self._later:
            first = duration((left - self._later) * pace)
            words += f" The answer comes after {first}, and the rest explain it."
        log.info("%s%s", "It takes longer than estimated. " * bool(self._said), words)
        self._said = self._runs, total
