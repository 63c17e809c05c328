"""Sending runs to the nodes, and sending them again when a node is lost."""

from __future__ import annotations

import functools
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lossbisect import storage
from lossbisect.environments.build import Builder
from lossbisect.environments.model import Environment
from lossbisect.errors import SetupError
from lossbisect.progress import log
from lossbisect.runs import inputs
from lossbisect.runs.cluster import frames, session, signatures, uploads, worker
from lossbisect.runs.cluster.nodes import Node, Offer, Pool
from lossbisect.runs.machine import Machine
from lossbisect.runs.model import Run, Task
from lossbisect.runs.process import Interrupted

# How many workers a run may lose on nodes that stay alive.
MAX_CRASHES = 3
SURVEY_SECONDS = 60
CANCEL_SECONDS = 5
# How long a run may stand in Ray's queue before the user is told.
QUEUE_SECONDS = 20
_INSTALL = "Install the same lossbisect[ray] on every node."


def survey(device: str) -> list[Offer]:
    """What each node with a CPU has. Raises if one has another lossbisect than this."""
    describe = ray.remote(num_cpus=0, max_retries=1)(worker.describe)
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
    asked = [describe.options(scheduling_strategy=_on(n["NodeID"])).remote(device) for n in nodes]
    ray.wait(asked, num_returns=len(asked), timeout=SURVEY_SECONDS)
    offers = []
    for node, reply in zip(nodes, asked, strict=True):
        name = f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})"
        try:
            facts = json.loads(ray.get(reply, timeout=1))
        except RayTaskError as error:
            cause = str(error.cause).strip().rpartition("\n")[2]
            raise SetupError(f"Ray node {name} can't run lossbisect: {cause}", _INSTALL) from None
        except RayError:
            log.warning("Ray node %s doesn't answer, and is left out.", name)
            continue
        if facts["edition"] != worker.edition():
            raise SetupError(
                f"Ray node {name} has {facts['edition']}, and this is {worker.edition()}.", _INSTALL
            )
        cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        machine = storage.from_plain(Machine, facts["machine"])
        offers.append(Offer(node["NodeID"], name, cpus, gpus, machine, facts["variables"]))
    return offers


class RayExecutor:
    def __init__(
        self,
        builder: Builder,
        machine: Machine,
        nodes: Sequence[Node],
        jobs: int | None,
        hidden: Sequence[Path],
        disconnect: Callable[[], None],
    ) -> None:
        self.machine = machine
        capacity = sum(node.slots for node in nodes)
        self.slots = min(capacity, jobs or capacity)
        self._builder = builder
        self._pool = Pool(nodes, self.slots)
        self._disconnect = disconnect
        self._variables = signatures.portable(os.environ)
        # Ray's own retries would stay on the lost node. max_calls=0 keeps a worker after a task
        # with GPUs, which is safe because only the probe's process touches them.
        self._perform = ray.remote(max_retries=0, max_calls=0)(worker.perform)
        self._files = functools.cache(lambda paths: _ship(uploads.pack_probe(paths, hidden)))
        self._layer = functools.lru_cache(8)(lambda folder: _ship(uploads.pack_layer(folder)))
        self._warn_once = functools.cache(log.warning)
        self._packing = threading.Lock()
        self._cancelled = threading.Event()
        self._running = 0
        self._changed = threading.Condition()

    def close(self) -> None:
        self._cancelled.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._running, 2 * CANCEL_SECONDS)
        self._disconnect()

    def prepare(self, environment: Environment) -> None:
        """Which node will run it isn't known yet."""

    def execute(self, task: Task, folder: Path, alone: bool = False) -> Run:
        with self._changed:
            if self._cancelled.is_set():
                raise Interrupted
            self._running += 1
        try:
            return self._execute(task, folder, alone)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _execute(self, task: Task, folder: Path, alone: bool) -> Run:
        environment, given = task.environment, task.probe.variables
        base = self._builder.base_packages(environment.python)
        with self._packing:
            files, shipped = self._files(uploads.wanted(task.probe))
            layer = self._layer(environment.layer.folder)[0] if environment.layer else None
        while True:
            sent = self._variables
            run = self._place(
                worker.Order(task, self.machine, files, layer, sent, base), folder, alone
            )
            # Only a run shows which variables the probe asks for. The rest never leave here.
            if not (unsent := signatures.unsent(run.variables, {*given, *sent})):
                break
            self._warn_once("The probe reads %s: sending it to the nodes.", ", ".join(unsent))
            with self._packing:
                self._variables = {**self._variables, **unsent}
        read = signatures.restate_inputs(run.inputs, shipped)
        variables = signatures.restate_variables(run.variables, given)
        ours = inputs.sign_variables(variables, os.environ)
        foreign = [p for p in read if p not in shipped and inputs.signature(p) != read[p]]
        foreign += [name for name in variables if variables[name] != ours[name]]
        if foreign:
            self._warn_once("%s differs on the nodes, so these runs won't be reused.", foreign[0])
        return replace(run, inputs=read, variables=variables, folder=None)

    def _place(self, order: worker.Order, folder: Path, alone: bool) -> Run:
        crashed: list[Node] = []
        while True:
            with self._pool.take(avoid=crashed) as node:
                try:
                    run = self._attempt(order, node, folder, alone)
                    # A node that is going down may take the probe first.
                    if run.failure is None or _is_alive(node):
                        return run
                    cause = run.failure.cause
                except RayError as error:
                    if isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                        raise  # Our own bug, with the node's traceback.
                    alone = alone or isinstance(error, OutOfMemoryError)
                    cause = str(error).strip().partition("\n")[0]
                if _is_alive(node):
                    crashed.append(node)
                else:
                    self._pool.retire(node)
            if len(crashed) >= MAX_CRASHES:
                raise SetupError(
                    f"One run lost {MAX_CRASHES} Ray workers, the last on {node.name}: {cause}",
                    "Check that node's memory and Ray's logs, then run the same command.",
                )
            log.warning("  A run was lost on Ray node %s, and is tried again.", node.name)

    def _attempt(self, order: worker.Order, node: Node, folder: Path, alone: bool) -> Run:
        if self._cancelled.is_set():
            raise Interrupted
        shutil.rmtree(folder, ignore_errors=True)
        stream = self._perform.options(
            num_cpus=max(1, int(node.cpus * node.slots)) if alone else node.cpus,
            num_gpus=node.gpus,
            scheduling_strategy=_on(node.id),
        ).remote(order)
        try:
            reply = frames.unpack(self._received(stream, node), folder)
        except BaseException:
            # Not by force: the worker gets a KeyboardInterrupt, and ends its probe itself.
            ray.cancel(stream)
            ray.wait([stream.completed()], timeout=CANCEL_SECONDS)
            raise
        if "error" in reply:
            name, message, hint = reply["error"]
            kind = next(kind for kind in worker.ERRORS if kind.__name__ == name)
            raise kind(f"{message} (on Ray node {node.name})", hint)
        return storage.from_plain(Run, reply["run"])

    def _received(self, stream: Any, node: Node) -> Iterator[bytes]:
        queued, overdue = True, time.monotonic() + QUEUE_SECONDS
        while not self._cancelled.is_set():
            if not ray.wait([stream], timeout=1)[0]:
                session.check_head()
                if queued and time.monotonic() > overdue:
                    self._warn_once("Waiting for Ray node %s. See `ray status`.", node.name)
            elif (reference := next(stream, None)) is None:
                return
            else:
                queued = False
                yield ray.get(reference)
        raise Interrupted


def _ship(upload: uploads.Upload) -> tuple[worker.Shipment, dict[str, str]]:
    try:
        return worker.Shipment(upload.digest, ray.put(upload.frames)), upload.signatures
    except RayError as error:
        raise SetupError(
            f"Ray can't take the files to send to the nodes: {type(error).__name__}.",
            "Check this machine's free disk, and Ray's object store with `ray memory`.",
        ) from error


def _on(node_id: str) -> Any:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _is_alive(node: Node) -> bool:
    session.check_head()
    return any(known["NodeID"] == node.id and known["Alive"] for known in ray.nodes())
