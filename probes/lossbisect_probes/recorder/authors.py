"""Who is behind each line that a process prints or logs: the user's code, or a library."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
import warnings
from types import FrameType
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder.imports import is_probe_code
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.settings import Settings

# The user's code; the package under test, with a plain print; and a library's warning, log record,
# progress bar or description of one of its objects.
USER, PACKAGE, NOTICE = "user", "package", "notice"
# A line is known by this much of its start.
KNOWN_BY = 1000
_MOST_LINES = 200_000
_OBJECT = re.compile(r"\b([A-Z]\w+) ?[({]")
_NOTIFYING_MODULES = ("warnings", "_py_warnings", "_pytest.terminal")


def author_of(settings: Settings, frame: FrameType | None) -> str:
    """With no code of the user's on the stack, a package is itself the user's program."""
    under_test = False
    while frame is not None:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        function = frame.f_code.co_name
        if module in _NOTIFYING_MODULES:
            return NOTICE
        if file.startswith(settings.installed):
            under_test = under_test or module.partition(".")[0] in settings.modules
        # A class of the user's that copies a stream to a file is no author.
        elif is_probe_code(settings, file) and file.endswith(".py") and function != "write":
            return PACKAGE if under_test else USER
        frame = frame.f_back
    is_main = threading.current_thread() is threading.main_thread()
    return PACKAGE if under_test and not is_main else USER


class _Authors:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.known: dict[str, str] = {}

    def note(self, text: str, author: str) -> None:
        """The first word on a line stands: logging knows more of it than the stream does."""
        if author != NOTICE and self.describes_an_object(text):
            author = NOTICE
        lines = {line.strip()[:KNOWN_BY] for line in text.splitlines()} - {""}
        if (new := [line for line in lines if line not in self.known]) and self.has_room:
            self.known.update(dict.fromkeys(new, author))
            about = {"author": author, "redrawn": text.startswith("\r"), "process": os.getpid()}
            self.journal.write("authors", lines=new, **about)

    @property
    def has_room(self) -> bool:
        return len(self.known) < _MOST_LINES

    def describes_an_object(self, text: str) -> bool:
        """As `print(model)` does. One that shows tensors or arrays is a result."""
        named = _OBJECT.search(text[:200])
        is_librarys = named and _is_a_librarys_class(named[1], self.journal.settings.installed)
        return bool(is_librarys) and "tensor(" not in text and "array(" not in text

    def watch_warnings(self, warnings: Any) -> None:
        def formatted(original: Any, *args: Any, **kwargs: Any) -> str:
            text: str = original(*args, **kwargs)
            self.note(text, NOTICE)
            return text

        wrap(warnings, "formatwarning", formatted)

    def watch_logging(self, logging: Any) -> None:
        def formatted(original: Any, handler: Any, record: Any) -> str:
            text: str = original(handler, record)
            is_own = is_probe_code(self.journal.settings, record.pathname)
            self.note(text, USER if is_own else NOTICE)
            return text

        wrap(logging.Handler, "format", formatted)


class _Stream:
    """Follows the lines that go to stdout or to stderr, as text or as bytes."""

    def __init__(self, stream: Any, authors: _Authors) -> None:
        self.stream, self.authors = stream, authors
        self.line, self.author = "", USER
        # Whole lines at once, so that those of several processes don't run into each other.
        stream.reconfigure(write_through=False, line_buffering=True)
        self.write_text, stream.write = stream.write, self.write
        self.write_bytes, stream.buffer.write = stream.buffer.write, self.write_to_buffer
        authors.journal.summaries.append(self.flush)
        os.register_at_fork(before=self.flush)

    def write(self, text: str) -> Any:
        if isinstance(text, str) and text.startswith("\r"):  # A progress bar is drawn again.
            self.authors.note(text, NOTICE)
            self.line = ""
        elif isinstance(text, str) and self.authors.has_room:
            writer = author_of(self.authors.journal.settings, sys._getframe())
            # A line that both write on is the user's.
            if not self.line or (writer == USER and text.strip()):
                self.author = writer
            whole, _, rest = (self.line + text).rpartition("\n")
            self.authors.note(whole, self.author)
            self.line = rest[:KNOWN_BY]
        return self.write_text(text)

    def write_to_buffer(self, data: bytes) -> Any:
        """What came through `write` is known already."""
        if self.authors.has_room and b"\r" not in (whole := bytes(data)):
            writer = author_of(self.authors.journal.settings, sys._getframe())
            self.authors.note(whole.decode("utf-8", "replace"), writer)
        return self.write_bytes(data)

    def flush(self) -> None:
        self.authors.note(self.line, self.author)
        with contextlib.suppress(ValueError, OSError):  # The script has closed or detached it.
            self.stream.flush()


@functools.cache
def _is_a_librarys_class(name: str, installed: tuple[str, ...]) -> bool:
    """Or a class of the user's that is built on one."""
    for module in list(sys.modules.values()):
        if isinstance(found := getattr(module, "__dict__", {}).get(name), type):
            homes = (sys.modules.get(base.__module__) for base in found.__mro__)
            files = (getattr(home, "__dict__", {}).get("__file__") or "" for home in homes)
            if any(file.startswith(installed) for file in files):
                return True
    return False


def watch(journal: Journal) -> None:
    authors = _Authors(journal)
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            _Stream(stream, authors)
    authors.watch_warnings(warnings)
    after_import("logging", authors.watch_logging)
