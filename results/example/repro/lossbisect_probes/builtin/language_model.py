"""Feeding a causal language model, for the gradients and logits probes."""

from __future__ import annotations

from typing import Any

import torch

from lossbisect_probes.builtin.exits import BadInput
from lossbisect_probes.builtin.loading import Loaded, precision, widen
from lossbisect_probes.builtin.passages import token_rows
from lossbisect_probes.builtin.switches import Switches


def read_text(
    loaded: Loaded, rows: int, length: int, first: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids, and the token that follows each."""
    if length > loaded.longest_input:
        raise BadInput(f"--seq-len {length} is beyond this model's {loaded.longest_input} tokens.")
    ids = torch.tensor(token_rows(loaded.encode, rows, length + 1, first), device=loaded.device)
    return ids[:, :-1].contiguous(), ids[:, 1:].contiguous()


def logits_of(model: Any, ids: torch.Tensor, switches: Switches) -> torch.Tensor:
    with precision(switches, ids.device):
        output = model(input_ids=ids, attention_mask=torch.ones_like(ids))
    return widen(output if torch.is_tensor(output) else output[0])


def cross_entropy(logits: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), following.flatten())
