"""The import system: sharing bytecode, and proving what ran."""

from __future__ import annotations

import _imp
import contextlib
import marshal
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, source_hash
from types import CodeType, FrameType
from typing import Any

from lossbisect_probes.hooks import wrap
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.settings import Settings

# A function's lines are no longer followed once it has run this many, so hot loops stay fast.
_MOST_LINES = 3000
# inspect.CO_OPTIMIZED, which the body of a module or a class lacks.
_IS_A_FUNCTION = 1


def share_bytecode(
    store: str, installed: tuple[str, ...], journal: Journal | None = None
) -> Callable[[], None]:
    """Keep installed code's bytecode by content, outside the environments.

    Releases share most of their files, so each new one compiles only what changed, and a cached
    environment is never written to. Returns the way to undo it.
    """
    original = SourceFileLoader.get_code
    folder = os.path.join(store, f"{MAGIC_NUMBER.hex()}-{sys.flags.optimize}")
    os.makedirs(folder, exist_ok=True)
    compiling: list[float] = []
    if journal:
        journal.summaries.append(lambda: journal.write("compiled", seconds=sum(compiling)))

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
        began = time.monotonic()
        code = loader.source_to_code(source, path)
        with contextlib.suppress(OSError):
            body = marshal.dumps(code)
            draft = f"{stored}.{os.getpid()}"
            with open(draft, "wb") as file:
                file.write(zlib.crc32(body).to_bytes(4, "big") + body)
            os.replace(draft, stored)
        compiling.append(time.monotonic() - began)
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
    """Report every function of the packages under test that gets called.

    A run that is inspected reports them in the order of their first calls. It also reports their
    lines, and what was answered by those that only ever returned True or False.
    """
    import cProfile

    # The profiler is faster than a trace function, and a debugger or a coverage tool doesn't
    # displace it. But it keeps no order, and sees only this thread.
    profile = cProfile.Profile(subcalls=False, builtins=False)
    settings = journal.settings
    prefixes = tuple(root + name for root in settings.installed for name in settings.modules)
    # By the id of each code object: itself, which keeps that id taken, and the lines that it ran.
    called: dict[int, tuple[CodeType, list[int]]] = {}
    # By the same id. None stands for any result that is neither True nor False.
    answers: dict[int, set[bool | None]] = {}
    in_detail = bool(settings.inspect and not settings.measure)
    is_worker = False

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        """A worker may be killed at any time, so each function is reported at its first call."""
        code = frame.f_code
        if not code.co_filename.startswith(prefixes):
            return None
        if id(code) not in called:
            called[id(code)] = code, []
            journal.write("executed", code=[_described(code)])
            if is_worker:
                module = str(frame.f_globals.get("__name__"))
                journal.write("imported", files={module: code.co_filename})
        # Tracing a line refreshes locals(), which breaks a loop over it.
        safe = "locals" not in code.co_names and "vars" not in code.co_names
        wanted = in_detail and not is_worker and len(called[id(code)][1]) < _MOST_LINES
        return on_line if wanted and safe and code.co_flags & _IS_A_FUNCTION else None

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        lines = called[id(frame.f_code)][1]
        lines.append(frame.f_lineno)
        frame.f_trace_lines = len(lines) < _MOST_LINES
        if event == "return":
            answer = argument if type(argument) is bool else None
            answers.setdefault(id(frame.f_code), set()).add(answer)
        return on_line

    def report() -> None:
        profiled: list[Any] = [entry.code for entry in profile.getstats()]
        frame: FrameType | None = sys._getframe()
        while frame is not None:  # The profiler lists a call only once it has returned.
            profiled.append(frame.f_code)
            frame = frame.f_back
        codes = (code for code in profiled if isinstance(code, CodeType))
        ours = sorted(_described(code) for code in codes if code.co_filename.startswith(prefixes))
        journal.write("executed", code=ours)
        ran = [(code.co_filename, list(set(lines))) for code, lines in list(called.values())]
        journal.write("lines", ran=[one for one in ran if one[1]])
        given = [(called[key][0], one) for key, one in list(answers.items()) if None not in one]
        journal.write("answers", given=[(*_described(code), [*one]) for code, one in given])

    def become_a_worker() -> None:
        nonlocal is_worker
        is_worker = True
        profile.disable()
        sys.settrace(on_call)

    def give_way(original: Any, *args: Any, **kwargs: Any) -> Any:
        profile.disable()
        return original(*args, **kwargs)

    threading.settrace(on_call)
    os.register_at_fork(after_in_child=become_a_worker)
    if "--multiprocessing-fork" in getattr(sys, "argv", ()):
        become_a_worker()
        return
    profile.enable()
    # From Python 3.12, a probe's own profiler refuses to start beside another.
    wrap(cProfile.Profile, "enable", give_way)
    if in_detail:
        sys.settrace(on_call)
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
