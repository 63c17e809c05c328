"""The environment variables that a probe sees."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from lossbisect import storage
from lossbisect.environments.model import Environment
from lossbisect.runs.scratch import temporary_folder

# They would bring in or ask for other code than the environment's, or make a lone probe wait for
# peers.
_DROPPED = frozenset(
    """PYTHONPATH PYTHONHOME PYTHONSTARTUP PYTHONUSERBASE PYTHONINSPECT PYTHONSAFEPATH
    VIRTUAL_ENV CONDA_PREFIX RANK LOCAL_RANK WORLD_SIZE FORCE_COLOR
    HF_HUB_ENABLE_HF_TRANSFER""".split()  # noqa: SIM905
)
_PRIVATE_FOLDERS = (
    "HF_DATASETS_CACHE",
    "HF_MODULES_CACHE",
    "HF_METRICS_CACHE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "MPLCONFIGDIR",
    "TRACKIO_DIR",
    "COMET_OFFLINE_DIRECTORY",
)
# Libraries read these, and they can change a number.
_NUMERIC = tuple(
    """ACCELERATE_ ATEN_ CUBLAS CUDNN DNNL_ DS_ FLASH_ATTENTION MKL_ NCCL_ NPY_ NVIDIA_TF32 ONEDNN_
    OPENBLAS_ PYTORCH_ TORCH TRANSFORMERS_ USE_ LD_PRELOAD LD_LIBRARY_PATH XLA_ JAX_
    TF_ PYTHONOPTIMIZE""".split()  # noqa: SIM905
)


def inherited() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _DROPPED}
    # Older releases of `datasets` know only a variable of their own.
    return {"HF_DATASETS_OFFLINE": "1", **kept} if is_offline(kept) else kept


def is_offline(variables: Mapping[str, str]) -> bool:
    """Whether `datasets` is told to do without the hub."""
    names = ("HF_DATASETS_OFFLINE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
    value = next(filter(None, map(variables.get, names)), "")
    return value.upper() in ("1", "ON", "YES", "TRUE")


def private_folder(scratch: Path, variable: str) -> Path:
    return scratch / variable.lower()


def numeric(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name.startswith(_NUMERIC)}


def compiled_in(folder: Path, environment: Environment) -> dict[str, str]:
    """Where libraries keep what is slow to make again. The user's own such caches stay closed."""
    # torch knows an extension by its name alone, so each environment gets its own.
    layer = environment.layer and environment.layer.identity
    key = storage.digest(environment.python.short, environment.versions, layer, environment.patch)
    return {
        "TORCH_EXTENSIONS_DIR": str(folder / f"extensions-{key}"),
        "CUDA_CACHE_PATH": str(folder / "cuda"),
        "HF_XET_CACHE": str(folder / "xet"),
    }


def isolating(scratch: Path, threads: int) -> dict[str, str]:
    """What keeps runs apart from each other, and alike."""
    return {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        **{name: str(private_folder(scratch, name)) for name in _PRIVATE_FOLDERS},
        **{f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")},
        # MKL would otherwise use fewer threads on fewer cores, and so sum in another order.
        "MKL_DYNAMIC": "FALSE",
        # A notebook's kernel names a backend that only it has, and one with windows would wait.
        "MPLBACKEND": "agg",
        "TMPDIR": str(temporary_folder(scratch)),
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONNOUSERSITE": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONIOENCODING": "utf-8",
    }
