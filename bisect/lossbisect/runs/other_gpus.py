"""The GPUs that nvidia-smi doesn't list. A machine's count as one device."""

from __future__ import annotations

import contextlib
import os
import platform
from pathlib import Path

_DEVICES = Path("/dev")
_AMD_DEVICE = Path("/dev/kfd")
_AMD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_AMD_LISTS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def other_gpu() -> str:
    """How to name the device, or nothing if there is none."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return "mps (Apple GPU)"
    return _amd() or _unlisted_nvidia()


def _unlisted_nvidia() -> str:
    """CUDA needs no nvidia-smi, and many containers have none."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        count = len(list(_DEVICES.glob("nvidia[0-9]*")))
    else:
        count = 0 if listed[:1] in ("", "-") else listed.count(",") + 1
    return f"cuda ({count} GPU(s) that nvidia-smi doesn't list)" if count else ""


def _amd() -> str:
    hidden = any(os.environ.get(name, "0")[:1] in ("", "-") for name in _AMD_LISTS)
    if hidden or not os.access(_AMD_DEVICE, os.R_OK | os.W_OK):
        return ""
    models = sorted(set(filter(None, map(_amd_model, _AMD_NODES.glob("*/properties")))))
    return f"rocm (AMD {', '.join(models)})" if models else ""


def _amd_model(properties: Path) -> str:
    """The kernel lists processors as nodes too, and refuses those that a container may not use."""
    with contextlib.suppress(OSError, ValueError):
        facts = {name: int(n) for name, n in map(str.split, properties.read_text().splitlines())}
        if facts.get("simd_count"):
            target = facts.get("gfx_target_version")
            return (
                f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}" if target else "GPU"
            )
    return ""
