"""JSON as a table: trainer_state.json, records, TensorBoard's triples, or a list per metric."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers import names
from lossbisect.readers.cells import is_number
from lossbisect.readers.columns import MAX_METRICS, MAX_VALUES
from lossbisect.readers.tables import Table

_FENCED = re.compile(r"^```\w*\s*^(.*?)^```", re.MULTILINE | re.DOTALL)
# A list in a record makes a column for each item, up to this many.
_LONGEST_LIST = 100
# The empty cell that stands for a longer one.
_TOO_LONG = "..."


def json_table(text: str, path: Path) -> Table | None:
    block = _FENCED.search(text) if "```" in text else None
    if block and ('"log_history"' in block[1] or block[0] == text.strip()):
        text = "\n" * text.count("\n", 0, block.start(1)) + block[1]
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        # Numbers stay text, so that their digits can be counted.
        data = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
        if isinstance(data, dict):
            data = data["log_history"] if "log_history" in data else _entries(data)
        records = [r for r in map(_record, data if isinstance(data, list) else ()) if r]
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and '"log_history"' in text:
            raise UsageError(
                f"{path}, line {error.lineno}: not valid JSON ({error.msg}).",
                "Copy the whole of trainer_state.json again.",
            ) from error
        return None
    if not records:
        return Table((), "", {}) if '"log_history"' in text else None
    keys = list(dict.fromkeys(key for record in records for key in record))
    if len(keys) > MAX_METRICS or len(keys) * len(records) > 10 * MAX_VALUES:
        raise UsageError(f"{path} has too many different keys.", "Keep only those to compare.")
    rows = {
        f"entry {number}": [record.get(key, "") for key in keys]
        for number, record in enumerate(records, 1)
    }
    unread = {key: None for record in records for key in record if record[key] == _TOO_LONG}
    return Table(keys, "its keys", rows, unread=tuple(unread))


def _entries(data: dict[str, object]) -> list[dict[str, object]]:
    """The records in the lists of one object. Its other metrics join the last record."""
    lists = {key: value for key, value in data.items() if isinstance(value, list) and value}
    tables = {key: value for key, value in lists.items() if isinstance(value[0], dict)}
    entries: list[dict[str, object]] = [
        # Where there are several, as "train" and "eval", each lends its name to its metrics.
        {f"{key} {k}" if len(tables) > 1 and _is_metric(k) else k: v for k, v in record.items()}
        for key, table in tables.items()
        for record in map(_record, table)
    ] or [dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values())]
    rest = _cells({key: value for key, value in data.items() if key not in (tables or lists)}, "")
    for key, value in rest if entries else ():
        if _is_metric(key) and (value == _TOO_LONG or is_number(value)):
            entries[-1][f"final {key}" if key in entries[-1] else key] = value
    return entries


def _is_metric(key: str) -> bool:
    words = names.words_of(key)
    return bool(names.metric_name(words)) and not names.step_rank(words)


def _record(entry: object) -> dict[str, str]:
    if isinstance(entry, list) and len(entry) in (2, 3):
        entry = {"step": entry[-2], "value": entry[-1]}
    return dict(_cells(entry if isinstance(entry, dict) else {"value": entry}, ""))


def _cells(value: object, path: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each value under its path of keys."""
    if isinstance(value, str):
        # Deeper down, a text is a setting, as in {"config": {"loss": "mse"}}.
        if depth <= 1 or is_number(value):
            yield path, value
    elif isinstance(value, list) and len(value) > _LONGEST_LIST:
        yield path, _TOO_LONG
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _cells(item, f"{path} {key}".strip(), depth + 1)
