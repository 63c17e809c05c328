"""The loss and the gradient norm of each step, taken from torch itself."""

from __future__ import annotations

import atexit
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

from lossbisect_probes.hooks import wrap
from lossbisect_probes.recorder import compiling
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.weights import Weights

# Set on a scaled loss, to the loss that it was made from.
_UNSCALED = "_lossbisect_unscaled"
_CLIPPERS = ("clip_grad_norm_", "clip_grads_with_norm_")
# cuBLAS counts a dot product's elements in 32 bits.
_LONGEST_DOT = 1 << 30


class Observer:
    """Told of each stage of a step."""

    def made_optimizer(self, parameters: list[Any]) -> None: ...

    def before_backward(self, loss: Any) -> None: ...

    def before_update(self, parameters: list[Any], rates: list[float]) -> None: ...

    def after_step(self, parameters: list[Any]) -> None: ...


class StepRecorder:
    def __init__(self, torch: Any, journal: Journal, observers: Sequence[Observer]) -> None:
        self.torch = torch
        self.journal = journal
        self.observers = observers
        self.last_step = journal.settings.steps
        self.has_optimizer = False
        self.losses: list[float] = []
        self.backwards = 0
        self.norm_before_clipping: float | None = None
        # The ids of the parameters clipped since the last backward call.
        self.clipped: set[int] = set()
        self.in_backward = False
        self.in_step = False
        self.first_step_ended = 0.0
        self.watched: set[type] = set()
        self.weights = Weights(torch, journal)

    def install(self) -> None:
        torch = self.torch
        wrap(torch.autograd, "backward", self.backward)
        wrap(torch.optim.Optimizer, "__init__", self.make_optimizer)
        for owner in (torch.nn.utils, torch.nn.utils.clip_grad):
            for name in _CLIPPERS:
                if hasattr(owner, name):
                    wrap(owner, name, self.clip)
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        wrap(scaler, "scale", self.scale)
        wrap(scaler, "update", self.update_scale)
        atexit.register(self.finish)

    def backward(self, original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if self.in_backward:  # Gradient checkpointing calls backward from inside backward.
            return original(tensors, *args, **kwargs)
        self.stop_if_far_enough()
        self.journal.training = True
        self.backwards += 1
        self.clipped.clear()
        roots = list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]
        roots = [root for root in roots if isinstance(root, self.torch.Tensor)]
        with self.journal.own_work():
            for root in roots:
                if root.numel() == 1:
                    loss = getattr(root, _UNSCALED, root).detach()
                    self.losses.append(float(loss.item()))
                    for observer in self.observers:
                        observer.before_backward(loss)
            leaves = [] if self.has_optimizer else _leaves(roots)
        self.in_backward = True
        try:
            result = original(tensors, *args, **kwargs)
        finally:
            self.in_backward = False
        if not self.has_optimizer:
            self.end_step(leaves, self.begin_update(leaves, []))
        return result

    def make_optimizer(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self.has_optimizer = self.journal.training = True
        if type(optimizer) not in self.watched:
            self.watched.add(type(optimizer))
            wrap(type(optimizer), "step", self.step)
        with self.journal.own_work():
            for observer in self.observers:
                observer.made_optimizer(_parameters(optimizer))

    def step(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self.in_step:
            return original(optimizer, *args, **kwargs)
        parameters = _parameters(optimizer)
        rates = [float(group.get("lr") or 0) for group in optimizer.param_groups]
        norm = self.begin_update(parameters, rates) if self.backwards else None
        if not _sharded(parameters):
            trained = [parameter for parameter in parameters if parameter.requires_grad]
            self.weights.before_update(optimizer, trained, new_step=bool(self.backwards))
        self.in_step = True
        try:
            result = original(optimizer, *args, **kwargs)
        finally:
            self.in_step = False
        # With no backward since the last step, this is a second optimizer finishing that step.
        if self.backwards:
            if norm is None:  # A closure ran the backward pass.
                norm = self.begin_update(parameters, rates)
            self.end_step(parameters, self.unscaled(norm, optimizer))
        return result

    def unscaled(self, norm: float | None, optimizer: Any) -> float | None:
        """GradScaler leaves it to a fused optimizer to unscale, and to skip an overflow."""
        if not getattr(optimizer, "_step_supports_amp_scaling", False):
            return norm
        if getattr(optimizer, "found_inf", False):
            return math.inf
        scale = getattr(optimizer, "grad_scale", None)
        if norm is None or scale is None or self.norm_before_clipping is not None:
            return norm
        return norm / float(scale)

    def clip(self, original: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        if compiling.is_tracing():
            return original(parameters, *args, **kwargs)
        parameters = [parameters] if isinstance(parameters, self.torch.Tensor) else list(parameters)
        norm = self.gradient_norm([p for p in parameters if id(p) not in self.clipped])
        self.clipped.update(map(id, parameters))
        if norm is not None:
            self.norm_before_clipping = math.hypot(self.norm_before_clipping or 0.0, norm)
        return original(parameters, *args, **kwargs)

    def scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        if scaled is not outputs and isinstance(scaled, self.torch.Tensor):
            setattr(scaled, _UNSCALED, outputs.detach())
        return scaled

    def update_scale(self, original: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if self.backwards and scaler.is_enabled():  # It skipped the optimizer on an overflow.
            self.end_step([], math.inf)
        return original(scaler, *args, **kwargs)

    def begin_update(self, parameters: list[Any], rates: list[float]) -> float | None:
        with self.journal.own_work():
            for observer in self.observers:
                observer.before_update(parameters, rates)
        if self.norm_before_clipping is not None:
            return self.norm_before_clipping
        return self.gradient_norm(parameters)

    def gradient_norm(self, parameters: list[Any]) -> float | None:
        torch = self.torch
        with self.journal.own_work(), torch.no_grad():
            gradients = [p.grad for p in parameters if p.grad is not None]
            if _sharded(parameters):
                self.journal.note(
                    "Gradients are sharded across processes, so grad_norm and the parameters' "
                    "gradients are not recorded. The loss is."
                )
                return None
            squares: dict[Any, list[Any]] = {}
            for gradient in gradients:
                dense = gradient.coalesce().values() if gradient.is_sparse else gradient
                flat = (torch.view_as_real(dense) if dense.is_complex() else dense).reshape(-1)
                for part in flat.split(_LONGEST_DOT) if len(flat) > _LONGEST_DOT else [flat]:
                    part = part.float() if part.element_size() < 4 else part
                    # On a CPU, dot is both faster than torch's norm and ten times as accurate.
                    squares.setdefault(part.device, []).append(torch.dot(part, part))
            # Each read waits for its GPU, so they are made together.
            read = [square for some in squares.values() for square in torch.stack(some).tolist()]
            # fsum, so that the order of the parameters plays no part.
            return math.sqrt(math.fsum(read)) if read else None

    def end_step(self, parameters: list[Any], norm: float | None) -> None:
        journal = self.journal
        values = {"loss": sum(self.losses)} if self.losses else {}
        if norm is not None:
            values["grad_norm"] = norm
        journal.record(journal.steps + 1, values, time.monotonic())
        with journal.own_work():
            for observer in self.observers:
                observer.after_step(parameters)
        journal.steps += 1
        self.losses, self.backwards, self.norm_before_clipping = [], 0, None
        if journal.steps == 1:
            journal.summarise()
            self.first_step_ended = time.monotonic()
        if journal.steps == journal.settings.max_steps:
            self.weights.record()
            journal.stop()

    def stop_if_far_enough(self) -> None:
        if self.last_step is None or self.journal.steps < self.last_step:
            return
        patient = time.monotonic() - self.first_step_ended < self.journal.settings.patience
        # Ranks would each read their own clock, and one that stops alone hangs the others.
        distributed = self.torch.distributed
        if patient and not (distributed.is_available() and distributed.is_initialized()):
            self.last_step *= 10
        else:
            self.journal.stop()

    def finish(self) -> None:
        self.weights.record()
        # An optimizer that never stepped leaves each backward call as a step.
        if self.journal.steps == 0:
            for step, loss in enumerate(self.losses, 1):
                self.journal.record(step, {"loss": loss})


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _sharded(parameters: list[Any]) -> bool:
    if "deepspeed.runtime.zero" in sys.modules and not any(
        type(p).__name__ == "Parameter" for p in parameters
    ):
        return bool(parameters)
    return any(
        type(p).__name__ in ("DTensor", "FlatParameter")
        or hasattr(p, "_fsdp_flattened")
        or hasattr(p, "_is_flat_param")
        for p in parameters
    )


def _leaves(roots: list[Any]) -> list[Any]:
    """The tensors that a backward pass from `roots` gives gradients to."""
    pending = [root.grad_fn for root in roots]
    seen, leaves = set(), []
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if hasattr(node, "variable"):
                leaves.append(node.variable)
            pending.extend(following for following, _ in node.next_functions)
    return leaves
