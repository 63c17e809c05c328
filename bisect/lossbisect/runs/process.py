"""One probe process: its output, its time limit and its end."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Literal

import psutil

from lossbisect.readers.printed import PrintedNumbers
from lossbisect.trace import Trace

LOG_HEAD = 200_000
LOG_TAIL = 300_000
MAX_LINE = 20_000
MAX_KEPT = 64_000_000
# Past this much output, only lines that mention a loss are read for numbers.
READ_IN_FULL = 16_000_000
MAX_PRINTED_STEPS = 2_000_000
_SAMPLE_SECONDS = 0.03


class Interrupted(BaseException):
    """The invocation is ending, so this run's result is not wanted."""


@dataclass(frozen=True)
class Exit:
    code: int
    ended_by: Literal["itself", "timeout", "enough"]
    log: str
    printed: Trace
    # Of its largest process. The kernel starts that figure from what ours was.
    peak_memory: int
    # The start of stdout and of stderr, up to MAX_KEPT bytes of each.
    streams: tuple[bytes, bytes]
    # By the monotonic clock.
    began: float
    ended: float
    # The most that all its processes were seen to hold at once, if that was measured.
    tree_memory: int
    # The programs that were still running when it ended.
    left_running: tuple[str, ...]


class _Stream:
    def __init__(self) -> None:
        self.numbers = PrintedNumbers()
        self.rest = b""
        self.start = bytearray()
        self.total = 0
        self.mentions_loss = False

    @property
    def loss_step(self) -> int:
        return self.numbers.last_step if self.mentions_loss else 0

    def feed(self, data: bytes) -> None:
        self.total += len(data)
        self.start += data[: MAX_KEPT - len(self.start)]
        whole, _, rest = (self.rest + data).replace(b"\r", b"\n").rpartition(b"\n")
        self.rest = rest[-MAX_LINE:]
        self.mentions_loss = self.mentions_loss or b"loss" in whole.lower()
        choosy = self.total > READ_IN_FULL
        if (choosy and b"oss" not in whole) or self.numbers.last_step > MAX_PRINTED_STEPS:
            return
        for line in whole.split(b"\n"):
            if len(line) <= MAX_LINE and (not choosy or b"oss" in line):
                self.numbers.feed(line.decode("utf-8", "replace"))


class _Log:
    """The start and the end of the output, in constant memory."""

    def __init__(self) -> None:
        self.head = b""
        self.tail = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        room = LOG_HEAD - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        if len(self.tail) > 2 * LOG_TAIL:
            self.dropped += len(self.tail) - LOG_TAIL
            del self.tail[:-LOG_TAIL]

    def text(self) -> str:
        gap = f"\n[{self.dropped} bytes left out]\n".encode() if self.dropped else b""
        return (self.head + gap + self.tail).decode("utf-8", "replace")


class _TreeMemory:
    """The largest process's resident memory, and what each of the others shares with none."""

    def __init__(self, pid: int) -> None:
        self._pid, self._next = pid, 0.0
        self.peak = 0

    def sample(self) -> None:
        if time.monotonic() < self._next:
            return
        with contextlib.suppress(psutil.Error):  # One has ended, so the next sample will do.
            root = psutil.Process(self._pid)
            resident = {one: one.memory_info().rss for one in (root, *root.children(True))}
            *others, largest = sorted(resident, key=resident.__getitem__)
            private = sum(one.memory_full_info().uss for one in others if resident[one])
            self.peak = max(self.peak, resident[largest] + private)
        self._next = time.monotonic() + _SAMPLE_SECONDS


@dataclass(frozen=True)
class Child:
    """A started probe, which leads a process group of its own."""

    pid: int
    stdout: IO[bytes]
    stderr: IO[bytes]
    # Its exit code and peak memory in bytes, once it has ended.
    poll: Callable[[], tuple[int, int] | None]
    close: Callable[[], None]


def spawn(command: Sequence[str], variables: Mapping[str, str]) -> Child:
    process = subprocess.Popen(
        command,
        cwd="/",
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )

    def poll() -> tuple[int, int] | None:
        pid, status, usage = os.wait4(process.pid, os.WNOHANG)
        if not pid:
            return None
        process.returncode = os.waitstatus_to_exitcode(status)
        return process.returncode, usage.ru_maxrss * (1 if os.uname().sysname == "Darwin" else 1024)

    assert process.stdout and process.stderr
    return Child(
        process.pid,
        process.stdout,
        process.stderr,
        poll,
        lambda: process.__exit__(None, None, None),
    )


def attend(
    process: Child,
    timeout: float | None,
    enough: Callable[[int], bool],
    cancelled: threading.Event,
    cores: Sequence[int] = (),
    measure: str = "",
) -> Exit:
    """Read until it exits, times out, or `enough` says so of the last step that it printed."""
    if cores and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(process.pid, cores)
    out, err, log = _Stream(), _Stream(), _Log()
    began, tree = time.monotonic(), _TreeMemory(process.pid)
    deadline = began + (timeout or float("inf"))
    ended_by: Literal["itself", "timeout", "enough"] = "itself"
    code, peak = -signal.SIGKILL.value, 0
    left_running: tuple[str, ...] = ()

    def read(wait: float) -> bool:
        ready = selector.select(wait)
        for key, _ in ready:
            if data := os.read(key.fd, 1 << 20):
                log.add(data)
                key.data.feed(data)
            else:
                selector.unregister(key.fileobj)
        return bool(ready)

    with contextlib.closing(process), selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, out)
        selector.register(process.stderr, selectors.EVENT_READ, err)
        try:
            # Waits on the process and not on its pipes, which a stray child may hold open.
            while ended_by == "itself":
                read((_SAMPLE_SECONDS if measure else 0.1) if selector.get_map() else 0.002)
                if measure == "memory":
                    tree.sample()
                if ended := process.poll():
                    (code, peak), left_running = ended, _programs_in(process.pid)
                    break
                if cancelled.is_set():
                    raise Interrupted
                if time.monotonic() > deadline:
                    ended_by = "timeout"
                    if measure == "failure":
                        _ask_to_stop(process.pid)
                elif enough(max(out.loss_step, err.loss_step) or out.numbers.last_step):
                    ended_by = "enough"
                    _ask_to_stop(process.pid)
        finally:
            finished = time.monotonic()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        for _ in range(64):
            if not read(0):
                break
    for stream in (out, err):
        stream.feed(b"\n" if ended_by == "itself" else b"")
    streams, costs = (bytes(out.start), bytes(err.start)), (began, finished, tree.peak)
    printed = _numbers_in(out, err)
    return Exit(code, ended_by, log.text(), printed, peak, streams, *costs, left_running)


def numbers_printed(processes: Sequence[Path]) -> Trace:
    """The numbers in the recorder's copies of these processes' output."""
    streams = {".stdout": _Stream(), ".stderr": _Stream()}
    for suffix, stream in streams.items():
        for copy in filter(Path.exists, (process.with_suffix(suffix) for process in processes)):
            with copy.open("rb") as file:
                while data := file.read(1 << 20):
                    stream.feed(data)
            stream.feed(b"\n")
    return _numbers_in(*streams.values())


def _numbers_in(out: _Stream, err: _Stream) -> Trace:
    # Logging goes to stderr, but so does much that only looks like a number.
    logs = _has_loss(err.numbers.trace()) and not _has_loss(out.numbers.trace())
    numbers = err.numbers if logs else out.numbers
    printed = numbers.trace()
    if logs:  # A closing accuracy is often printed, where the losses are logged.
        beside = (s for s in out.numbers.trace().series if s.metric not in printed.metrics)
        printed = replace(printed, series=(*printed.series, *beside))
    return printed


def _programs_in(group: int) -> tuple[str, ...]:
    """But for multiprocessing's own helpers, which outlast every script for a moment."""
    programs = []
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, 0)  # Usually the group is empty, and this raises.
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                words = process.cmdline() if os.getpgid(process.pid) == group else []
                if words and "from multiprocessing" not in " ".join(words):
                    programs.append(" ".join(os.path.basename(word)[:40] for word in words[:2]))
    return tuple(programs)


def _ask_to_stop(group: int) -> None:
    """Signal the recorder in each process, and give them a few seconds to write their last."""
    members = []
    with contextlib.suppress(psutil.Error, ProcessLookupError, PermissionError):
        members = [psutil.Process(group), *psutil.Process(group).children(recursive=True)]
        os.killpg(group, signal.SIGUSR2)
    deadline = time.monotonic() + 10
    for member in members:
        with contextlib.suppress(psutil.Error):
            while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def _has_loss(trace: Trace) -> bool:
    return any("loss" in metric for metric in trace.metrics)
