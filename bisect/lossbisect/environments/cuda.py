"""Whether a torch build suits a GPU and its driver, judged without downloading torch."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol
from urllib.parse import unquote

Number = tuple[int, int]

# For each major version of CUDA: the oldest driver that runs it, and the oldest GPU it supports.
_OLDEST: dict[int, tuple[int, Number]] = {
    10: (410, (3, 0)),
    11: (450, (3, 5)),
    12: (525, (5, 0)),
    13: (580, (7, 5)),
}
# From each compute capability on: the first CUDA that has kernels for it. Those for 10.0 also run
# on 10.3, and those for 12.0 on 12.1: see DEVICE_REQUIREMENT in torch/cuda/__init__.py.
_FIRST_CUDA: dict[Number, Number] = {
    (0, 0): (0, 0),
    (8, 0): (11, 0),
    (9, 0): (11, 8),
    (10, 0): (12, 8),
    (11, 0): (13, 0),
    (12, 0): (12, 8),
}


class Card(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def driver(self) -> str: ...
    @property
    def capability(self) -> str: ...


@dataclass(frozen=True)
class Mismatch:
    reason: str
    # Which releases of torch may do better. None if it takes another build.
    wanted: Literal["newer", "older"] | None


def cuda_of(versions: Mapping[str, str]) -> Number | None:
    """The CUDA that torch was built for, from its local tag or the libraries pinned beside it."""
    if tag := re.search(r"\+cu(\d\d)(\d)", unquote(versions.get("torch", ""))):
        return int(tag[1]), int(tag[2])
    libraries = (v for n, v in versions.items() if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", n))
    return max(filter(None, map(_number, libraries)), default=None)


def mismatch(versions: Mapping[str, str], gpu: Card) -> Mismatch | None:
    """What is known to keep these packages' torch from using the GPU, if anything."""
    version, cuda = unquote(versions.get("torch", "")), cuda_of(versions)
    without = f"torch {version} is built without CUDA, so it can't use the {gpu.name}."
    if re.search(r"\+(cpu|rocm|xpu)", version):
        return Mismatch(without, None)
    if cuda is None:
        # For Arm, a plain release that brings no CUDA libraries has none inside it either.
        plain = re.fullmatch(r"[\d.]+", version) and platform.machine() == "aarch64"
        return Mismatch(without, "newer") if plain else None
    built = f"torch {version} is built for CUDA {cuda[0]}.{cuda[1]}"
    driver, oldest_gpu = _OLDEST.get(min(cuda[0], max(_OLDEST)), (0, (0, 0)))
    if (installed := _number(gpu.driver)) and installed[0] < driver:
        needs = f"which needs driver {driver} or newer, and this one is {gpu.driver}"
        return Mismatch(f"{built}, {needs}.", "older")
    if capability := _number(gpu.capability):
        card = f"the {gpu.name} (compute capability {gpu.capability})"
        first = _FIRST_CUDA[max(known for known in _FIRST_CUDA if known <= capability)]
        if cuda < first:
            return Mismatch(f"{built}, and {card} needs {first[0]}.{first[1]} or newer.", "newer")
        # From CUDA 12.8, torch's wheels lack Maxwell and Pascal. Only 2.8 to 2.10 have Volta.
        if cuda >= (12, 8):
            release = _number(version) or (0, 0)
            volta = (2, 8) <= release < (2, 11)
            oldest_gpu = max(oldest_gpu, (7, 0) if volta else (7, 5))
        if capability < oldest_gpu:
            return Mismatch(f"{built}, and has no kernels for {card}.", "older")
    return None


def _number(text: str) -> Number | None:
    found = re.match(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None
