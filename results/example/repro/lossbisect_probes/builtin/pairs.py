"""Preference pairs, from JSON lines or from a table as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lossbisect_probes.builtin.exits import BadInput

SHIPPED_PAIRS = Path(__file__).with_name("pairs.jsonl")
_COLUMNS = ("prompt", "chosen", "rejected")
# Between JSON values: white space, and whole lines of comment or Markdown fence.
_GAP = r"(?:[\s\ufeff]|(?:#|//|```)[^\n]*(?:\n|\Z))*"
_JSON_START = re.compile(_GAP + r'(?:\{|\[\s*[{\[\]"])')
# Where a record was found, and its values by lower-case name.
_Records = Iterator[tuple[str, dict[str, object]]]


@dataclass(frozen=True)
class Pair:
    chosen: str
    rejected: str


def read_pairs(path: Path) -> list[Pair]:
    try:
        text = _decode(path.expanduser().read_bytes())
        is_json = _JSON_START.match(text)
        pairs = [_pair(*record) for record in (_json if is_json else _table)(text)]
    except OSError as error:
        raise BadInput(f"can't read --data {path}: {error.strerror}.") from error
    except (ValueError, csv.Error, RecursionError) as error:
        raise BadInput(f"--data {path}: {error}.") from error
    if not pairs:
        raise BadInput(f"--data {path} holds no pairs.")
    return pairs


def _decode(raw: bytes) -> str:
    try:
        # Despite its home, this knows any text that starts with a byte-order mark or with ASCII.
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text; save it as UTF-8 JSONL or as CSV UTF-8") from None
    if "\0" in text:
        raise ValueError("not a text file; save it as JSONL or CSV")
    return re.sub(r"\r+\n?", "\n", text).rstrip("\x1a")


def _json(text: str) -> _Records:
    decoder, gap = json.JSONDecoder(), re.compile(_GAP)
    position, line, counted = 0, 1, 0
    while (skipped := gap.match(text, position)) and skipped.end() < len(text):
        line += text.count("\n", counted, skipped.end())
        counted = skipped.end()
        try:
            value, position = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno} is not valid JSON ({error.msg})") from error
        for number, record in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"item {number}" if isinstance(value, list) else f"line {line}"
            if not isinstance(record, dict):
                raise ValueError(f"{place} is not an object with 'chosen' and 'rejected'")
            yield place, {key.strip().lower(): item for key, item in record.items()}


def _table(text: str) -> _Records:
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(text).readlines()
    start, delimiter, header = _find_header(lines)
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            place = f"line {start + rows.line_num}"
            if "".join(row).strip() in ("", "```") or _names(row) == header:
                continue
            if "".join(row[len(header) :]).strip():
                raise ValueError(
                    f"{place} has more cells than the header; quote text that holds {delimiter!r}"
                )
            yield place, dict(zip(header, row))
    except csv.Error as error:
        raise ValueError(f"line {start + rows.line_num} is badly quoted ({error})") from error


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:100], 1):
        for delimiter in ",;\t|":
            header = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
            if {"chosen", "rejected"} <= set(header):
                if any(header.count(name) > 1 for name in _COLUMNS):
                    raise ValueError(f"line {number} names a column twice")
                return number, delimiter, header
    raise ValueError("found neither JSON lines nor a header with 'chosen' and 'rejected' columns")


def _names(row: list[str]) -> list[str]:
    names = [cell.lstrip("\ufeff").strip().lower() for cell in row]
    while names and not names[-1]:
        names.pop()
    return names


def _pair(place: str, record: dict[str, object]) -> Pair:
    prompt, chosen, rejected = (_text(place, name, record.get(name)) for name in _COLUMNS)
    if not chosen or not rejected:
        raise ValueError(f"{place} has no '{'rejected' if chosen else 'chosen'}' text")
    return Pair(f"{prompt} {chosen}".strip(), f"{prompt} {rejected}".strip())


def _text(place: str, name: str, value: object) -> str:
    if isinstance(value, list):  # A conversation, as preference data sets often hold.
        turns = [turn.get("content") if isinstance(turn, dict) else turn for turn in value]
        return "\n".join(_text(place, name, turn) for turn in turns).strip()
    if isinstance(value, (dict, bool)) or re.search("[\ud800-\udfff]", str(value)):
        raise ValueError(f"'{name}' on {place} is not text")
    return "" if value is None else str(value).strip()
