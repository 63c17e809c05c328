"""Watches an unmodified probe from inside its own process.

A `.pth` file in each environment calls `start` in every Python process of a run.
"""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from types import FrameType
from typing import Any

from lossbisect_probes import protection
from lossbisect_probes.hooks import after_import
from lossbisect_probes.recorder import (
    arguments,
    authors,
    compiling,
    costs,
    files,
    hub,
    imports,
    ranks,
    tests,
)
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.settings import Settings

journal_in_use: Journal | None = None


def start(settings_file: str) -> None:
    global journal_in_use
    if journal_in_use is not None:  # Python reads a virtualenv's .pth files twice.
        return
    protection.start()
    settings = Settings(settings_file)
    if settings.bare:
        arguments.add(settings, lambda file, line: None)
        return
    journal = journal_in_use = Journal(settings)
    sys.path[:0] = settings.layers
    imports.share_bytecode(settings.bytecode, settings.installed, journal)
    imports.prove(journal)
    # The run before the timed ones has shown what the probe reads.
    if not (settings.measure == "time" and settings.repeat):
        files.watch(journal)
    hub.watch(journal)
    tests.watch(journal)
    if settings.inspect or settings.perturb:
        imports.trace_calls(journal)
    if settings.align or settings.seed:
        from lossbisect_probes.recorder import randomness

        randomness.steer_python_and_numpy(journal)
    arguments.add(settings, lambda file, line: journal.write("edited", file=file, line=line))
    listeners = []
    if settings.calls:
        from lossbisect_probes.recorder import calls

        listeners.append(calls.watch(journal))
    if settings.precision:  # NVIDIA's libraries obey this, whatever torch asks of them.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    after_import("torch", lambda torch: _set_up_torch(torch, journal))
    if settings.measure:
        costs.watch(journal)
    else:
        ranks.watch(journal)
        authors.watch(journal)
        if settings.beside:
            from lossbisect_probes.recorder import clock

            clock.slow_down()
        after_import("torch", lambda torch: _watch_torch(torch, journal, listeners))
    if settings.max_steps or settings.measure:
        signal.signal(signal.SIGUSR2, lambda number, frame: _stop(journal, frame))
    atexit.register(journal.summarise)
    # Tearing down torch's half a million objects one by one takes a tenth of a short run.
    atexit.register(gc.freeze)


def _stop(journal: Journal, frame: FrameType | None) -> None:
    """How the orchestrator ends a probe that only prints or that hangs, and keeps its record."""
    if journal.settings.measure == "failure":
        costs.show_stack(frame)
    journal.stop()


def _set_up_torch(torch: Any, journal: Journal) -> None:
    compiling.watch(torch, journal)
    if journal.settings.deterministic:
        from lossbisect_probes import determinism

        determinism.ask_for(torch, journal.note)


def _watch_torch(torch: Any, journal: Journal, listeners: list[Any]) -> None:
    from lossbisect_probes.recorder import modules, steps

    settings = journal.settings
    journal.write("torch")
    watcher = modules.ModuleWatcher(torch, journal)
    watcher.listeners += listeners
    observers: list[steps.Observer] = [watcher]
    if settings.inspect:
        from lossbisect_probes.recorder import fingerprints

        inspector = fingerprints.Inspector(torch, journal, watcher)
        watcher.listeners.append(inspector)
        observers.append(inspector)
        # On CUDA, backward passes otherwise run in threads whose calls aren't traced.
        if hasattr(torch.autograd, "set_multithreading_enabled"):
            torch.autograd.set_multithreading_enabled(False)
    if settings.precision or settings.operations:
        from lossbisect_probes.recorder import precision

        if settings.passes_only:
            precision.widen_passes(torch, journal, watcher)
        elif settings.precision:
            precision.widen(torch, journal)
        else:
            precision.record_operations(torch, journal, watcher)
    if settings.align or settings.seed:
        from lossbisect_probes.recorder import randomness

        randomness.steer_torch(torch, journal)
    steps.StepRecorder(torch, journal, observers).install()
