"""A slow clock, under which every duration and rate that a script prints comes out otherwise.

So a timing shows itself as one, even if it is printed so coarsely that it would repeat.
"""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import time
from datetime import datetime, timedelta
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


def _slow_down_datetime() -> None:
    """Its class is compiled, so its methods are replaced in the dictionary behind it."""
    methods, real_time, start = gc.get_referents(vars(datetime))[0], time.time, time.time()

    def slowed(original: Any) -> Any:
        def now(kind: type, *args: Any, **kwargs: Any) -> Any:
            lag = timedelta(seconds=(real_time() - start) * (1 - 1 / _TIMES_SLOWER))
            return original(kind, *args, **kwargs) - lag

        return classmethod(now)

    methods.update({name: slowed(methods[name]) for name in ("now", "utcnow")})
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))


def slow_down() -> None:
    _slow_down_datetime()
    for clock in ("time", "perf_counter", "monotonic", "process_time"):
        for name in (clock, f"{clock}_ns"):
            setattr(time, name, _Slow(getattr(time, name)))
