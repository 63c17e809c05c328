"""Running probes on a Ray cluster whose nodes share no file system with this machine."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from lossbisect.environments.build import Builder
from lossbisect.errors import UsageError
from lossbisect.runs.cluster import session
from lossbisect.runs.model import Executor


def connect(
    builder: Builder,
    address: str | None,
    device: str,
    threads: int | None,
    gpus_per_run: int,
    jobs: int | None,
    hidden: Sequence[Path],
) -> Executor:
    """An executor on the cluster at `address`, or else on a Ray instance started for it."""
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(
            f"--device {device} doesn't go with --executor ray, where Ray assigns the GPUs.",
            "Give auto, cpu or cuda.",
        )
    if importlib.util.find_spec("ray") is None:
        raise UsageError(
            "--executor ray needs Ray, which isn't installed.",
            "Install the `ray` extra: in lossbisect's checkout, pip install '.[ray]'.",
        )
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            session.joined(address) if address else session.started(gpus=device != "cpu")
        )
        # Ray reads its settings as it is imported, so the session comes first.
        from lossbisect.runs.cluster.executor import RayExecutor, survey
        from lossbisect.runs.cluster.nodes import choose

        machine, nodes = choose(survey(device), device, threads, gpus_per_run)
        hidden = (*hidden, *builder.cache.folders)
        return RayExecutor(builder, machine, nodes, jobs, hidden, stack.pop_all().close)
