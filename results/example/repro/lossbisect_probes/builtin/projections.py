"""A few numbers that move when tensors do, even if their norm stays the same."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable

import torch

import lossbisect_probes

_COUNT = 4
_CHUNK = 1 << 22


def log_projections(metric: str, tensors: Iterable[tuple[str, torch.Tensor]], step: int) -> float:
    """Log `<metric>_projection_1` and onwards, and return the norm of all the tensors together.

    Each is exp(z), where z is the sum of the values under fixed random signs, over their norm.
    z is of order 1 and may lie near 0, but exp(z) does not, and its relative change is about the
    relative error of the tensors.
    """
    parts = [_project(name, tensor) for name, tensor in sorted(tensors, key=lambda each: each[0])]
    squares, *sums = torch.stack(parts).sum(0).tolist()
    norm = math.sqrt(squares)
    for number, total in enumerate(sums, 1):
        value = math.exp(total / norm) if norm else 1.0
        lossbisect_probes.log(f"{metric}_projection_{number}", value, step=step)
        print(f"step {step} {metric}_projection_{number}: {value!r}")
    return norm


def _project(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """The sum of squares, then the signed sums."""
    totals = torch.zeros(1 + _COUNT, dtype=torch.float64)
    if not tensor.numel():
        return totals
    matrix = tensor.detach().reshape(-1, tensor.shape[-1] if tensor.dim() else 1)
    # An element's sign is its row's times its column's, so no large random tensor is needed.
    rows, columns = _signs(f"{name} rows", len(matrix)), _signs(f"{name} columns", matrix.shape[1])
    height = max(1, _CHUNK // matrix.shape[1])
    for block, signs in zip(matrix.split(height), rows.split(height)):
        wide = block.to("cpu", torch.float64)
        totals[0] += wide.square().sum()
        totals[1:] += (wide @ columns * signs).sum(0)
    return totals


def _signs(key: str, length: int) -> torch.Tensor:
    # A hash, unlike a generator, is the same under every torch and numpy and every seed.
    noise = bytearray(hashlib.shake_128(key.encode()).digest(length * _COUNT))
    bits = torch.frombuffer(noise, dtype=torch.uint8).reshape(length, _COUNT) % 2
    return bits.to(torch.float64) * 2 - 1
