"""Staying out of the way of `torch.compile`, which traces whatever the probe's code calls."""

from __future__ import annotations

from typing import Any

from lossbisect_probes.hooks import wrap
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.settings import Settings


def is_tracing() -> bool:
    """True in code that is being compiled. `watch` replaces it, so call it through the module."""
    return False


def is_off(settings: Settings) -> bool:
    """These experiments have to see each call, which a compiled graph no longer makes."""
    return bool(settings.inspect or settings.operations or settings.align or settings.passes_only)


def watch(torch: Any, journal: Journal) -> None:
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
