"""Telling the user how long a search will take, and telling them again when that stops holding."""

from __future__ import annotations

import math
import statistics
import time

from lossbisect.progress import Forecast, duration, passing

# The estimate is given again once the runs in all, or their time, have grown by this factor.
_OUTGROWN = 1.25
# Under this, nobody is waiting for a better figure.
_SHORT_SECONDS = 90


class Estimate:
    def __init__(self, max_runs: int | None, max_seconds: float | None) -> None:
        self._max_runs = math.inf if max_runs is None else max_runs
        self._deadline = time.monotonic() + (max_seconds or math.inf)
        # How many runs are likely in all, and how many of them come after the search proper.
        self._runs = self._later = 0
        self._width = 1
        self._seconds: list[float] = []
        self._said: tuple[int, float] | None = None

    def expect(self, more: int, later: int, width: int) -> None:
        """`more` runs are likely from here, `width` at a time, and then `later` ones."""
        self._runs, self._later, self._width = len(self._seconds) + more + later, later, width
        self._tell()

    def count(self, line: str, seconds: float | None) -> None:
        """Show a run's line, with its place among the runs if it was made just now."""
        if seconds is not None:
            self._seconds.append(seconds)
            done = len(self._seconds)
            if self._runs and done > self._runs - self._later:  # The stage outlasts its share.
                self._runs = math.ceil(done * _OUTGROWN) + self._later
            line = f"[{done} of about {self._runs}] {line}" if self._runs else line
        passing(f"  {line}", self._forecast())
        self._tell()

    def _forecast(self) -> Forecast | None:
        if not (self._runs and self._seconds):
            return None
        # The latest runs, since a search goes from short ones to whole ones.
        done, pace = len(self._seconds), statistics.mean(self._seconds[-5:]) / self._width
        return Forecast(done, self._runs, (self._runs - done) * pace)

    def _tell(self) -> None:
        """After the first run, and whenever what was said has been outgrown."""
        forecast, left = self._forecast(), self._runs - len(self._seconds)
        if forecast is None or left <= 0:
            return
        total = sum(self._seconds) / self._width + forecast.seconds_left
        if self._said:
            runs, seconds = self._said
            if self._runs < runs * _OUTGROWN and total < seconds * _OUTGROWN + _SHORT_SECONDS:
                return
        words = f"About {left} more runs are likely, which take about "
        words += f"{duration(forecast.seconds_left)}."
        if self._later:
            first = duration(forecast.seconds_left * (left - self._later) / left)
            words += f" The answer comes after {first}, and the rest explain it."
        if self._runs > self._max_runs or time.monotonic() + forecast.seconds_left > self._deadline:
            words += " Your budget allows less, so it may end sooner, with what is known by then."
        passing("It takes longer than estimated. " * bool(self._said) + words, forecast)
        self._said = self._runs, total
