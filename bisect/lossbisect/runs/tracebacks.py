"""The exception that ended a run, read from Python's or pytest's account of it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Literal

_START = re.compile(r"(?:Traceback|Stopped at) \(most recent call last\):\n")
_FRAME = re.compile(r'^ +File "([^"\n]+)", line (\d+)(?:, in (.+))?\n(?: {4}(\S.*))?', re.MULTILINE)
_RAISED = re.compile(r"^([A-Za-z_][\w.]*)(?::[ \t]*(.*))?$", re.MULTILINE)
# Without a traceback above it, only its name tells an exception from any other line.
_NAMED_AS_ONE = re.compile(
    r"^((?:\w+\.)*\w*(?:Error|Exception|NotAvailable|NotFound|Timeout))(?::[ \t]*(.*))?$",
    re.MULTILINE,
)
_CHAINED = re.compile(r"(?:The above exception was|During handling of) .*exception.*:\s*\Z")
# pytest closes each frame with "file:line:", and the last with the exception's name as well.
_PYTEST_FRAME = re.compile(r"^(\S+\.py):(\d+): ?(?:in (\S+)|([\w.]+))?$", re.MULTILINE)
_PYTEST_FAILED = re.compile(r"^(?:FAILED|ERROR) (\S+\.py\S*)", re.MULTILINE)
# A launcher's report that one of its workers failed, whose own traceback is higher up.
_ECHOES = ("ChildFailedError", "CalledProcessError", "ProcessExitedException")
_INSTALLED = re.compile(r"^.*/(?:(?:site|dist)-packages|patched|git/[^/]+/site)/")
_PYTHONS_OWN = re.compile(r"^<|/lib\d*/python3[^/]*/")
# Folders, numbers, addresses, hashes, temporary names and Python's guess at a misspelling.
_VARYING = re.compile(
    r"[^\s'\"]*/|\b\d\w*|\b(?:nan|inf)\b|\b(?=[a-f]*\d)[\da-f]{6,}\b|\btmp\w{8}|Did you mean.*"
)
_MissingKind = Literal["argument", "attribute", "import", "module"]
# How Python says that a name isn't there. A library's own `__getattr__` may leave out the quotes.
_MISSING: dict[_MissingKind, str] = {
    "argument": r"(?:(?P<owner>[\w.]+)\(\) .*)?keyword argument '?(?P<name>\w+)",
    "attribute": r"(?:(?P<owner>[\w.]+)'? (?:object )?)?has no attribute '?(?P<name>\w+)",
    "import": r"cannot import name '?(?P<name>\w+)(?:'? from '(?P<owner>[\w.]+))?",
    "module": r"No module named '(?P<name>(?P<owner>\w+)\.[\w.]+)",
}
# As in "`np.float_` was removed".
_REMOVED = r"`(?P<owner>[\w.]+)\.(?P<name>\w+)`"


@dataclass(frozen=True)
class Missing:
    """A name that was asked for, and isn't there."""

    kind: _MissingKind
    name: str
    # The function, class or module that lacks it, as far as the message says.
    owner: str = ""


@dataclass(frozen=True)
class Frame:
    # For installed code, relative to its site-packages.
    file: str
    line: int
    function: str
    source: str = ""
    # Whether it is the user's code, and neither a package's nor Python's.
    own: bool = False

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
    # The tests that failed under pytest.
    tests: tuple[str, ...] = ()

    @property
    def script_line(self) -> tuple[str, int] | None:
        """The user's line that led to it. The folder is left out, as each run has its own."""
        return next(((os.path.basename(f.file), f.line) for f in self.frames if f.own), None)

    @property
    def missing(self) -> Missing | None:
        for kind, pattern in _MISSING.items():
            if found := re.search(pattern, self.message):
                return Missing(kind, found["name"], found["owner"] or "")
        found = re.search(_REMOVED, self.message) if self.what == "AttributeError" else None
        return found and Missing("attribute", found["name"], found["owner"])

    def is_like(self, other: Origin) -> bool:
        """The same exception about the same thing, from the same line of the user's."""
        if (self.what, self.tests) != (other.what, other.tests):
            return False
        if self.what == "timeout":  # A hang is caught wherever it happens to be.
            return True
        if self.script_line != other.script_line:
            return False
        if self.tests and self.what == "AssertionError":  # Its message is the values that it saw.
            return True
        if self.missing and other.missing:
            return self.missing.name == other.missing.name
        if self.message or other.message:
            return _same_subject(self.message, other.message)
        return [f.source for f in self.frames[:1]] == [f.source for f in other.frames[:1]]


def _same_subject(first: str, second: str) -> bool:
    """A message may gain words from one release to the next. One word for another is a change."""
    a, b = (set(re.findall(r"\w+", _VARYING.sub(" ", text))) for text in (first, second))
    return a <= b or b <= a if a and b else a == b


@dataclass(frozen=True)
class Raised:
    # As it was printed, with its module.
    name: str
    # All that follows the name, which may run on into other output.
    text: str
    frames: tuple[Frame, ...] = ()
    tests: tuple[str, ...] = ()
    # Whether the next of the chain was raised `from` it.
    is_cause: bool = False

    @property
    def origin(self) -> Origin:
        message = self.text.strip().partition("\n")[0][:400]
        return Origin(self.name.rpartition(".")[2], message, self.frames, self.tests)


def exceptions_in(log: str) -> list[Raised]:
    """The last exception, after those that it is chained to. Earlier ones were handled."""
    ending = _of_the_first_rank(log[-60_000:])
    if tests := tuple(sorted(set(_PYTEST_FAILED.findall(ending)))):
        return [_from_pytest(ending, tests)]
    chain: list[Raised] = []
    before, *accounts = _START.split(ending)
    for account in accounts:
        found = _RAISED.search(account) or _NAMED_AS_ONE.search(account)
        if found and not found[1].endswith(_ECHOES):
            link = _CHAINED.search(account)
            text = account[found.end(1) : link.start() if link else None].removeprefix(":")
            frames, is_cause = (
                frames_in(account[: found.start()]),
                "direct cause" in str(link and link[0]),
            )
            earlier = chain if _CHAINED.search(before) else []
            chain = [*earlier, Raised(found[1], text, frames, is_cause=is_cause)]
        before = account
    if chain:
        return chain
    # A syntax error in the script has no traceback, and nor has an exception that it printed.
    _, *parts = _NAMED_AS_ONE.split(ending)
    named = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    bare = [Raised(name, (message or "") + rest) for name, message, rest in named]
    return [one for one in bare if not one.name.endswith(_ECHOES)][-1:]


def frames_in(log: str) -> tuple[Frame, ...]:
    """Those of the last traceback, innermost first."""
    found = _FRAME.findall(_START.split(log)[-1])
    return tuple(_frame(*fields) for fields in reversed(found))


def _frame(file: str, line: str, function: str, source: str = "") -> Frame:
    relative = _INSTALLED.sub("", file)
    own = relative == file and not _PYTHONS_OWN.search(file) and "/lossbisect_probes/" not in file
    return Frame(relative, int(line), function, source, own)


def _of_the_first_rank(log: str) -> str:
    """The ranks print over one another, and the rest fail only because the first has gone."""
    if first := re.search(r"(?m)^(\[rank\d+\]: )Traceback", log):
        return "".join(re.findall(rf"(?m)^{re.escape(first[1].strip())} ?(.*\n?)", log))
    return re.sub(r"(?m)^\[rank\d+\]: ", "", log)


def _from_pytest(ending: str, tests: tuple[str, ...]) -> Raised:
    found = _PYTEST_FRAME.findall(ending.rpartition(" warnings summary ")[0] or ending)[::-1]
    frames = tuple(_frame(file, line, function) for file, line, function, _ in found)
    said = "\n".join(re.findall(r"(?m)^E {2,}(\S.*)", ending))
    # The last is the one that the frames end in.
    if named := list(_NAMED_AS_ONE.finditer(said)):
        return Raised(named[-1][1], said[named[-1].end(1) :].removeprefix(":"), frames, tests)
    return Raised(next((last for *_, last in found if last), "AssertionError"), said, frames, tests)
