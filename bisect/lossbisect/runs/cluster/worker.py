"""What happens on a node: one run, built from the pins in that node's own cache."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.sources import local_folder, read_sources
from lossbisect.environments.build import Builder
from lossbisect.environments.pythons import Python, base_python, find_python
from lossbisect.errors import (
    Breach,
    Inconclusive,
    LossbisectError,
    NoShield,
    SetupError,
    Untestable,
    UsageError,
)
from lossbisect.runs import watchdog
from lossbisect.runs.cluster import frames, signatures
from lossbisect.runs.local import LocalExecutor
from lossbisect.runs.machine import Machine, this_machine, visible_gpus
from lossbisect.runs.model import Task
from lossbisect.runs.probe import Probe
from lossbisect.runs.probes_package import probes_identity
from lossbisect.runs.scratch import roomiest_disk

# The errors that keep their type on the way back, the most specific first.
ERRORS = (Inconclusive, Breach, NoShield, Untestable, UsageError, SetupError, LossbisectError)


@dataclass(frozen=True)
class Shipment:
    """An upload in Ray's object store, which a node fetches only if its cache lacks it."""

    digest: str
    reference: Any


@dataclass(frozen=True)
class Order:
    task: Task
    machine: Machine
    files: Shipment
    layer: Shipment | None
    # The driver's variables that apply on every node.
    variables: dict[str, str]
    # With --base: the versions of the packages that the driver has there.
    base: dict[str, str]


def edition() -> str:
    return f"lossbisect {version('lossbisect')} with probes {probes_identity()}"


def describe(device: str) -> bytes:
    """This node's hardware. Every version must answer this call, for the driver to check it."""
    with mock.patch.dict(os.environ):
        # Ray sets both for each task. The node was started with its raylet's.
        for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"):
            os.environ.pop(name, None)
        with contextlib.suppress(KeyError, psutil.Error):
            raylet = psutil.Process(os.getppid())
            os.environ["CUDA_VISIBLE_DEVICES"] = raylet.environ()["CUDA_VISIBLE_DEVICES"]
        machine = this_machine("cpu" if device == "cpu" else "auto")
    facts = {"machine": storage.to_plain(machine), "variables": signatures.portable(os.environ)}
    return json.dumps({"edition": edition(), **facts}).encode()


def perform(order: Order) -> Iterator[bytes]:
    """The run's files, and a last frame that holds the run or an error."""
    # Ray doesn't tell the driver when a task leaves its queue.
    yield frames.frame(started=True)
    try:
        cache = Cache()
        with cache.in_use(), cache.draft() as draft:
            root, folder = draft / "files", draft / "run"
            folder.mkdir()
            run = _run(order, cache, root, folder)
            log = (folder / "log.txt").read_bytes()
            (folder / "log.txt").write_bytes(log.replace(bytes(root), b""))
            yield from frames.of_folder(folder)
            # Without the root, each shipped path is the driver's own again.
            yield frames.frame(run=json.loads(run.replace(json.dumps(str(root))[1:-1], "")))
    except LossbisectError as error:
        kind = next(kind for kind in ERRORS if isinstance(error, kind))
        yield frames.frame(error=[kind.__name__, error.message, error.hint])
    except OSError as error:
        hint = "Check that node's free disk and its LOSSBISECT_CACHE_DIR."
        yield frames.frame(error=[SetupError.__name__, str(error), hint])


def _run(order: Order, cache: Cache, root: Path, folder: Path) -> str:
    builder = Builder(cache, read_sources())
    environment = order.task.environment
    for pin in environment.pins:
        if pin.url and (file := local_folder(pin.url)) and not file.exists():
            raise SetupError(f"{file} is not on {socket.gethostname()}.", "Copy it to every node.")
    layer = environment.layer
    if layer and order.layer:
        layer = replace(layer, folder=_receive(order.layer, cache))
    environment = replace(environment, python=_python(order, builder), layer=layer)
    # A copy for each run, since a probe may write there through an absolute path.
    shutil.copytree(_receive(order.files, cache), root)
    task = replace(order.task, environment=environment, probe=_moved(order.task.probe, root))
    task.probe.folder.mkdir(parents=True, exist_ok=True)
    machine = _assigned(order.machine)
    # This executor serves one run, which gains nothing from preloading torch.
    variables = {**_without_ray(), **order.variables, "LOSSBISECT_NO_PRELOAD": "1"}
    with (
        mock.patch.dict(os.environ, variables, clear=True),
        _guarded_scratch(cache) as scratch,
        contextlib.closing(LocalExecutor(builder, machine, scratch_in=scratch)) as executor,
    ):
        run = executor.execute(task, folder)
    # The node's interpreter and cache follow from the pins.
    tooling = (*cache.folders, Path(environment.python.path).parents[1] / "lib")
    read = {
        path: signature
        for path, signature in run.inputs.items()
        if Path(path).is_relative_to(root) or not any(map(Path(path).is_relative_to, tooling))
    }
    return json.dumps(storage.to_plain(replace(run, inputs=read)))


def _receive(shipment: Shipment, cache: Cache) -> Path:
    def fetch(entry: Path) -> None:
        frames.unpack(ray.get(shipment.reference), entry)

    return cache.ensure("probes", f"upload-{shipment.digest}", fetch)


def _python(order: Order, builder: Builder) -> Python:
    wanted = order.task.environment.python
    if not wanted.packages:
        with contextlib.suppress(SetupError):
            return find_python(wanted.version, download=False)
        return find_python(wanted.short)
    with contextlib.suppress(UsageError):
        python = base_python(wanted.path)
        if python.minor == wanted.minor and builder.base_packages(python) == order.base:
            return python
    raise SetupError(
        f"--base {wanted.path} is missing, or holds other packages than on the driver.",
        "Install the same at that path on every node.",
    )


def _moved(probe: Probe, root: Path) -> Probe:
    """The probe with the driver's paths, in its words too, leading to the copy under `root`."""
    own = "|".join(re.escape(str(path)) for path in (probe.folder, *probe.scripts))
    pattern = re.compile(rf"(?<![^\s'\"=:,])(?=(?:{own})(?![^\s'\"/:,;]))")

    def move(text: str) -> str:
        return pattern.sub(lambda _: str(root), text)

    return replace(
        probe,
        target=move(probe.target),
        arguments=tuple(map(move, probe.arguments)),
        folder=Path(f"{root}{probe.folder}"),
        project=tuple(Path(f"{root}{folder}") for folder in probe.project),
        variables={name: move(value) for name, value in probe.variables.items()},
    )


def _assigned(machine: Machine) -> Machine:
    """The machine with the GPUs that Ray gave this task, and put in CUDA_VISIBLE_DEVICES."""
    if not machine.gpus:
        return machine
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=",".join(map(str, ray.get_gpu_ids()))):
        gpus = visible_gpus()
    kind = machine.gpus[0]
    if [(g.name, g.driver) for g in gpus] != [(kind.name, kind.driver)] * (
        machine.gpus_per_run or 1
    ):
        raise SetupError(
            f"Ray assigned {', '.join(g.name for g in gpus) or 'no real GPU'}, "
            f"but the other runs use {kind.name}.",
            "Start Ray on that node with CUDA_VISIBLE_DEVICES naming real GPUs of one model.",
        )
    return replace(machine, gpus=tuple(gpus))


def _without_ray() -> dict[str, str]:
    home = os.path.dirname(ray.__file__) + os.sep
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_") and name not in ("PYTHONPATH", "PYTHONBREAKPOINT")
    }
    # Ray may preload its own memory allocator.
    preloaded = re.split("[: ]", kept.pop("LD_PRELOAD", ""))
    others = ":".join(path for path in preloaded if path and not path.startswith(home))
    return {**kept, "LD_PRELOAD": others} if others else kept


@contextlib.contextmanager
def _guarded_scratch(cache: Cache) -> Iterator[Path]:
    """A watchdog that is no child of this process, since Ray kills those with a lost worker."""
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="lb-", dir=roomiest_disk(cache)))
    detached = "import os\nif os.fork(): os._exit(0)\n" + Path(watchdog.__file__).read_text()
    with (
        subprocess.Popen(
            [sys.executable, "-c", detached, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        ),
    ):
        yield Path(scratch)
