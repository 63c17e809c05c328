"""Asking for an attention implementation and kernel, and checking which really ran."""

from __future__ import annotations

import importlib.util
import os
import re
from dataclasses import dataclass
from typing import Any, Callable, TypeVar

import torch
import transformers

from lossbisect_probes.builtin.exits import CannotRun
from lossbisect_probes.builtin.switches import Switches

T = TypeVar("T")

_SDPA_FLAGS = {
    "math": "enable_math_sdp",
    "efficient": "enable_mem_efficient_sdp",
    "flash": "enable_flash_sdp",
    "cudnn": "enable_cudnn_sdp",
}


@dataclass(frozen=True)
class Ran:
    attention: str
    sdpa_kernel: str | None


def attention_arguments(switches: Switches, config: Any, device: torch.device) -> dict[str, Any]:
    """What to pass to `from_pretrained`."""
    wanted = switches.attention
    if wanted == "flash_attention_2":
        if device.type != "cuda":
            raise CannotRun("flash_attention_2 needs a CUDA device, and this run is on the CPU.")
        if switches.dtype not in ("bfloat16", "float16") and switches.autocast == "off":
            raise CannotRun("flash_attention_2 needs --dtype bfloat16 or float16, or --autocast.")
        if not importlib.util.find_spec("flash_attn"):
            raise CannotRun("flash-attn is missing; add --with flash-attn --build flash-attn.")
    if wanted != "default" and hasattr(config, "_attn_implementation"):
        return {"attn_implementation": wanted}
    if wanted in ("default", "eager"):
        return {}
    if wanted != "sdpa" and hasattr(transformers.PreTrainedModel, "_supports_flash_attn_2"):
        return {"use_flash_attention_2": True}
    raise CannotRun(f"transformers {transformers.__version__} has no {wanted} attention.")


def restrict_sdpa(kernel: str, device: torch.device) -> None:
    """Leave torch no other kernel to fall back on. Despite their home, the flags bind CPUs too."""
    if kernel == "default":
        return
    if kernel in ("efficient", "cudnn") and device.type != "cuda":
        raise CannotRun(f"the {kernel} SDPA kernel needs CUDA, and this run is on the CPU.")
    if not hasattr(torch.backends.cuda, _SDPA_FLAGS[kernel]):
        raise CannotRun(f"torch {torch.__version__} has no {kernel} SDPA kernel.")
    for name, flag in _SDPA_FLAGS.items():
        if hasattr(torch.backends.cuda, flag):
            getattr(torch.backends.cuda, flag)(name == kernel)


def watch_attention(forward: Callable[[], T], switches: Switches) -> tuple[T, Ran]:
    """Run `forward` under the profiler, and refuse if it ran something other than was asked."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        with torch.autograd.profiler.profile() as profile:
            output = forward()
    except RuntimeError as error:
        if not re.search("No available kernel|No viable backend", str(error)):
            raise
        raise CannotRun(
            f"torch {torch.__version__}'s {switches.sdpa_kernel} SDPA kernel doesn't take this "
            "model's dtype, mask or shapes."
        ) from error
    ran = _identify({event.name() for event in profile.kineto_results.events()}, switches)
    print(f"attention: {ran.attention}" + (f" ({ran.sdpa_kernel})" if ran.sdpa_kernel else ""))
    # To replace the attention is often a wrapper's whole purpose.
    if switches.wrap == "none" and switches.attention not in ("default", ran.attention):
        raise CannotRun(f"{switches.attention} attention was asked for, but {ran.attention} ran.")
    if switches.sdpa_kernel not in ("default", ran.sdpa_kernel):
        if ran.sdpa_kernel:
            raise CannotRun(f"the {ran.sdpa_kernel} kernel ran in place of {switches.sdpa_kernel}.")
        if switches.attention in ("default", "sdpa"):
            raise CannotRun(
                f"no SDPA kernel was seen to run, so --sdpa-kernel {switches.sdpa_kernel} had no "
                "effect. Add --attention sdpa, or --attention eager for a reference without one."
            )
    return output, ran


def _identify(operators: set[str], switches: Switches) -> Ran:
    sdpa = " ".join(name for name in operators if name.startswith("aten::_scaled_dot_product"))
    if sdpa:
        return Ran("sdpa", "+".join(name for name in _SDPA_FLAGS if f"_{name}" in sdpa) or None)
    if any(re.search("flash_?attn", name, re.IGNORECASE) for name in operators):
        return Ran("flash_attention_2", None)
    # These two generate kernels whose names say nothing.
    if switches.wrap in ("compile", "deepspeed-kernels"):
        return Ran(switches.wrap, None)
    return Ran("eager", None)
