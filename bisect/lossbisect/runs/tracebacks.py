"""Where a failed run's exception arose, read from Python's or pytest's account of it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

_START = re.compile(r"(?:Traceback|Stopped at) \(most recent call last\):\n")
_FRAME = re.compile(r'^ +File "([^"\n]+)", line (\d+), in (.+)\n(?: {4}(\S.*))?', re.MULTILINE)
_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?:: (.*))?$", re.MULTILINE)
# pytest closes each frame with "file:line:", and the last with the exception's name as well.
_PYTEST_FRAME = re.compile(r"^(\S+\.py):(\d+): ?(?:in (\S+)|([\w.]+))?$", re.MULTILINE)
_PYTEST_FAILED = re.compile(r"^(?:FAILED|ERROR) (\S+\.py\S*)", re.MULTILINE)
# A launcher's report that one of its workers failed, whose own traceback is higher up.
ECHOES = ("ChildFailedError", "CalledProcessError", "ProcessExitedException")
_INSTALLED = re.compile(r"^.*/(?:site-packages|patched)/")


@dataclass(frozen=True)
class Frame:
    # For installed code, relative to its site-packages.
    file: str
    line: int
    function: str
    source: str = ""

    def __str__(self) -> str:
        file = os.path.basename(self.file) if os.path.isabs(self.file) else self.file
        return f"{file}:{self.line}" + (f" in {self.function}" if self.function else "")


@dataclass(frozen=True)
class Origin:
    """What stays the same from one occurrence of a failure to the next."""

    # The exception's name, or else such as "exit 3", "signal 11" and "timeout".
    what: str
    message: str = ""
    # Innermost first.
    frames: tuple[Frame, ...] = ()
    # The tests that pytest lists as failed.
    tests: tuple[str, ...] = ()

    def is_like(self, other: Origin) -> bool:
        """The same exception from the same function: from the same statement, or worded alike."""
        if (self.what, self.tests) != (other.what, other.tests):
            return False
        if self.what == "timeout":  # A hang is caught wherever it happens to be.
            return True
        ours, theirs = ((*one.frames, Frame("", 0, ""))[0] for one in (self, other))
        if ours.function != theirs.function:
            return False
        a, b = _steady_words(self.message), _steady_words(other.message)
        return bool(ours.source and ours.source == theirs.source) or 2 * len(a & b) >= len(a | b)


def _steady_words(message: str) -> set[str]:
    return {word for word in message.split() if not re.search(r"[\d/]", word)}


def origin_of(how: str, log: str) -> Origin:
    """`how` is the way that the process ended, which stands in where there is no exception."""
    ending = re.sub(r"(?m)^\[rank\d+\]: ", "", log[-60_000:])
    accounts = _START.split(ending)[1:]
    if not how.startswith("exit"):
        return Origin(how, frames=_frames(accounts[-1]) if accounts and how == "timeout" else ())
    if tests := tuple(sorted(set(_PYTEST_FAILED.findall(ending)))):
        return _from_pytest(how, ending, tests)
    for account in reversed(accounts):
        if (raised := _RAISED.search(account)) and not raised[1].endswith(ECHOES):
            name = raised[1].rpartition(".")[2]
            return Origin(name, (raised[2] or "")[:400], _frames(account[: raised.start()]))
    return Origin(how, (ending.strip().splitlines() or [""])[-1][:400])


def _frames(account: str) -> tuple[Frame, ...]:
    found = reversed(_FRAME.findall(account))
    return tuple(Frame(_INSTALLED.sub("", f), int(n), name, text) for f, n, name, text in found)[
        :40
    ]


def _from_pytest(how: str, ending: str, tests: tuple[str, ...]) -> Origin:
    found = _PYTEST_FRAME.findall(ending.rpartition(" warnings summary ")[0] or ending)[::-1]
    frames = tuple(Frame(_INSTALLED.sub("", file), int(n), name) for file, n, name, _ in found)
    said = re.findall(r"(?m)^E {2,}(\S.*)", ending)
    name = next((last for *_, last in found if last), how)
    message = said[0].removeprefix(f"{name}: ")[:400] if said else ""
    return Origin(name.rpartition(".")[2], message, frames[:40], tests)
