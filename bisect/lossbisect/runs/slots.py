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
    # Its share, as CUDA_VISIBLE_DEVICES takes them. None leaves the user's variables as they are.
    gpus: tuple[str, ...] | None
    # Empty when there are too few to give each run its own.
    cores: tuple[int, ...]
    # The machine's, as in `Machine.device`.
    device: str

    @property
    def may_fork(self) -> bool:
        """No GPU's runtime survives a fork."""
        return self.device == "cpu"

    @property
    def variables(self) -> dict[str, str]:
        if self.gpus is None:
            return {"LOSSBISECT_DEVICE": "auto"}
        return {
            "CUDA_VISIBLE_DEVICES": ",".join(self.gpus),
            # The numbers are nvidia-smi's. By itself, CUDA would count from the fastest card.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "LOSSBISECT_DEVICE": "cuda" if self.gpus else "cpu",
        }


class Slots:
    def __init__(self, machine: Machine, jobs: int) -> None:
        each, handles = machine.gpus_per_run, tuple(gpu.handle for gpu in machine.gpus)
        devices = jobs if machine.device == "cpu" else len(handles) // each if each else 1
        self.count = min(jobs, devices)
        cores = usable_cores()
        share = len(cores) // self.count
        private = self.count > 1 and share >= machine.threads
        self._slots = [
            Slot(
                None if each is None else handles[n * each : (n + 1) * each],
                tuple(cores[n * share : (n + 1) * share]) if private else (),
                machine.device,
            )
            for n in range(self.count)
        ]
        self._busy: set[int] = set()
        # The runs that have the machine to themselves, or wait for that.
        self._alone = 0
        self._memory = psutil.virtual_memory().available
        self._limit = self.count
        self._changed = threading.Condition()
        # Whether runs have got in each other's way, so that they now take turns.
        self.collided = False

    def take_turns(self) -> None:
        with self._changed:
            self._limit, self.collided = 1, True

    def saw_memory(self, peak: int) -> None:
        """From now on, run no more at once than fit in memory at this size."""
        with self._changed:
            self._limit = max(1, min(self._limit, int(0.8 * self._memory / max(peak, 1))))

    @contextlib.contextmanager
    def take(self, alone: bool) -> Iterator[Slot]:
        """With `alone`, it is the first slot, and no other run is under way until this one ends."""

        def has_room() -> bool:
            return not self._busy if alone else not self._alone and len(self._busy) < self._limit

        with self._changed:
            self._alone += alone
            self._changed.wait_for(has_room)
            number = min(set(range(self.count)) - self._busy)
            self._busy.add(number)
        try:
            yield self._slots[number]
        finally:
            with self._changed:
                self._busy.remove(number)
                self._alone -= alone
                self._changed.notify_all()
