"""The import system: sharing bytecode, and proving what ran."""

from __future__ import annotations

import _imp
import contextlib
import marshal
import os
import sys
import threading
import zlib
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType, FrameType
from typing import Any

from lossbisect_probes.hooks import wrap
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.settings import Settings


def share_bytecode(store: str, installed: tuple[str, ...]) -> Callable[[], None]:
    """Keep installed code's bytecode by content, outside the environments.

    Releases share most of their files, so each new one compiles only what changed, and a cached
    environment is never written to. Returns the way to undo it.
    """
    original = SourceFileLoader.get_code
    folder = os.path.join(store, f"{MAGIC_NUMBER.hex()}-{sys.flags.optimize}")
    os.makedirs(folder, exist_ok=True)

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = loader.get_filename(name)
        if type(loader) is not SourceFileLoader or not path.startswith(installed):
            return original(loader, name)
        source = loader.get_data(path)
        key: Any = source_hash(source)
        stored = os.path.join(folder, f"{key.hex()}-{len(source)}")
        with contextlib.suppress(OSError):
            data = memoryview(loader.get_data(stored))
            if len(data) > 4 and data[:4] == zlib.crc32(data[4:]).to_bytes(4, "big"):
                code: CodeType = marshal.loads(data[4:])
                _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
                return code
        code = loader.source_to_code(source, path)
        with contextlib.suppress(OSError):
            body = marshal.dumps(code)
            draft = f"{stored}.{os.getpid()}"
            with open(draft, "wb") as file:
                file.write(zlib.crc32(body).to_bytes(4, "big") + body)
            os.replace(draft, stored)
        return code

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
    return lambda: setattr(SourceFileLoader, "get_code", original)


def prove(journal: Journal) -> None:
    """Report the file behind each loaded module of the packages under test."""
    wanted = set(journal.settings.modules)

    def report() -> None:
        loaded = {}
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in wanted:
                # Through __dict__, because a lazy module imports on any attribute access.
                path = getattr(module, "__dict__", {}).get("__file__")
                if isinstance(path, str) and os.path.isfile(path):
                    loaded[name] = os.path.abspath(path)
        journal.write("imported", files=loaded)

    journal.summaries.append(report)


def trace_calls(journal: Journal) -> None:
    """Report every function of the packages under test that gets called."""
    import cProfile

    # The profiler is several times as fast as a trace function, but sees only this thread.
    profile = cProfile.Profile(subcalls=False, builtins=False)
    called: dict[int, CodeType] = {}
    settings = journal.settings
    prefixes = tuple(root + name for root in settings.installed for name in settings.modules)

    def on_call(frame: FrameType, event: str, argument: Any) -> None:
        code = frame.f_code
        called[id(code)] = code

    def report() -> None:
        profiled: list[Any] = [entry.code for entry in profile.getstats()]
        called.update((id(code), code) for code in profiled if isinstance(code, CodeType))
        frame: FrameType | None = sys._getframe()
        while frame is not None:  # The profiler lists a call only once it has returned.
            on_call(frame, "call", None)
            frame = frame.f_back
        ours = (code for code in list(called.values()) if code.co_filename.startswith(prefixes))
        journal.write("executed", code=list(map(_described, ours)))

    def in_a_worker(frame: FrameType, event: str, argument: Any) -> None:
        """A worker may be killed at any time, so each function is reported at its first call."""
        code = frame.f_code
        if id(code) not in called:
            called[id(code)] = code
            if code.co_filename.startswith(prefixes):
                journal.write("executed", code=[_described(code)])
                module = str(frame.f_globals.get("__name__"))
                journal.write("imported", files={module: code.co_filename})

    def become_a_worker() -> None:
        profile.disable()
        threading.settrace(in_a_worker)
        sys.settrace(in_a_worker)

    def give_way(original: Any, *args: Any, **kwargs: Any) -> Any:
        profile.disable()
        return original(*args, **kwargs)

    os.register_at_fork(after_in_child=become_a_worker)
    if "--multiprocessing-fork" in getattr(sys, "argv", ()):
        become_a_worker()
        return
    profile.enable()
    # From Python 3.12, a probe's own profiler refuses to start beside another.
    wrap(cProfile.Profile, "enable", give_way)
    threading.settrace(on_call)
    journal.summaries.append(report)


def _described(code: CodeType) -> tuple[str, int, str]:
    return code.co_filename, code.co_firstlineno, code.co_name


def user_frame(settings: Settings, frame: FrameType | None) -> FrameType | None:
    """The innermost frame, from `frame` outwards, that runs the probe's own code."""
    while frame is not None and not is_probe_code(settings, frame.f_code.co_filename):
        frame = frame.f_back
    return frame


_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BUILT_IN_PROBES = os.path.join(_OURS, "builtin", "")


def is_probe_code(settings: Settings, filename: str) -> bool:
    others = (*settings.installed, _STANDARD_LIBRARY, _OURS, "<frozen")
    return filename.startswith(_BUILT_IN_PROBES) or not filename.startswith(others)
