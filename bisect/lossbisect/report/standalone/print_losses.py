"""Prints each step's loss, and stops after REPRO_MAX_STEPS.

It changes no number, unless REPRO_DETERMINISTIC asks for repeatable kernels as the search did.
Under the name sitecustomize.py, Python loads this into every process that the probe starts.
"""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any

from lossbisect_probes.hooks import after_import


class Losses:
    """A step is an optimizer step, or a backward call where there is no optimizer."""

    def __init__(self) -> None:
        self.step = 0
        self.pending: list[float] = []
        self.optimizers: set[type] = set()
        self.running: set[str] = set()

    def watch(self, torch: Any) -> None:
        self._after(torch.autograd, "backward", self._backward)
        self._after(torch.optim.Optimizer, "__init__", self._new_optimizer)
        scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
        self._after(scaler, "scale", self._scaled)

    def _after(self, owner: Any, name: str, then: Any) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def watched(*args: Any, **kwargs: Any) -> Any:
            # Checkpointing calls backward within backward, and optimizers wrap one another.
            if name in self.running:
                return original(*args, **kwargs)
            self.running.add(name)
            try:
                result = original(*args, **kwargs)
            finally:
                self.running.discard(name)
            then(result, [*args, *kwargs.values()])
            return result

        setattr(owner, name, watched)

    def _new_optimizer(self, _: None, arguments: list[Any]) -> None:
        kind = type(arguments[0])
        if kind not in self.optimizers:
            self.optimizers.add(kind)
            self._after(kind, "step", self._end_step)

    def _scaled(self, scaled: Any, arguments: list[Any]) -> None:
        if hasattr(scaled, "detach"):
            scaled.unscaled_loss = arguments[1].detach()

    def _backward(self, _: None, arguments: list[Any]) -> None:
        losses = arguments[0] if isinstance(arguments[0], (list, tuple)) else arguments[:1]
        for loss in losses:
            unscaled: Any = getattr(loss, "unscaled_loss", loss)
            self.pending.append(unscaled.detach().sum().item())
        if not self.optimizers:
            self._end_step()

    def _end_step(self, *_: Any) -> None:
        if not self.pending:
            return
        self.step += 1
        rank = f" rank {os.environ['RANK']}" if "RANK" in os.environ else ""
        print(f"[repro]{rank} step {self.step} loss {sum(self.pending)!r}", flush=True)
        self.pending.clear()
        if self.step == int(os.environ.get("REPRO_MAX_STEPS", "0")):
            Path(os.environ["REPRO_STOPPED"]).touch()
            raise SystemExit(0)


def _ask_for_repeatable_kernels(torch: Any) -> None:
    from lossbisect_probes import determinism

    determinism.ask_for(torch, lambda note: print(f"[repro] {note}", flush=True))


if __name__ == "sitecustomize":
    if os.environ.get("REPRO_DETERMINISTIC"):
        after_import("torch", _ask_for_repeatable_kernels)
    after_import("torch", Losses().watch)
