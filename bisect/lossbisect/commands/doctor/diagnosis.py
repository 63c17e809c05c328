"""`doctor`: what this machine offers, and what would get in a run's way."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from lossbisect.cache import Cache
from lossbisect.candidates.index import Index
from lossbisect.candidates.sources import read_sources, without_credentials
from lossbisect.commands.options import Options
from lossbisect.commands.session import open_session
from lossbisect.environments.cuda import cuda_of, mismatch
from lossbisect.environments.pythons import installed_pythons
from lossbisect.environments.resolve import exact_version, name_of
from lossbisect.errors import SetupError
from lossbisect.runs.isolation import choice
from lossbisect.runs.machine import Gpu, this_machine, visible_gpus
from lossbisect.runs.other_gpus import other_gpu
from lossbisect_probes.shield.project import Project
from lossbisect_probes.shield.ways import WAYS

# One torch with its CUDA libraries, unpacked, and room to work.
_ENOUGH_DISK = 10e9


@dataclass(frozen=True)
class Diagnosis:
    # "device", "driver", "pythons", "index", "cache", "disk", "isolation" and perhaps "torch".
    facts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def doctor(options: Options | None = None) -> Diagnosis:
    """Trouble with the machine is a warning. Only bad input raises, as `UsageError`."""
    options, found = options or Options(), Diagnosis()
    gpus = _device(found)
    found.facts["pythons"] = ", ".join(python.version for python in installed_pythons())
    try:
        cache = Cache()
        _index(found, cache, options.package)
        _disk(found, cache)
        _isolation(found, options)
        if options.requirements or options.requirement_files or options.base:
            _torch(found, options, gpus)
    except SetupError as error:
        found.warnings.append(_one_line(error))
    return found


def _one_line(error: SetupError) -> str:
    return without_credentials(f"{error.message} {error.hint}".strip())


def _device(found: Diagnosis) -> list[Gpu]:
    try:
        gpus = visible_gpus()
    except SetupError as error:
        gpus = []
        found.warnings.append(_one_line(error))
    machine = this_machine("cpu")
    cards = [f"cuda:{n} {g.name} (compute capability {g.capability})" for n, g in enumerate(gpus)]
    cpu = f"cpu {machine.processor}, {machine.threads} threads"
    found.facts["device"] = "; ".join(filter(None, [*(cards or [other_gpu()]), cpu]))
    found.facts["driver"] = gpus[0].driver if gpus else "no NVIDIA GPU is visible"
    return gpus


def _index(found: Diagnosis, cache: Cache, package: str) -> None:
    sources = read_sources()
    places = (*sources.indexes, *sources.find_links)
    where = ", ".join(without_credentials(place or "the default index") for place in places)
    try:
        releases = Index(sources, cache).fetch(canonicalize_name(package))
    except SetupError as error:
        found.facts["index"] = f"{where}: not reachable"
        found.warnings.append(_one_line(error))
        return
    state = "offline" if sources.offline else "reachable"
    dated = any(release.uploaded for release in releases)
    times = f", {'with' if dated else 'without'} upload times" * bool(releases)
    found.facts["index"] = f"{where}: {state}, {len(releases)} releases of {package}{times}"
    if not releases:
        found.warnings.append(
            f"No release of {package} was found. Check uv's index settings, or point "
            "UV_FIND_LINKS at a folder of wheels."
        )
    elif not dated and not sources.offline:
        found.warnings.append(
            "Without upload times, an old release gets today's dependencies. "
            "Hold those of its day with --with or --with-file."
        )


def _disk(found: Diagnosis, cache: Cache) -> None:
    entries, free = cache.entries(), shutil.disk_usage(cache.root).free
    size = sum(entry.size for entry in entries)
    found.facts["cache"] = f"{cache.root}: {len(entries)} entries, {size / 1e9:.1f} GB"
    found.facts["disk"] = f"{free / 1e9:.1f} GB free"
    if free < _ENOUGH_DISK:
        found.warnings.append(
            "One torch takes 5 GB or more of disk. Free some (`lossbisect cache prune`), or move "
            "the cache (LOSSBISECT_CACHE_DIR)."
        )


def _isolation(found: Diagnosis, options: Options) -> None:
    folder = (options.folder or Path.cwd()).resolve()
    found.facts["isolation"] = WAYS[choice.best_way(Project(folder, (folder,)))]
    if found.facts["isolation"] == "links":
        found.warnings.append(
            "Nothing here shields your files, so a script of your own runs only with "
            "LOSSBISECT_ISOLATION=links. Built-in probes run as usual."
        )


def _torch(found: Diagnosis, options: Options, gpus: list[Gpu]) -> None:
    """Resolves the stack, and installs nothing."""
    with open_session("doctor", replace(options, device="cpu", out=None), "gradients") as session:
        catalog = session.catalog
        requested = catalog.chooser.requested
        versions = dict(catalog.builder.base_packages(requested.python)) if requested.python else {}
        # A package that needs --build mustn't keep the answer back, and torch decides it alone.
        own = tuple(r for r in requested.requirements if name_of(r) == "torch")
        # Where the choice of torch is ours, this shows the one that a run would get.
        gpu = gpus[0] if gpus and not any(map(exact_version, own)) else None
        catalog.chooser.requested = replace(
            requested, requirements=own, build=(), declared=(), gpu=gpu
        )
        pins = catalog.chooser.for_requirements((), None).environment().versions
    if versions.get("torch") != pins["torch"]:
        versions = pins
    cuda = cuda_of(versions)
    found.facts["torch"] = versions["torch"] + (f", for CUDA {cuda[0]}.{cuda[1]}" if cuda else "")
    for gpu in {gpu.name: gpu for gpu in gpus}.values():
        if unfit := mismatch(versions, gpu):
            found.warnings.append(
                f"{unfit.reason} Hold {unfit.wanted or 'a CUDA build of'} torch with --with, "
                "or use the machine's own with --base."
            )
        elif cuda is None:
            found.warnings.append(
                f"torch {versions['torch']} names no CUDA version, so whether it suits the "
                f"{gpu.name} is unknown."
            )
