"""What `pip list` prints."""

import json
import re

from lossbisect.errors import UsageError
from lossbisect.readers.pins import Pins
from lossbisect.readers.reports import note_unused

PIP_HEADER = re.compile(r"^[ \t|\"]{0,20}Package[ \t|,;\"]{1,200}Version\b.*", re.I | re.M)
PIP_ROW = re.compile(r"([A-Za-z0-9][\w.-]*)[\s|,;\"]+(\d[\w.+!-]*)(?:[\s|,;\"]+(.*))?")


def read_pip_list(text: str, source: str, pins: Pins) -> None:
    header = PIP_HEADER.search(text)
    first = text.count("\n", 0, header.end()) + 1 if header else 0
    for line in text.split("\n")[:first]:
        note_unused(line, pins)
    # With -v, every row has a location, and that is no sign of an editable install.
    marks_editable = not header or "installer" not in header[0].lower()
    for number, line in enumerate(text.split("\n")[first:], first + 1):
        line = line.strip(' \t|",;')
        row = PIP_ROW.fullmatch(line)
        if row and marks_editable and re.search(r"[/\\]", row[3] or ""):
            pins.leave_out_local(f"{row[1]} {row[2]}")
        elif row:
            pins.pin(row[1], row[2], f"{source}, line {number}")
        elif line.strip("-|: \t`,;") and not PIP_HEADER.match(line):
            pins.note("Ignored, not being a name and a version", line)


def read_pip_json(text: str, source: str, pins: Pins) -> None:
    """`pip list --format=json`."""
    try:
        entries, _ = json.JSONDecoder().raw_decode(text.lstrip())
        for entry in entries:
            if entry.get("editable_project_location"):
                pins.leave_out_local(f"{entry['name']} {entry['version']}")
            else:
                pins.pin(entry["name"], entry["version"], source)
    except (ValueError, RecursionError, KeyError, AttributeError) as error:
        raise UsageError(
            f"{source} is not a JSON list of names and versions: {error}.",
            "Save it again with `pip list --format=json`.",
        ) from error
