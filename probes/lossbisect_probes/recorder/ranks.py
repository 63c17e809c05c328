"""Telling the processes of one training apart, and what each of them prints."""

from __future__ import annotations

import functools
import sys
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder.journal import Journal


def watch(journal: Journal) -> None:
    journal.take_rank_from_variables()
    after_import("torch", lambda torch: _watch_torch(torch, journal))

    def write(name: str, original: Any, text: str) -> Any:
        count = original(text)
        journal.append(name, text.encode(errors="replace"))
        return count

    # In the pipes that ranks share, their lines run into one another, in no fixed order.
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            wrap(stream, "write", functools.partial(write, name))


def _watch_torch(torch: Any, journal: Journal) -> None:
    """`mp.spawn` sets no variable, and Lightning's first process starts without any."""

    def spawned(original: Any, function: Any, index: int, *rest: Any) -> Any:
        journal.become(index)
        return original(function, index, *rest)

    def join(original: Any, *args: Any, **kwargs: Any) -> Any:
        group = original(*args, **kwargs)
        if torch.distributed.get_world_size() > 1:
            journal.become(torch.distributed.get_rank())
        return group

    if spawning := sys.modules.get("torch.multiprocessing.spawn"):
        wrap(spawning, "_wrap", spawned)
    if torch.distributed.is_available():
        for owner in (torch.distributed, torch.distributed.distributed_c10d):
            wrap(owner, "init_process_group", join)
