"""Sharing this machine's GPUs, cores and memory between runs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from lossbisect.runs.machine import Machine, usable_cores


@dataclass(frozen=True)
class Slot:
    gpus: tuple[str, ...]
    # Empty when there are too few to give each run its own.
    cores: tuple[int, ...]


class Slots:
    def __init__(self, machine: Machine, jobs: int) -> None:
        each = machine.gpus_per_run
        self.count = min(jobs, len(machine.gpus) // each) if machine.gpus else jobs
        cores = usable_cores()
        share = len(cores) // self.count
        private = self.count > 1 and share >= machine.threads
        self._free = [
            Slot(
                tuple(gpu.uuid for gpu in machine.gpus[n * each : (n + 1) * each]),
                tuple(cores[n * share : (n + 1) * share]) if private else (),
            )
            for n in reversed(range(self.count))
        ]
        self._memory = psutil.virtual_memory().available
        self._limit = self.count
        self._changed = threading.Condition()

    def saw_memory(self, peak: int) -> None:
        """From now on, run no more at once than fit in memory at this size."""
        with self._changed:
            self._limit = max(1, min(self._limit, int(0.8 * self._memory / max(peak, 1))))

    @contextlib.contextmanager
    def take(self, alone: bool) -> Iterator[Slot]:
        with self._changed:
            if alone:
                self._limit = 1
            self._changed.wait_for(lambda: self.count - len(self._free) < self._limit)
            slot = self._free.pop()
        try:
            yield slot
        finally:
            with self._changed:
                self._free.append(slot)
                self._changed.notify_all()
