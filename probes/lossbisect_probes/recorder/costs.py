"""What a run costs, taken with next to no cost of its own: its steps' times, and its memory.

It stands in for the hooks that record numbers, which would be measured along with the probe.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from types import FrameType
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder.journal import Journal

_SAMPLE_SECONDS = 0.004
# By device, in bytes.
_gpu_peaks: dict[int, int] = {}


def watch(journal: Journal) -> None:
    clock = _StepClock()

    def report() -> None:
        peaks = {"memory": _peak(), "gpu": _gpu(), "process": os.getpid()}
        journal.write("costs", steps=clock.steps, times=clock.first_and_last(), **peaks)

    journal.summaries.append(report)
    after_import("torch", lambda torch: _time_steps(journal, clock))
    if journal.settings.measure == "memory":
        after_import("torch", _keep_gpu_peaks)
    if journal.settings.inspect and journal.settings.measure != "failure":
        _profile(journal)


class _StepClock:
    """When the first and the last step ended on their device, which runs behind Python."""

    def __init__(self) -> None:
        self.steps = 0
        self.times: list[float] = []
        self.events: list[Any] = []

    def tick(self, device: Any, is_timed: bool) -> None:
        backend: Any = getattr(sys.modules["torch"], device.type, None)
        if is_timed and device.type == "cuda":
            if backend.is_current_stream_capturing():  # The step is only noted for a CUDA graph.
                return
            # To wait at every step would hide the cost of a release that starts to do so.
            event = backend.Event(enable_timing=True)
            event.record(backend.current_stream(device))
            self.events[1:] = [event]
            if not self.steps:
                event.synchronize()
        elif is_timed and hasattr(backend, "synchronize"):
            backend.synchronize()
        self.steps += 1
        self.times[1:] = [time.monotonic()]

    def first_and_last(self) -> list[float]:
        if len(self.events) < 2:
            return self.times
        self.events[1].synchronize()
        return [self.times[0], self.times[0] + self.events[0].elapsed_time(self.events[1]) / 1000]


def _time_steps(journal: Journal, clock: _StepClock) -> None:
    first: list[int] = []

    def stepped(optimizer: Any, args: Any, kwargs: Any) -> None:
        device = optimizer.param_groups[0]["params"][0].device
        if not first:
            first.append(id(optimizer))
            journal.write("device", kind=device.type)
        if first == [id(optimizer)]:
            clock.tick(device, is_timed=journal.settings.measure == "time")
            if clock.steps == journal.settings.max_steps:
                journal.stop()

    optimizers = sys.modules["torch.optim.optimizer"]
    if hasattr(optimizers, "register_optimizer_step_post_hook"):  # From torch 2.0 on.
        optimizers.register_optimizer_step_post_hook(stepped)


def _peak() -> int:
    """In bytes. Unlike getrusage's figure, it doesn't start from that of the parent process."""
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return 0


def _gpu() -> int:
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return 0
    for number in range(cuda.device_count()):
        _gpu_peaks[number] = max(_gpu_peaks.get(number, 0), cuda.max_memory_allocated(number))
    return sum(_gpu_peaks.values())


def _keep_gpu_peaks(torch: Any) -> None:
    """Some trainers reset the allocator's peak at every step, so it is read before they do."""

    def reset(original: Any, *args: Any, **kwargs: Any) -> Any:
        _gpu()
        return original(*args, **kwargs)

    for name in ("cuda", "cuda.memory", "accelerator", "accelerator.memory"):
        if hasattr(owner := sys.modules.get(f"torch.{name}"), "reset_peak_memory_stats"):
            wrap(owner, "reset_peak_memory_stats", reset)


def _profile(journal: Journal) -> None:
    """Charge each rise of the clock, or of the memory, to the package's functions on the stack."""
    settings, main = journal.settings, threading.get_ident()
    prefixes = tuple(root + name for root in settings.installed for name in settings.modules)
    charged: dict[tuple[str, int, str], float] = {}

    def reading() -> float:
        return time.monotonic() if settings.measure == "time" else _peak() + _gpu()

    def sample() -> None:
        sys.settrace(None)
        before = reading()
        while True:
            time.sleep(_SAMPLE_SECONDS)
            frame: FrameType | None = sys._current_frames().get(main)
            rise, before = (now := reading()) - before, now
            while frame is not None:
                code = frame.f_code
                if code.co_filename.startswith(prefixes):
                    key = code.co_filename, code.co_firstlineno, code.co_name
                    charged[key] = charged.get(key, 0.0) + rise
                    rise /= 2  # A caller is a suspect too, and a lesser one.
                frame = frame.f_back

    def report() -> None:
        journal.write("profile", charged=[[*key, rise] for key, rise in charged.copy().items()])

    journal.summaries.append(report)
    threading.Thread(target=sample, daemon=True).start()


def show_stack(frame: FrameType | None) -> None:
    """Where a process stood when it was told to stop, for the log of a run that hangs."""
    import traceback

    stack = "".join(traceback.format_stack(frame))
    os.write(2, f"\nStopped at (most recent call last):\n{stack}".encode(errors="replace"))
