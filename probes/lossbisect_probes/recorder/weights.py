"""One number for the weights at the end of a run, since no loss shows the last update."""

from __future__ import annotations

import math
import os
import weakref
from typing import Any

from lossbisect_probes.recorder.journal import Journal

_CHUNK = 1 << 22


class Weights:
    def __init__(self, torch: Any, journal: Journal) -> None:
        self.torch = torch
        self.journal = journal
        self.process = os.getpid()
        self.initial: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
        # Of each optimizer in the latest step: its first norm and its parameters. Earlier ones are
        # let go, so that a script can free its models.
        self.latest: dict[int, tuple[float, list[Any]]] = {}

    def before_update(self, optimizer: Any, parameters: list[Any], new_step: bool) -> None:
        if new_step:
            self.latest.clear()
        if optimizer not in self.initial:
            self.initial[optimizer] = self.norm(parameters)
        self.process = os.getpid()
        self.latest[id(optimizer)] = self.initial[optimizer], parameters

    def record(self) -> None:
        """The change of the norm, which a small update moves by a far larger part than the norm."""
        if self.latest and self.journal.steps and self.process == os.getpid():
            change = sum(self.norm(weights) - first for first, weights in self.latest.values())
            self.journal.record(self.journal.steps, {"weight_norm_change": change})

    def norm(self, parameters: list[Any]) -> float:
        torch, squares = self.torch, []
        with self.journal.own_work(), torch.no_grad():
            for parameter in parameters:
                plain = type(parameter.data) is torch.Tensor and parameter.layout == torch.strided
                if plain and parameter.is_floating_point() and not parameter.is_meta:
                    for chunk in parameter.detach().reshape(-1).split(_CHUNK):
                        exact = chunk.to(torch.float64)
                        squares.append(torch.dot(exact, exact))
            return math.sqrt(math.fsum(map(float, squares)))
