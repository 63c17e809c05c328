"""One process's record: JSON Lines, written as things happen so that a kill loses nothing."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from lossbisect_probes.recorder.settings import Settings

MAX_LOGGED_ELEMENTS = 1024


class Journal:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Finished steps.
        self.steps = 0
        # Whether the probe has called backward or made an optimizer.
        self.training = False
        # True inside the recorder's own torch calls, which the experiments must leave alone.
        self.busy = False
        # Called when the first step ends and when the process does, to write what they gathered.
        self.summaries: list[Callable[[], None]] = []
        self._logged: dict[str, int] = {}
        self._noted: set[str] = set()
        # Among the processes of one training. None for a process that is alone.
        self.rank: int | None = None
        self._pid = 0
        self._stem = ""
        self._files: dict[str, int] = {}

    def append(self, suffix: str, data: bytes) -> None:
        """Add to one of this process's files."""
        if self._pid != os.getpid():
            self._pid, self._files = os.getpid(), {}
            self._stem = os.path.join(self.settings.journal, f"{time.time_ns()}-{self._pid}")
        if suffix not in self._files:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._files[suffix] = os.open(f"{self._stem}.{suffix}", flags, 0o600)
        while data:
            data = data[os.write(self._files[suffix], data) :]

    def write(self, event: str, **fields: Any) -> None:
        self.append("jsonl", (json.dumps({"event": event, **fields}) + "\n").encode())

    def become(self, rank: int) -> None:
        self.rank = rank
        self.write("rank", rank=rank)

    def take_rank_from_variables(self) -> None:
        rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK", "")
        if self.rank is None and rank.isdecimal() and os.environ.get("WORLD_SIZE", "1") != "1":
            self.become(int(rank))

    def record(self, step: int, values: dict[str, float], ended: float | None = None) -> None:
        """`ended` is the time, for the values of a training step."""
        self.take_rank_from_variables()  # A script may set them itself.
        self.write("values", step=step, values=values, rank=self.rank, time=ended)

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.write("note", text=text)

    def log(self, metric: str, value: Any, step: int | None) -> None:
        plain = value.tolist() if hasattr(value, "tolist") else value
        values = dict(_elements(str(metric), plain))
        if len(values) > MAX_LOGGED_ELEMENTS:
            raise ValueError(
                f"log({metric!r}) got {len(values)} numbers, and takes up to "
                f"{MAX_LOGGED_ELEMENTS}. Log a slice or a few sums."
            )
        position = self._logged[metric] = self._logged.get(metric, 0) + 1
        step = position if step is None else int(step)
        limit = self.settings.max_steps
        if limit is not None and step > limit and not self.training:
            self.stop()
        self.record(step, values)
        if position == 1:
            self.summarise()

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        before, self.busy = self.busy, True
        try:
            yield
        finally:
            self.busy = before

    def summarise(self) -> None:
        for summary in self.summaries:
            summary()
        if self.training:
            self.write("training")

    def stop(self) -> None:
        """End the process at once, so that the script's saving and uploading never run."""
        self.summarise()
        self.write("stopped")
        os._exit(0)


def _elements(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, (list, tuple)):
        for index, element in enumerate(value):
            yield from _elements(f"{name}[{index}]", element)
    else:
        yield name, float(value)
