"""Choosing nodes of one kind of hardware, and sharing them between runs."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from lossbisect import storage
from lossbisect.errors import SetupError
from lossbisect.progress import log
from lossbisect.runs.machine import Machine


@dataclass(frozen=True)
class Offer:
    """What a node has."""

    id: str
    name: str
    # Ray's counts, which may be merely logical.
    cpus: int
    gpus: int
    # Its real hardware, with a thread for each physical core.
    machine: Machine
    # Its own variables that can change a number.
    variables: dict[str, str]


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    slots: int
    # What each run asks Ray for.
    cpus: float
    gpus: int


def choose(
    offers: Sequence[Offer], device: str, threads: int | None, gpus_per_run: int
) -> tuple[Machine, list[Node]]:
    """The kind with the most GPUs or, where no node has enough real ones, the most CPUs."""
    if not offers:
        raise SetupError("No node of the Ray cluster offers a CPU.", "See `ray status`.")
    real = [o for o in offers if min(o.gpus, len(o.machine.gpus)) >= gpus_per_run]
    if not real and (device == "cuda" or any(o.gpus and o.machine.gpus for o in offers)):
        raise SetupError(
            f"--device {device} needs {gpus_per_run} GPU(s) on one node, and no node of the Ray "
            "cluster has that many real ones.",
            "Check nvidia-smi on the nodes, lower --gpus-per-run, or choose --device cpu.",
        )
    logical = not real and device != "cpu" and any(offer.gpus for offer in offers)
    if logical:
        log.warning("The cluster's GPUs are only logical, so the probes run on the CPU.")
    kinds: dict[str, list[Offer]] = {}
    for offer in real or [replace(o, machine=replace(o.machine, gpus=())) for o in offers]:
        identity = replace(offer.machine, threads=0, gpus_per_run=1).identity
        kinds.setdefault(storage.digest(identity, offer.variables), []).append(offer)
    kind = max(sorted(kinds), key=lambda k: sum(o.gpus if real else o.cpus for o in kinds[k]))
    chosen = kinds[kind]
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = threads or (int(asked) if asked.isdigit() else 0)
    threads = threads or min(min(offer.cpus, offer.machine.threads) for offer in chosen)
    # The kind stands in the identity, so these runs are never mixed with stored local ones.
    each = gpus_per_run if real else None if chosen[0].machine.other_gpu else 0
    machine = replace(chosen[0].machine, features=kind, threads=threads, gpus_per_run=each)
    nodes = []
    for offer in chosen:
        gpus = gpus_per_run if (real or logical) and offer.gpus >= gpus_per_run else 0
        slots = offer.gpus // gpus if gpus else max(1, offer.cpus // threads)
        slots = 1 if machine.other_gpu else slots
        # Ray takes a fraction of a CPU only below one.
        cpus = min(threads, offer.cpus // slots) or int(100 * offer.cpus / slots) / 100
        nodes.append(Node(offer.id, offer.name, slots, cpus, gpus))
    log.info(
        "Using %d of %d Ray nodes: %s, %s, %d thread(s) a run",
        *(len(nodes), len(offers), machine.processor, machine.device, threads),
    )
    return machine, nodes


class Pool:
    def __init__(self, nodes: Sequence[Node], limit: int) -> None:
        self._nodes = list(nodes)
        self._limit = limit
        self._busy: Counter[Node] = Counter()
        self._served: Counter[Node] = Counter()
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def take(self, avoid: Collection[Node] = ()) -> Iterator[Node]:
        """The least busy node with a free slot. Those to avoid serve only if no other is left."""

        def free() -> list[Node]:
            nodes = [node for node in self._nodes if node not in avoid] or self._nodes
            room = self._busy.total() < self._limit
            return [node for node in nodes if room and self._busy[node] < node.slots]

        with self._changed:
            self._changed.wait_for(lambda: free() or not self._nodes)
            if not self._nodes:
                raise SetupError(
                    "No Ray node of the chosen kind of hardware is left.",
                    "Bring the nodes back, then run the same command. It resumes.",
                )
            node = min(free(), key=lambda node: (self._busy[node], self._served[node]))
            self._busy[node] += 1
            self._served[node] += 1
        try:
            yield node
        finally:
            with self._changed:
                self._busy[node] -= 1
                self._changed.notify_all()

    def retire(self, node: Node) -> None:
        with self._changed:
            self._nodes = [other for other in self._nodes if other != node]
            self._changed.notify_all()
