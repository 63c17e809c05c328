"""The files and variables that the probe reads, and the files that it writes."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder import authors, compiling, copies, hub, imports
from lossbisect_probes.recorder.authors import USER
from lossbisect_probes.recorder.journal import Journal

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events that change files, how, and the positions of their paths.
_CHANGING = {
    "os.mkdir": ("renamed", (0,)),
    "os.remove": ("renamed", (0,)),
    "os.rmdir": ("renamed", (0,)),
    "os.rename": ("renamed", (0, 1)),
    "os.symlink": ("renamed", (1,)),
    "os.link": ("renamed", (1,)),
    "os.truncate": ("wrote", (0,)),
    "shutil.rmtree": ("emptied", (0,)),
    "sqlite3.connect": ("updated", (0,)),
}


class _Watcher:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        settings = journal.settings
        self.ignored = (
            *settings.installed,
            settings.bytecode,
            settings.journal,
            os.path.dirname(os.__file__) + os.sep,
            os.path.dirname(os.path.dirname(__file__)) + os.sep,
            "/proc/",
            "/sys/",
        )
        self.seen: set[tuple[str, str]] = set()
        self.inside = threading.local()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            flags = arguments[2]
            keeps = flags & os.O_RDWR and not flags & os.O_TRUNC
            self.touch(
                arguments[0], "updated" if keeps else "wrote" if flags & _WRITING else "read"
            )
        elif event in ("os.listdir", "os.scandir"):
            # Imports list the script's folder, whose other files are no input.
            if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
                self.touch(arguments[0] or ".", "listed")
        elif event in _CHANGING:
            how, positions = _CHANGING[event]
            for position in positions:
                self.touch(arguments[position], how)

    def touch(self, target: Any, how: str) -> None:
        if isinstance(target, str) and target.startswith(self.ignored):
            return
        if not isinstance(target, (str, bytes, os.PathLike)) or getattr(self.inside, "yes", False):
            return
        self.inside.yes = True
        try:
            path = os.path.abspath(os.fsdecode(target))
            if how not in ("read", "listed"):
                hub.ask_to_share(path, self.journal)
                if self.journal.settings.mirror:
                    copies.make_private(self.journal.settings.mirror, path, how == "renamed")
            if hub.CACHED_REVISION.search(path):
                how = "read"
            if (how, path) not in self.seen and not path.startswith(self.ignored):
                self.seen.add((how, path))
                held = os.path.isfile(path) and os.path.getsize(path) > 0
                self.journal.write("file", how=how, path=path, held=held)
                writes = how not in ("read", "listed")
                if writes and authors.author_of(self.journal.settings, sys._getframe()) != USER:
                    self.journal.write("library's file", path=path)
        except OSError:
            pass  # The probe's own call meets the same obstacle, and reports it.
        finally:
            self.inside.yes = False

    def watch_writer(self, owner: Any, name: str, position: int, keyword: str) -> None:
        """Watch a function that opens its file in compiled code, which raises no audit event."""

        def write(original: Any, *args: Any, **kwargs: Any) -> Any:
            target = args[position] if len(args) > position else kwargs.get(keyword)
            if isinstance(target, (str, os.PathLike)):
                sys.audit("open", target, "w", os.O_WRONLY)
            return original(*args, **kwargs)

        if hasattr(owner, name):
            wrap(owner, name, write)


def watch(journal: Journal) -> None:
    watcher = _Watcher(journal)
    sys.addaudithook(watcher.audit)
    after_import(
        "torch.serialization",
        lambda module: watcher.watch_writer(module, "_open_zipfile_writer", 0, "name_or_buffer"),
    )
    after_import(
        "safetensors",
        lambda module: watcher.watch_writer(module, "serialize_file", 1, "filename"),
    )
    _watch_variables(journal)


def _watch_variables(journal: Journal) -> None:
    """Report the environment variables that the probe's own code asks for by name."""
    environ: Any = type(os.environ)
    original = environ.__getitem__
    seen: set[str] = set()

    def getitem(mapping: Any, name: Any) -> Any:
        if not compiling.is_tracing() and isinstance(name, str) and name not in seen:
            frame: Any = sys._getframe(1)
            while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
                frame = frame.f_back
            if imports.is_probe_code(journal.settings, frame.f_code.co_filename):
                seen.add(name)
                journal.write("variable", name=name)
        return original(mapping, name)

    environ.__getitem__ = getitem
