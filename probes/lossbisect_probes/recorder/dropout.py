"""Dropout under aligned streams: one mask, whichever kernel would have drawn its own.

A mask spans only the last dimension, so padding or reshaping a batch leaves it alone. For attention
weights that dimension is the keys, and to drop a key's weight is to drop its value. So a fused
kernel still runs, without dropout and on masked values, and computes what eager attention does.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from lossbisect_probes.hooks import wrap

_SDPA_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


class Dropout:
    def __init__(self, torch: Any, line_up: Callable[[tuple[int, ...], Any], None]) -> None:
        """`line_up` seeds torch for the dropout of a tensor of that shape, on that device."""
        self.torch = torch
        self.line_up = line_up

    def mask(self, shape: tuple[int, ...], p: float, like: Any) -> Any:
        self.line_up(shape, like.device)
        kept = self.torch.rand(shape[-1:], dtype=self.torch.float32, device="cpu") >= p
        return kept.to(like.device, like.dtype) / ((1 - p) or 1)

    def plain(
        self,
        input: Any,
        p: float = 0.5,
        training: bool = True,
        inplace: bool = False,
        train: bool = True,
    ) -> Any:
        if not (p and training and train):
            return input
        mask = self.mask(tuple(input.shape), p, input)
        return input.mul_(mask) if inplace else input * mask

    def in_sdpa(self, attend: Any, *args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(_SDPA_ARGUMENTS, args)), **kwargs}
        if p := given.pop("dropout_p", 0):
            query, value = given["query"], given["value"]
            mask = self.mask((*query.shape[:-1], value.size(-2)), p, value)
            given["value"] = value * mask[:, None]
        return attend(**given)

    def watch_flash_attention(self, interface: Any) -> None:
        """flash-attn's functions are no torch functions, so no mode hears of them."""
        for lengths in ("", "varlen_"):
            for packing in ("", "kvpacked_", "qkvpacked_"):
                if hasattr(interface, name := f"flash_attn_{lengths}{packing}func"):
                    wrap(interface, name, self.in_flash_attention)

    def in_flash_attention(self, attend: Any, *args: Any, **kwargs: Any) -> Any:
        torch, call = self.torch, inspect.signature(attend).bind(*args, **kwargs)
        given = call.arguments
        if not given.get("dropout_p"):
            return attend(*args, **kwargs)
        name = next(name for name in ("v", "kv", "qkv") if name in given)
        parts = [given[name]] if name == "v" else list(given[name].unbind(-3))
        # Batch, position, head, width; or with `starts`, all the sequences' positions in a row.
        value, query = parts[-1], given.get("q", parts[0])
        starts = given.get("cu_seqlens_k", given.get("cu_seqlens"))
        if starts is None:
            batch, queries, keys = len(value), query.size(1), value.size(1)
            positions = torch.arange(keys, device=value.device)
        else:
            keys = int(given.get("max_seqlen_k", given.get("max_seqlen", 0)))
            batch, queries = len(starts) - 1, int(given.get("max_seqlen_q", keys))
            rows = torch.arange(len(value), device=value.device)
            positions = rows - starts[torch.bucketize(rows, starts, right=True) - 1]
        mask = self.mask((batch, query.size(-2), queries, keys), given["dropout_p"], value)
        parts[-1] = value * mask[positions, None, None]
        given[name] = parts[0] if name == "v" else torch.stack(parts, -3)
        given["dropout_p"] = 0.0
        return attend(*call.args, **call.kwargs)
