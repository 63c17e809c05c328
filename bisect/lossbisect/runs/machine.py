"""The hardware that runs happen on. Numbers from different hardware are never compared."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from lossbisect import storage
from lossbisect.errors import SetupError, UsageError
from lossbisect.runs.other_gpus import other_gpu

_MIG_INSTANCE = re.compile(r"MIG +(\S+) +Device +\d+: \(UUID: (MIG-[^)]+)\)")


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    driver: str
    capability: str
    # Its place in nvidia-smi's list. A MIG instance has none.
    number: int | None = None

    @property
    def handle(self) -> str:
        """For CUDA_VISIBLE_DEVICES. DeepSpeed's launcher and some vLLM releases take no UUID."""
        return self.uuid if self.number is None else str(self.number)


@dataclass(frozen=True)
class Machine:
    processor: str
    # A digest of the instruction sets, which decide the kernels that torch picks.
    features: str
    threads: int
    # Those that nvidia-smi lists. If they are shared out, they are all of one kind.
    gpus: tuple[Gpu, ...] = ()
    # None leaves a run all that the user's own shell sees, and 0 hides every GPU.
    gpus_per_run: int | None = 1
    # Where nvidia-smi lists none: the name of any other GPU.
    other_gpu: str = ""

    @property
    def identity(self) -> list[object]:
        return [self.processor, self.features, self.threads, self.device]

    @property
    def device(self) -> str:
        """What one run is given."""
        counts = Counter(gpu.name for gpu in self.gpus[: self.gpus_per_run])
        names = ", ".join(f"{n} x {name}" if n > 1 else name for name, n in counts.items())
        return f"cuda ({names}, driver {self.gpus[0].driver})" if names else self.other_gpu or "cpu"


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def this_machine(
    device: str = "auto", threads: int | None = None, gpus_per_run: int | None = None, jobs: int = 1
) -> Machine:
    """The GPUs are shared out only if `gpus_per_run`, several `jobs` or one device is asked for."""
    chosen = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)
    if not chosen:
        raise UsageError(f"--device {device} is not known.", "Give auto, cpu, cuda or cuda:N.")
    gpus = [] if device == "cpu" else visible_gpus()
    found = len(gpus)
    other = other_gpu() if device != "cpu" and not gpus else ""
    if chosen[1]:
        gpus = gpus[int(chosen[1]) :][:1]
    if gpus and (chosen[1] or gpus_per_run or jobs > 1):
        gpus = [gpu for gpu in gpus if gpu.name == gpus[0].name]
        gpus_per_run = gpus_per_run or max(1, len(gpus) // jobs)
    unlisted = device == "cuda" and other.startswith("cuda")
    if (device.startswith("cuda") or gpus) and len(gpus) < (gpus_per_run or 1) and not unlisted:
        raise SetupError(
            f"--device {device} needs {gpus_per_run or 1} GPU(s) that aren't here: "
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
    each = 0 if device == "cpu" else gpus_per_run if gpus else None
    features = storage.digest(sorted(vector))
    return Machine(processor, features, threads, tuple(gpus), each, other)


def visible_gpus() -> list[Gpu]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not shutil.which("nvidia-smi") or (listed is not None and listed[:1] in ("", "-")):
        return []
    try:
        cards = _cards()
        instances = _mig_instances(cards) if "MIG-" in (listed or "") else []
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        if not list(Path("/dev").glob("nvidia[0-9]*")):
            return []
        raise SetupError(
            f"This machine has a GPU, but nvidia-smi fails: {error}",
            "Mend the driver, or choose --device cpu.",
        ) from error
    return cards if listed is None else _listed_gpus(listed, cards, instances)


def _nvidia_smi(*arguments: str) -> list[str]:
    done = subprocess.run(
        ["nvidia-smi", *arguments], capture_output=True, text=True, check=True, timeout=60
    )
    return done.stdout.strip().splitlines()


def _cards() -> list[Gpu]:
    query, form = "--query-gpu=uuid,name,driver_version", "--format=csv,noheader"
    try:
        lines = _nvidia_smi(f"{query},compute_cap", form)
    except subprocess.CalledProcessError:  # Driver 470 and older don't know the last field.
        lines = [f"{line}, [N/A]" for line in _nvidia_smi(query, form)]
    cards = []
    for index, line in enumerate(lines):
        uuid, name, driver, capability = map(str.strip, line.split(","))
        cards.append(Gpu(uuid, name, driver, capability.replace("[N/A]", "unknown"), index))
    return cards


def _mig_instances(cards: list[Gpu]) -> list[Gpu]:
    """Named with their size, since instances of two sizes are two kinds of hardware."""
    instances, card = [], None
    for line in _nvidia_smi("-L"):
        card = next((each for each in cards if f"UUID: {each.uuid})" in line), card)
        if card and (found := _MIG_INSTANCE.search(line)):
            instances.append(_instance(card, found[2], f"MIG {found[1]}"))
    return instances


def _instance(card: Gpu, uuid: str, kind: str) -> Gpu:
    return replace(card, uuid=uuid, name=f"{card.name} ({kind})", number=None)


def _listed_gpus(listed: str, cards: list[Gpu], instances: list[Gpu]) -> list[Gpu]:
    """As CUDA reads the list: up to the first entry that doesn't name exactly one device."""
    visible: list[Gpu] = []
    for word in map(str.strip, listed.split(",")):
        if word.isdecimal():
            named = cards[int(word) :][:1]
        elif word.startswith("MIG-GPU-"):  # The older form, which nvidia-smi no longer lists.
            parents = (card for card in cards if word.startswith(f"MIG-{card.uuid}/"))
            named = [_instance(card, word, "MIG") for card in parents]
        else:
            named = [gpu for gpu in (*cards, *instances) if word and gpu.uuid.startswith(word)]
        if len(named) != 1 or named[0] in visible:
            break
        visible += named
    return visible


def _cpu_details() -> dict[str, str]:
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        pairs = (line.partition(":") for line in first.splitlines())
        return {key.strip(): value.strip() for key, _, value in pairs}
    return {}
