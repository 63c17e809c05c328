"""The hardware that runs happen on. Numbers from different hardware are never compared."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from lossbisect import storage
from lossbisect.errors import SetupError, UsageError


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    driver: str
    capability: str


@dataclass(frozen=True)
class Machine:
    processor: str
    # A digest of the instruction sets, which decide the kernels that torch picks.
    features: str
    threads: int
    # All of one kind. Empty for the CPU.
    gpus: tuple[Gpu, ...] = ()
    gpus_per_run: int = 1

    @property
    def identity(self) -> list[object]:
        gpu = [(g.name, g.driver, self.gpus_per_run) for g in self.gpus[:1]]
        return [self.processor, self.features, self.threads, gpu]

    @property
    def device(self) -> str:
        return f"cuda ({self.gpus[0].name}, driver {self.gpus[0].driver})" if self.gpus else "cpu"


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def this_machine(
    device: str = "auto", threads: int | None = None, gpus_per_run: int = 1
) -> Machine:
    chosen = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)
    if not chosen:
        raise UsageError(f"--device {device} is not known.", "Give auto, cpu, cuda or cuda:N.")
    gpus = [] if device == "cpu" else visible_gpus()
    found = len(gpus)
    if chosen[1]:
        gpus = gpus[int(chosen[1]) :][:1]
    gpus = [gpu for gpu in gpus if gpu.name == gpus[0].name]
    if (device.startswith("cuda") or gpus) and len(gpus) < gpus_per_run:
        raise SetupError(
            f"--device {device} needs {gpus_per_run} GPU(s) that aren't here: "
            f"nvidia-smi and CUDA_VISIBLE_DEVICES show {found}.",
            "Run `lossbisect doctor`, or choose --device cpu.",
        )
    asked = os.environ.get("OMP_NUM_THREADS", "")
    physical = min(len(usable_cores()), psutil.cpu_count(logical=False) or 1)
    threads = threads or (int(asked) if asked.isdigit() else 0) or physical
    details = _cpu_details()
    processor = details.get("model name") or platform.processor() or platform.machine()
    flags = details.get("flags", details.get("Features", "")).split()
    vector = [f for f in flags if f.startswith(("avx", "amx", "sse", "fma", "f16", "sve", "bf16"))]
    return Machine(processor, storage.digest(sorted(vector)), threads, tuple(gpus), gpus_per_run)


def visible_gpus() -> list[Gpu]:
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    query = ["--query-gpu=uuid,name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        done = subprocess.run(
            ["nvidia-smi", *query], capture_output=True, text=True, check=True, timeout=60
        )
        gpus = [Gpu(*map(str.strip, line.split(","))) for line in done.stdout.strip().splitlines()]
    except (OSError, TypeError, subprocess.SubprocessError) as error:
        if not list(Path("/dev").glob("nvidia[0-9]*")):
            return []
        raise SetupError(
            f"This machine has a GPU, but nvidia-smi fails: {error}",
            "Mend the driver, or choose --device cpu.",
        ) from error
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return gpus
    visible = []
    for word in map(str.strip, listed.split(",")):
        if word.isdigit():
            visible += gpus[int(word) :][:1]
        elif word.startswith("MIG-") and gpus:
            visible.append(Gpu(word, f"{gpus[0].name} (MIG)", gpus[0].driver, gpus[0].capability))
        else:
            visible += [gpu for gpu in gpus if word and gpu.uuid.startswith(word)]
    return visible


def _cpu_details() -> dict[str, str]:
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        pairs = (line.partition(":") for line in first.splitlines())
        return {key.strip(): value.strip() for key, _, value in pairs}
    return {}
