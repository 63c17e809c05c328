"""What `pip list` and `transformers env` print."""

import json
import re

from lossbisect.errors import UsageError
from lossbisect.readers.pins import LOCAL, Pins

PIP_HEADER = re.compile(r"^[ \t|\"]{0,20}Package[ \t|,;\"]{1,200}Version\b.*", re.I | re.M)
PIP_ROW = re.compile(r"([A-Za-z0-9][\w.-]*)[\s|,;\"]+(\d[\w.+!-]*)(?:[\s|,;\"]+(.*))?")
REPORT_LINE = re.compile(
    r"^[ \t>*•-]{0,20}`?([\w-]{1,60})`? version(?: ?\([^)\n]{0,40}\))?\*{0,2} ?:[ \t*`]{0,20}(.*)",
    re.I | re.M,
)
_NOT_PACKAGES = frozenset(
    {"cuda", "cudnn", "rocm", "hip", "cann", "driver", "gcc", "clang", "cmake", "libc", "os"}
)


def read_pip_list(text: str, source: str, pins: Pins) -> None:
    header = PIP_HEADER.search(text)
    first = text.count("\n", 0, header.end()) + 1 if header else 0
    # With -v, every row has a location, and that is no sign of an editable install.
    marks_editable = not header or "installer" not in header[0].lower()
    for number, line in enumerate(text.split("\n")[first:], first + 1):
        line = line.strip(' \t|",;')
        row = PIP_ROW.fullmatch(line)
        if row and marks_editable and re.search(r"[/\\]", row[3] or ""):
            pins.note(LOCAL, f"{row[1]} {row[2]}")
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
                pins.note(LOCAL, f"{entry['name']} {entry['version']}")
            else:
                pins.pin(entry["name"], entry["version"], source)
    except (ValueError, RecursionError, KeyError, AttributeError) as error:
        raise UsageError(
            f"{source} is not a JSON list of names and versions: {error}.",
            "Save it again with `pip list --format=json`.",
        ) from error


def read_report(text: str, source: str, pins: Pins) -> None:
    """The block that `transformers env` prints for an issue."""
    for number, line in enumerate(text.split("\n"), 1):
        match = REPORT_LINE.match(line)
        if not match:
            continue
        name, version = match[1].lower(), re.match(r"v?(\d[\w.+!-]*)", match[2])
        if not version:
            pins.note("Left out, having no version in the report", name)
        elif name == "python":
            pins.set_python(version[1])
        elif name in _NOT_PACKAGES:
            pins.note("Ignored, not being a Python package", name)
        else:
            pins.pin("torch" if name == "pytorch" else name, version[1], f"{source}, line {number}")
    pins.note("Only a few packages are in such a report, so others may differ", "numpy, for one")
