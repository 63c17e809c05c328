"""A log or a table that someone already has, as a trace."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.columns import PrintedSteps, too_many_values
from lossbisect.readers.printed import PrintedNumbers
from lossbisect.readers.records import json_table
from lossbisect.readers.tables import find_table, read_other_columns, read_table
from lossbisect.readers.text import as_displayed, read_text
from lossbisect.trace import Series, Trace

MAX_LOG_BYTES = 256 << 20
_LAST_NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d*)?\Z")


@dataclass(frozen=True)
class Log:
    trace: Trace
    # The numbers that are named like timings, counters or settings.
    others: tuple[Series, ...] = ()
    printed_steps: PrintedSteps = field(default_factory=dict)
    # The number with which the file ends, if not even a line end follows. It may be cut short.
    last_number: str = ""
    # The keys of lists that are too long to read.
    unread: tuple[str, ...] = ()


def read_log(path: Path) -> Log:
    text = as_displayed(read_text(path, MAX_LOG_BYTES))
    lines = text.split("\n")
    table = json_table(text, path) or find_table(lines, str(path))
    last = "".join(_LAST_NUMBER.findall(text[-80:]))
    # A text log may hold a small table of something else.
    if table and len(table.rows) >= _length(_printed(table.prose).trace()):
        columns = read_table(table, str(path))
        rest = read_other_columns(table)
        others = (*columns.counters(), *rest.counters(), *rest.trace().series)
        log = Log(columns.trace(), others, columns.printed_steps(), last, table.unread)
    else:
        numbers = _printed(lines)
        log = Log(numbers.trace(), numbers.incidental().series, numbers.printed_steps(), last)
    if not log.trace.complete:
        raise too_many_values(path)
    if not log.trace.series:
        raise UsageError(
            f"Found no loss or other metric in {path}.",
            "A log needs lines such as 'step 3 loss: 0.5'; a table, a header such as 'step,loss'.",
        )
    return log


def _printed(lines: Iterable[str]) -> PrintedNumbers:
    numbers = PrintedNumbers()
    for line in lines:
        numbers.feed(line)
    return numbers


def _length(trace: Trace) -> int:
    return max((len(series.steps) for series in trace.series), default=0)
