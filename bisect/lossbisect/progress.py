"""Progress goes to the `lossbisect` logger. The command line shows it on stderr."""

import contextlib
import logging
from collections.abc import Iterator
from typing import NamedTuple

log = logging.getLogger("lossbisect")
log.addHandler(logging.NullHandler())


class Forecast(NamedTuple):
    runs_done: int
    runs_likely: int
    seconds_left: float


def passing(line: str, forecast: Forecast | None = None) -> None:
    """A line that a log keeps, and that a live display shows only until the next few replace it."""
    log.info("%s", line, extra={"passing": True, "forecast": forecast})


def duration(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:.1f} hours"


@contextlib.contextmanager
def silenced(wanted: bool) -> Iterator[None]:
    before, log.disabled = log.disabled, log.disabled or wanted
    try:
        yield
    finally:
        log.disabled = before
