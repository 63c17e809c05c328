"""Repeatable attention, which deterministic algorithms under `warn_only` do not give."""

from __future__ import annotations

from typing import Any

import torch

_FUSED_ATTENTION = ("ScaledDotProductFlashAttention", "ScaledDotProductEfficientAttention")


def avoid_cudnn_attention() -> None:
    """It has no deterministic backward pass, and recent torch prefers it on recent cards."""
    if hasattr(torch.backends.cuda, "enable_cudnn_sdp"):
        torch.backends.cuda.enable_cudnn_sdp(False)


def make_attention_repeat(*losses: torch.Tensor) -> None:
    """Have the fused attention behind `losses` take its deterministic backward pass.

    Under `warn_only` it warns and keeps its racing one, so that is lifted just while it runs.
    """
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    if not (torch.are_deterministic_algorithms_enabled() and lenient):
        return

    def insist(*_gradients: Any) -> None:
        torch.use_deterministic_algorithms(True)

    def relent(*_gradients: Any) -> None:
        torch.use_deterministic_algorithms(True, warn_only=True)

    pending, seen = [loss.grad_fn for loss in losses], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending.extend(following for following, _ in node.next_functions)
            if node.name().startswith(_FUSED_ATTENTION):
                node.register_prehook(insist)
                node.register_hook(relent)
