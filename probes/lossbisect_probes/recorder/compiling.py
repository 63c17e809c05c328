"""Keeping out of the way of `torch.compile`, which traces our calls, and of torch's builds."""

from __future__ import annotations

import fcntl
import os
from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.settings import Settings


def is_tracing() -> bool:
    """True in code that is being compiled. `watch` replaces it, so call it through the module."""
    return False


def is_off(settings: Settings) -> bool:
    """These experiments have to see each call, which a compiled graph no longer makes."""
    return bool(settings.inspect or settings.operations or settings.align or settings.passes_only)


def _lock_builds_by_the_kernel(module: Any) -> None:
    """torch locks an extension's folder with a file, which a killed run would leave for good."""

    def acquire(baton: Any) -> bool:
        baton.fd = os.open(f"{baton.lock_file_path}.flock", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(baton.fd, fcntl.LOCK_EX)
        return True

    module.FileBaton.try_acquire = acquire
    module.FileBaton.release = lambda baton: os.close(baton.fd)


def watch(torch: Any, journal: Journal) -> None:
    after_import("torch.utils.file_baton", _lock_builds_by_the_kernel)
    if not hasattr(torch, "compile"):
        return
    compiler: Any = getattr(torch, "compiler", None)
    owner = compiler if hasattr(compiler, "is_compiling") else torch._utils
    # The compiler knows this function by its identity, and takes its result for True.
    globals()["is_tracing"] = getattr(owner, "is_compiling", is_tracing)

    def leave_eager(original: Any, *args: Any, **kwargs: Any) -> Any:
        journal.note(
            "`torch.compile` was off in the runs that line up random numbers or look inside the "
            "model, so those can't show a difference that only compiled code makes."
        )
        compiled = original(*args, **kwargs)
        if hasattr(compiler, "set_stance"):
            compiler.set_stance("force_eager")
        else:
            torch._dynamo.config.disable = True
        return compiled

    if is_off(journal.settings):
        wrap(torch, "compile", leave_eager)
