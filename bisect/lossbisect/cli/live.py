"""Progress on a terminal: the latest runs and the time remaining, redrawn in place."""

import contextlib
import logging
import sys
import time
from collections import deque
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lossbisect.progress import Forecast, duration, log

_LATEST = 4


class Display(logging.Handler):
    """Passing lines go into the display. All others are printed above it, and stay."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._latest: deque[str] = deque(maxlen=_LATEST)
        self._forecast: Forecast | None = None
        self._began = self._forecast_at = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        if not getattr(record, "passing", False):
            self._console.print(Text(line), soft_wrap=True)
            return
        self._latest.append(" ".join(line.split()))
        if forecast := getattr(record, "forecast", None):
            self._forecast, self._forecast_at = forecast, time.monotonic()

    def __rich__(self) -> RenderableType:
        now = time.monotonic()
        minutes, seconds = divmod(int(now - self._began), 60)
        words, bar = f"{minutes}:{seconds:02} so far", ProgressBar(total=None, width=24)
        if forecast := self._forecast:
            left = duration(forecast.seconds_left - (now - self._forecast_at))
            words += f", about {left} left"
            bar = ProgressBar(forecast.runs_likely, forecast.runs_done, width=24)
        status = Table.grid(padding=(0, 1))
        status.add_row(" ", bar, words)
        lines = list(self._latest)  # Another thread may add to it.
        return Group(
            *(Text(f"  {x}", "dim", no_wrap=True, overflow="ellipsis") for x in lines), status
        )


@contextlib.contextmanager
def live_progress() -> Iterator[None]:
    """In place of the plain lines, if someone is watching."""
    console = Console(stderr=True, highlight=False)
    plain = next((one for one in log.handlers if type(one) is logging.StreamHandler), None)
    if not (plain and sys.stderr.isatty() and console.is_interactive):
        yield
        return
    display = Display(console)
    display.setFormatter(plain.formatter)
    log.removeHandler(plain)
    log.addHandler(display)
    try:
        with Live(
            display, console=console, transient=True, refresh_per_second=2, redirect_stdout=False
        ):
            yield
    finally:
        log.removeHandler(display)
        log.addHandler(plain)
