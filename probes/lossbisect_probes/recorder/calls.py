"""Recording the calls that the job's own code makes into libraries, for the minimal script.

The job runs with each `f(...)` compiled as `_lossbisect_callee(f)(...)`, which shows the callee
and the arguments just as they were given, and slows no library down.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import json
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

from lossbisect_probes.draft import DRAFTS_FILE
from lossbisect_probes.draft.values import Unwritable
from lossbisect_probes.draft.words import Words
from lossbisect_probes.draft.writer import Callee, Writer
from lossbisect_probes.recorder import compiling, imports, sources
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.modules import Listener

_HOOK = "_lossbisect_callee"
_SEEDING = ("manual_seed", "set_seed")
_MOST_STATEMENTS = 80


def watch(journal: Journal) -> CallRecorder:
    def is_the_jobs(path: Any) -> bool:
        return str(path).endswith(".py") and imports.is_probe_code(journal.settings, str(path))

    recorder = CallRecorder(journal)
    setattr(builtins, _HOOK, recorder.standing_in_for)
    sources.rewrite(is_the_jobs, lambda path, source: with_hooks(source))
    return recorder


def with_hooks(source: bytes) -> bytes:
    """Every line keeps its number. Source that can't be treated so stays as it is."""
    try:
        text = source.decode("utf-8-sig")
        lines = text.encode().splitlines(keepends=True)
        for line, column, insertion in sorted(_insertions(ast.parse(text)), reverse=True):
            before, after = lines[line - 1][:column], lines[line - 1][column:]
            gap = b" " * (insertion != ")" and before[-1:].isalnum())  # As in `return(a).b()`.
            lines[line - 1] = before + gap + insertion.encode() + after
        ast.parse(hooked := b"".join(lines))
    except (SyntaxError, ValueError, RecursionError):
        return source
    return hooked


def _insertions(node: ast.AST) -> Iterator[tuple[int, int, str]]:
    if isinstance(node, ast.Call) and isinstance(callee := node.func, (ast.Name, ast.Attribute)):
        yield callee.lineno, callee.col_offset, f"{_HOOK}("
        yield callee.end_lineno or 0, callee.end_col_offset or 0, ")"
    # Before Python 3.12, the positions inside an f-string are unreliable.
    if not isinstance(node, ast.JoinedStr):
        for child in ast.iter_child_nodes(node):
            yield from _insertions(child)


class CallRecorder(Listener):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._writer = Writer(Words(journal.settings.installed))
        self._file = os.path.join(os.environ["LOSSBISECT_ARTIFACTS"], DRAFTS_FILE)
        self._thread = os.getpid(), threading.get_ident()
        self._owns_the_file = False
        # The places that calls came from, so that a loop is recorded once.
        self._places: set[tuple[tuple[int, int], ...]] = set()
        # The call that is under way. What a library calls in its turn isn't recorded.
        self._running: Callee | None = None
        self._stopped = False

    def standing_in_for(self, function: Any) -> Any:
        if compiling.is_tracing() or self._running or self._stopped:
            return function
        with self._contained():
            if self._thread != (os.getpid(), threading.get_ident()):
                return function
            if _seeds_torch(function):
                return partial(self._seed, function) if self._is_a_new_place() else function
            if (callee := self._writer.callee(function)) and self._is_a_new_place():
                return partial(self._call, function, callee)
        return function

    def before_call(self, module: Any, inputs: Any, outermost: bool) -> None:
        if self._running and outermost and not self._stopped:
            with self._contained():
                if self._writer.fed(self._running.receiver, module, inputs[1]):
                    self._save()

    def _seed(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        with self._contained():
            self._writer.seeded()
        return result

    def _call(self, function: Any, callee: Callee, /, *args: Any, **kwargs: Any) -> Any:
        writer, position = self._writer, None
        with self._contained():
            position = writer.begin(callee, args, kwargs)
            self._save()
        if position is None:
            return function(*args, **kwargs)
        self._running, written = callee, False
        try:
            result = function(*args, **kwargs)
            with self._contained():
                writer.finish(position, callee, args, kwargs, result)
                written = True
            return result
        finally:
            self._running = None
            with self._contained():
                if not written:
                    del writer.script.statements[position]
                self._save()

    @contextlib.contextmanager
    def _contained(self) -> Iterator[None]:
        """The job goes on, whatever fails in here."""
        try:
            with self._journal.own_work():
                yield
        except Unwritable:
            pass
        except Exception:
            print("lossbisect could not record a call:", file=sys.stderr)
            traceback.print_exc()

    def _is_a_new_place(self) -> bool:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        place = tuple((id(frame.f_code), frame.f_lineno) for frame in frames)
        place += ((sys._getframe(2).f_lasti, 0),)
        is_new = place not in self._places
        self._places.add(place)
        return is_new

    def _save(self) -> None:
        """Of several ranks, the first to get here writes."""
        script = self._writer.script
        if not self._owns_the_file:
            self._stopped = True
            with contextlib.suppress(FileExistsError), open(self._file, "x"):
                self._owns_the_file, self._stopped = True, False
        if self._owns_the_file:
            with open(self._file, "w", encoding="utf-8") as file:
                json.dump(script.drafts(with_torch="torch" in sys.modules), file)
            self._stopped = len(script.statements) > _MOST_STATEMENTS


def _seeds_torch(function: Any) -> bool:
    if not isinstance(function, type(watch)) or function.__name__ not in _SEEDING:
        return False
    return str(function.__module__).startswith(("torch.random", "transformers.", "accelerate."))
