"""A log or a table that someone already has, as a trace."""

import json
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.columns import MAX_METRICS, MAX_VALUES
from lossbisect.readers.printed import PrintedNumbers
from lossbisect.readers.tables import Table, find_table, read_table
from lossbisect.readers.text import as_displayed, read_text
from lossbisect.trace import Trace

MAX_LOG_BYTES = 256 << 20


def read_log(path: Path) -> Trace:
    text = as_displayed(read_text(path, MAX_LOG_BYTES))
    lines = text.split("\n")
    table = _json_table(text, path) or find_table(lines)
    # A text log may hold a small table of something else.
    if table and len(table.rows) >= _length(_printed(table.prose)):
        trace = read_table(table, str(path)).trace()
    else:
        trace = _printed(lines)
    if not trace.complete:
        raise UsageError(
            f"{path} is past the limit of {MAX_METRICS:,} metrics or {MAX_VALUES:,} values.",
            "Keep only the lines or columns to compare.",
        )
    if not trace.series:
        raise UsageError(
            f"Found no loss or other metric in {path}.",
            "A log needs lines such as 'step 3 loss: 0.5'; a table, a header such as 'step,loss'.",
        )
    return trace


def _printed(lines: Iterable[str]) -> Trace:
    numbers = PrintedNumbers()
    for line in lines:
        numbers.feed(line)
    return numbers.trace()


def _length(trace: Trace) -> int:
    return max((len(series.steps) for series in trace.series), default=0)


def _json_table(text: str, path: Path) -> Table | None:
    """trainer_state.json, a list of records, TensorBoard's triples, or a list for each metric."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        # Numbers stay text, so that their digits can be counted.
        data = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and '"log_history"' in text:
            raise UsageError(
                f"{path}, line {error.lineno}: not valid JSON ({error.msg}).",
                "Copy the whole of trainer_state.json again.",
            ) from error
        return None
    if isinstance(data, dict):
        data = data["log_history"] if "log_history" in data else _records(data)
    if not isinstance(data, list) or not data:
        return Table((), "", {}) if '"log_history"' in text else None
    records = [record for record in map(_record, data) if record]
    keys = list(dict.fromkeys(key for record in records for key in record))
    if len(keys) > MAX_METRICS or len(keys) * len(records) > 10 * MAX_VALUES:
        raise UsageError(f"{path} has too many different keys.", "Keep only those to compare.")
    rows = {
        f"entry {number}": [record.get(key, "") for key in keys]
        for number, record in enumerate(records, 1)
    }
    return Table(keys, "its keys", rows)


def _records(data: dict[str, object]) -> list[object]:
    lists = {key: value for key, value in data.items() if isinstance(value, list) and value}
    for value in lists.values():
        if isinstance(value[0], dict):
            return value
    return [dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values())]


def _record(entry: object) -> dict[str, str]:
    if isinstance(entry, list) and len(entry) in (2, 3):
        entry = {"step": entry[-2], "value": entry[-1]}
    if not isinstance(entry, dict):
        entry = {"value": entry}
    return {key: value for key, value in entry.items() if isinstance(value, str)}
