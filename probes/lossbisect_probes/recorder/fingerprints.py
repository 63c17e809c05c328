"""Fingerprints of all that flows through the steps around a divergence, streamed to disk."""

from __future__ import annotations

import ctypes
import zlib
from typing import Any

from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.modules import Listener, ModuleWatcher, dtype_name, tensors_in
from lossbisect_probes.recorder.steps import Observer
from lossbisect_probes.recorder.weights import widest

MAX_FINGERPRINTS = 200_000
# A prime, so that no layout of rows lines up with the projection's period.
_WIDTH = 4093
_ROWS_AT_ONCE = 256
_PROJECTIONS = 4


class Inspector(Listener, Observer):
    def __init__(self, torch: Any, journal: Journal, watcher: ModuleWatcher) -> None:
        self.torch = torch
        self.journal = journal
        self.watcher = watcher
        self.written = 0
        self.inputs: list[list[dict[str, Any]]] = []
        self.parameter_names: dict[int, str] = {}
        self.columns = self.noise(torch.Generator().manual_seed(0), _WIDTH)

    def noise(self, generator: Any, rows: int) -> Any:
        torch = self.torch
        shape = (rows, _PROJECTIONS)
        drawn = torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")
        return widest(torch, drawn)

    def fingerprint(self, tensor: Any) -> dict[str, Any]:
        """A hash for equality, and projections for the size of a difference.

        Unlike a mean or a norm, projections move under a permutation or a sign flip.
        """
        torch = self.torch
        flat = tensor.detach().reshape(-1)
        generator = torch.Generator().manual_seed(1)
        checksum = 0
        projections = widest(torch, torch.zeros(_PROJECTIONS, device="cpu"))
        for chunk in flat.split(_WIDTH * _ROWS_AT_ONCE) if flat.numel() else ():
            values = widest(torch, chunk.cpu()).contiguous()
            size = values.element_size() * values.numel()
            memory = (ctypes.c_char * size).from_address(values.data_ptr())
            checksum = zlib.crc32(memory, checksum)
            # Masks hold infinities or the dtype's minimum, which would drown everything else.
            values = values.nan_to_num(1e9).clamp(-1e9, 1e9)
            rows = torch.nn.functional.pad(values, (0, -values.numel() % _WIDTH)).view(-1, _WIDTH)
            projections += (
                rows @ self.columns.to(rows.dtype) * self.noise(generator, len(rows))
            ).sum(0)
        return {
            "dtype": dtype_name(tensor.dtype),
            "shape": list(tensor.shape),
            "hash": checksum,
            "projections": projections.tolist(),
        }

    def fingerprints(self, value: Any) -> list[dict[str, Any]]:
        torch = self.torch
        return [
            self.fingerprint(tensor)
            for tensor in tensors_in(torch, value)
            if type(tensor.data) is torch.Tensor
            and tensor.layout == torch.strided
            and not (tensor.is_meta or tensor.is_complex() or tensor.is_nested)
            and not tensor.is_quantized
        ]

    @property
    def watching(self) -> bool:
        """The first step that differs, and the one before, whose update may be the cause."""
        step = self.journal.steps + 1
        wanted = self.journal.settings.inspect
        return wanted - 1 <= step <= wanted and self.written < MAX_FINGERPRINTS

    def emit(self, what: str, name: str, tensors: list[dict[str, Any]], **fields: Any) -> None:
        self.written += 1
        step = self.journal.steps + 1
        self.journal.write(
            "fingerprint", what=what, step=step, name=name, tensors=tensors, **fields
        )

    def new_model(self, model: Any) -> None:
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if id(parameter) in self.parameter_names:
                    continue
                path = f"{self.watcher.names.get(id(module))}.{name}"
                self.parameter_names[id(parameter)] = path
                if not self.torch.nn.parameter.is_lazy(parameter):
                    tensors = self.fingerprints(parameter)
                    self.emit("initial weights", path, tensors, module_class=type(module).__name__)

    def before_call(self, module: Any, inputs: Any, outermost: bool) -> None:
        watching = self.watching or (not self.journal.training and self.written < MAX_FINGERPRINTS)
        given = self.fingerprints(inputs) if watching else []
        del self.inputs[len(self.watcher.running) :]
        self.inputs.append(given)
        if outermost and watching:
            generators = [self.torch, *[self.torch.cuda] * self.torch.cuda.is_initialized()]
            self.emit(
                "random state", "", self.fingerprints([g.get_rng_state() for g in generators])
            )
            self.emit("input batch", self.watcher.names[id(module)], given)

    def after_call(self, module: Any, output: Any) -> None:
        depth = len(self.watcher.running)
        if depth < len(self.inputs) and (self.inputs[depth] or self.watching):
            self.emit(
                "module output",
                self.watcher.names[id(module)],
                self.fingerprints(output),
                inputs=self.inputs[depth],
                module_class=type(module).__name__,
                callers=[type(caller).__name__ for caller in reversed(self.watcher.running)],
            )

    def before_backward(self, loss: Any) -> None:
        if self.watching:
            self.emit("loss", "", self.fingerprints(loss))

    def before_update(self, parameters: list[Any], rates: list[float]) -> None:
        if self.watching:
            # Reversed, which is roughly the order in which the backward pass reaches them.
            for name, parameter in reversed(self.named(parameters)):
                self.emit("gradient", name, self.fingerprints(parameter.grad))
            distinct = self.torch.tensor(sorted(set(rates)), dtype=self.torch.float64, device="cpu")
            self.emit("learning rate", "", self.fingerprints(distinct))

    def after_step(self, parameters: list[Any]) -> None:
        if self.watching:
            for name, parameter in self.named(parameters):
                self.emit("optimizer update", name, self.fingerprints(parameter))

    def named(self, parameters: list[Any]) -> list[tuple[str, Any]]:
        order = {key: position for position, key in enumerate(self.parameter_names)}
        ordered = sorted(parameters, key=lambda parameter: order.get(id(parameter), len(order)))
        return [
            (self.parameter_names.get(id(parameter), f"parameter {position}"), parameter)
            for position, parameter in enumerate(ordered)
        ]
