"""The minimal script as it is handed over: repro/minimal.py, and its section of report.md."""

from __future__ import annotations

import os
import textwrap

from lossbisect.report import markup
from lossbisect.result import MinimalScript, MinimalSide

FILE = "minimal.py"
NOTE = (
    f"`repro/{FILE}` shows the change in a few lines, on made-up data. It is in report.md too, "
    "ready to be published."
)
_WIDTH = 92


def file_text(script: MinimalScript) -> str:
    """Its first lines say how to run it on each side, and what it printed there."""
    opening = [
        "This prints other numbers after an upgrade. It needs no download, no file and no GPU.",
        "Its data is made up, and the last digits vary with the processor.",
    ]
    before = _way_to_run("Before", script.good, script.bad)
    lines = [*opening, *before, *_way_to_run("After", script.bad, script.good)]
    comment = "".join(f"# {line}".rstrip() + "\n" for line in "\n".join(lines).splitlines())
    return f"{comment}\n{script.source}"


def section(script: MinimalScript) -> str:
    claim = (
        "Its output changes between the same two versions, and restoring the same code brings "
        f"its old output back. It is `repro/{FILE}`."
    )
    return f"### Minimal script\n\n{claim}\n\n{markup.fenced(file_text(script).rstrip(), 'python')}"


def _way_to_run(title: str, side: MinimalSide, other: MinimalSide) -> list[str]:
    packages = ",".join(side.packages)
    command = f"uv run --no-project --python {side.python} --with {packages} {FILE}"
    printed = (_shortened(line, other) for line in side.printed)
    return ["", f"{title}:", f"  $ {command}", *(f"  {line}" for line in printed)]


def _shortened(line: str, other: MinimalSide) -> str:
    """A long line keeps the part where it begins to differ from the other side's."""
    starts = (os.path.commonprefix([line, one]) for one in other.printed)  # noqa: RUF071 (no paths)
    shared = max(map(len, starts), default=0)
    if len(line) > _WIDTH and _WIDTH // 2 < shared < len(line):
        line = "..." + line[max(0, line.rfind(" ", 0, shared - _WIDTH // 4)) :]
    return textwrap.shorten(line, _WIDTH, placeholder=" ...")
