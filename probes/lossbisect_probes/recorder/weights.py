"""One number for the weights at the end of a run, since no loss shows the last update."""

from __future__ import annotations

import math
import os
import weakref
from typing import Any

from lossbisect_probes.recorder.journal import Journal

_CHUNK = 1 << 22
_HELD = "_lossbisect_weights"


def widest(torch: Any, tensor: Any) -> Any:
    """In float64, or in float32 on a device that has none, such as Apple's."""
    try:
        return tensor.to(torch.float64)
    except (TypeError, RuntimeError) as error:
        if "out of memory" in str(error):  # Another precision would look like another result.
            raise
        return tensor.float()


class Weights:
    def __init__(self, torch: Any, journal: Journal) -> None:
        self.torch = torch
        self.journal = journal
        self.process = os.getpid()
        # Of each optimizer in the latest step.
        self.latest: list[_Norms] = []

    def before_update(self, optimizer: Any, parameters: list[Any], new_step: bool) -> None:
        if new_step:
            self.latest.clear()
        if not isinstance(held := vars(optimizer).get(_HELD), _Held):
            held = vars(optimizer)[_HELD] = _Held(self, parameters)
        held.parameters, self.process = parameters, os.getpid()
        if held.norms not in self.latest:
            self.latest.append(held.norms)

    def record(self) -> None:
        """The change of the norm, which a small update moves by a far larger part than the norm."""
        latest, self.latest = self.latest, []
        if latest and self.journal.steps and self.process == os.getpid():
            change = sum(self.last_norm(norms) - norms.first for norms in latest)
            self.journal.record(self.journal.steps, {"weight_norm_change": change})

    def last_norm(self, norms: _Norms) -> float:
        held = norms.held()
        parameters = held.parameters if held else [weak() for weak in norms.outliving]
        return norms.last if any(p is None for p in parameters) else self.norm(parameters)

    def norm(self, parameters: list[Any]) -> float:
        torch, squares = self.torch, []
        with self.journal.own_work(), torch.no_grad():
            for parameter in parameters:
                plain = type(parameter.data) is torch.Tensor and parameter.layout == torch.strided
                if plain and parameter.is_floating_point() and not parameter.is_meta:
                    for chunk in parameter.detach().reshape(-1).split(_CHUNK):
                        exact = widest(torch, chunk)
                        squares.append(torch.dot(exact, exact))
            return math.sqrt(math.fsum(map(float, squares)))


class _Norms:
    """What is known of an optimizer's parameters. It keeps none of them alive."""

    def __init__(self, held: _Held, first: float) -> None:
        self.held = weakref.ref(held)
        self.first = self.last = first
        self.outliving: list[weakref.ref[Any]] = []


class _Held:
    """Kept inside an optimizer, to measure its parameters just before they may be freed."""

    def __init__(self, weights: Weights, parameters: list[Any]) -> None:
        self.weights, self.parameters = weights, parameters
        self.norms = _Norms(self, weights.norm(parameters))

    def __del__(self) -> None:
        if self.norms in self.weights.latest and self.weights.process == os.getpid():
            self.norms.last = self.weights.norm(self.parameters)
            self.norms.outliving = [weakref.ref(parameter) for parameter in self.parameters]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the optimizer starts without it."""
        return tuple, ()
