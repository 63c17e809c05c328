"""The device that a probe runs on, and the settings that make its runs repeat."""

from __future__ import annotations

import glob
import os
import random
import re

import numpy
import torch

from lossbisect_probes.builtin.exits import CannotRun

# Another process has the GPU for now, which says nothing about this torch.
_TAKEN = re.compile("out of memory|busy or unavailable")


def choose_device(wanted: str) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not _gpu_is_visible()):
        print("device: cpu")
        return torch.device("cpu")
    # cuBLAS reads this when it starts.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        (torch.ones(1, device="cuda") + 1).item()
    except (AssertionError, RuntimeError) as error:
        if _TAKEN.search(str(error)):
            raise
        why = "CUDA was asked for" if wanted == "cuda" else "this machine has an NVIDIA GPU"
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise CannotRun(
            f"{why}, but torch {torch.__version__} can't use one ({cause}). "
            "Hold a torch that suits the GPU with --with or --base, or pass --device cpu."
        ) from error
    # An operation with no deterministic form should make a run noisy, not impossible.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    print(f"device: cuda ({torch.cuda.get_device_name()})")
    return torch.device("cuda", torch.cuda.current_device())


def _gpu_is_visible() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0")[:1] in ("", "-"):
        return False
    return bool(glob.glob("/dev/nvidia[0-9]*") or torch.cuda.is_available())


def seed_everything(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed)
    torch.manual_seed(seed)
