"""The numbers that may go into a draft: small ones, and the sizes of a tiny model."""

from __future__ import annotations

import math
import re

VOCABULARY = 64
# Special tokens are numbered from 0, and made-up ones start here.
FIRST_ORDINARY_TOKEN = 8
WINDOW = 8
# A larger number could be an account's or an amount, so only its magnitude is kept.
_LARGEST_KEPT = 1024

# The most that an argument may be, by its name. The first that matches counts.
_LIMITS = (
    (r"(^|_)(head_dim|d_kv|kv_channels)$", 8),
    (r"(intermediate_size|ffn_dim|ffn_hidden_size|d_ff|n_inner|hidden_dim)$", 64),
    (r"(hidden_size|n_embd|d_model|embed_dim|embedding_size|projection_dim|proj_dim|^dim)$", 32),
    (r"^(num_.*layers|n_layers?|(en|de)coder_layers)$", 2),
    (r"(heads|n_head|num_.*experts)$", 4),
    (r"batch_size$|^num_train_epochs$", 2),
    (r"^(gradient_accumulation_steps|max_steps)$", 4),
    (r"^max_new_tokens$", 8),
    (r"^max_length$", 64),
)


def is_size(name: str) -> bool:
    """Whether a model or a training could be large without this argument."""
    return name.endswith("vocab_size") or _limit(name) is not None


def shrunk(name: str, number: float) -> float:
    if name.endswith("vocab_size"):
        return VOCABULARY
    if not math.isfinite(number):
        return number
    limit = _limit(name)
    if limit and number >= 1:
        # Powers of two divide each other, as the heads must a width.
        is_a_count = re.search("^max_|batch|steps|epochs", name)
        return min(limit, int(number) if is_a_count else _power_of_two_below(number))
    if abs(number) > _LARGEST_KEPT:
        return type(number)(math.copysign(_power_of_two_below(abs(number)), number))
    return number if isinstance(number, int) else float(f"{number:.3g}")


def _limit(name: str) -> int | None:
    return next((most for pattern, most in _LIMITS if re.search(pattern, name)), None)


def _power_of_two_below(number: float) -> int:
    return 1 << (int(number).bit_length() - 1)
