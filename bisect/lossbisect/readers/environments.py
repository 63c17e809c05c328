"""An environment, from any of the files in which people keep one."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from lossbisect.errors import UsageError
from lossbisect.readers import conda, folders, listings, locks, reports
from lossbisect.readers.pins import EnvironmentFile, Pins, parse_requirement
from lossbisect.readers.printed import PrintedNumbers
from lossbisect.readers.requirements import MAX_ENVIRONMENT_BYTES, logical_lines, read_requirements
from lossbisect.readers.text import as_displayed, read_start, read_text

__all__ = ["EnvironmentFile", "is_environment", "read_environment", "read_statements"]

_Format = Literal["lock", "conda yaml", "conda list", "pip json", "pip list", "report", "pins"]
_SNIFF = 32 << 10
_SIGNS: tuple[tuple[_Format, re.Pattern[str]], ...] = (
    ("lock", re.compile(r"^\[\[packages?\]\]", re.M)),
    ("conda yaml", re.compile(r"^dependencies:", re.M)),
    ("conda list", re.compile(r"^(?:# packages in environment|# Name +Version|@EXPLICIT)", re.M)),
    ("pip json", re.compile(r'\A\s*\[\s*\{(?=[^}]*"name")(?=[^}]*"version")')),
    ("pip list", listings.PIP_HEADER),
)
# Forms with no heading, known by most of their lines.
_ROWS: tuple[tuple[_Format, re.Pattern[str]], ...] = (
    ("conda list", re.compile(r"[\w.-]+(?:=\d[^\s=]*=\w\S*|\s+\d\S*\s+(?:py|h)\w\S*(?:\s+\S+)?)")),
    ("pip list", re.compile(r"[\w.-]+\s+\d+\.\d+\.\d\S*")),
)


def read_environment(path: Path, own: Collection[str] = ()) -> EnvironmentFile:
    """`own` names the user's projects, which are installed whatever the file says."""
    return _read(path, Pins(own)).finish(str(path))


def read_statements(path: Path) -> EnvironmentFile:
    """A file that is wanted only for its sources. With no sign of one, it needn't be valid."""
    lines = logical_lines(read_text(path, MAX_ENVIRONMENT_BYTES))
    states = any(hashes or re.search(r"/|(^|\s)--?[a-z]", line) for _, line, hashes in lines)
    return (_read(path, Pins()) if states else Pins()).gathered()


def _read(path: Path, pins: Pins) -> Pins:
    source = str(path)
    if os.path.isdir(path):
        try:
            folders.read_folder(path, pins)
        except OSError as error:
            raise UsageError(f"Can't read {path}: {error.strerror}.", "Check the path.") from error
        return pins
    text = as_displayed(read_text(path, MAX_ENVIRONMENT_BYTES))
    match _format(text[:_SNIFF]):
        case "lock":
            locks.read_lock(text, path, pins)
        case "conda yaml":
            conda.read_conda_yaml(text, path, pins)
        case "conda list":
            conda.read_conda_list(text, source, pins)
        case "pip json":
            listings.read_pip_json(text, source, pins)
        case "pip list":
            listings.read_pip_list(text, source, pins)
        case "report":
            reports.read_report(text, source, pins)
        case _:
            read_requirements(text, path, pins)
    return pins


def is_environment(path: Path) -> bool:
    """Tells an environment from a log by its start. It never raises, nor drains a pipe."""
    try:
        if path.is_dir():
            return bool(folders.site_folders(path))
        text = as_displayed(read_start(path, _SNIFF)) if path.is_file() else ""
    except (UsageError, OSError):
        return False
    kind = _format(text)
    if kind in ("pip list", "report"):
        # Training scripts often print their environment first.
        numbers = PrintedNumbers()
        for line in text.split("\n"):
            numbers.feed(line)
        return "loss" not in numbers.trace().metrics
    return kind is not None or (bool(text) and path.name.startswith("requirements"))


def _format(text: str) -> _Format | None:
    for kind, sign in _SIGNS:
        if sign.search(text):
            return kind
    lines = [line for _, line, _ in logical_lines(text) if not line.startswith("```")]
    if 2 * sum(map(_is_pin, lines)) >= len(lines) > 0:
        return "pins"
    if reports.is_report(text):
        return "report"
    for kind, row in _ROWS:
        if 2 * sum(bool(row.fullmatch(line)) for line in lines) > len(lines):
            return kind
    if all(map(parse_requirement, lines)) and any(map(_is_pin, lines)):
        return "pins"
    return None


def _is_pin(line: str) -> bool:
    requirement = parse_requirement(line)
    if requirement:
        return bool(requirement.specifier or requirement.url)
    return bool(re.match(r"-[rceif] |git\+|--((extra-)?index-url|find-links|no-index)", line))
