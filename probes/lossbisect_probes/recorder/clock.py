"""A slow clock, under which every duration and rate that a script prints comes out otherwise.

So a timing shows itself as one, even if it is printed so coarsely that it would repeat.
"""

from __future__ import annotations

import os
import sys
import time
from typing import Any

_TIMES_SLOWER = 5
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class _Slow:
    """Not a function, which would become a method where a class holds on to it."""

    def __init__(self, clock: Any) -> None:
        self._clock, self._start = clock, clock()

    def __call__(self) -> Any:
        now, caller = self._clock(), sys._getframe().f_back
        file = caller.f_code.co_filename if caller else _STANDARD_LIBRARY
        if file.startswith(_STANDARD_LIBRARY) and "-packages" not in file:  # It waits by the clock.
            return now
        return self._start + type(now)((now - self._start) / _TIMES_SLOWER)


def slow_down() -> None:
    for clock in ("time", "perf_counter", "monotonic", "process_time"):
        for name in (clock, f"{clock}_ns"):
            setattr(time, name, _Slow(getattr(time, name)))
