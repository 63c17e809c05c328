"""Running a probe on this machine."""

from __future__ import annotations

import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import lossbisect_probes
from lossbisect import storage
from lossbisect.environments.build import Builder, Virtualenv, copy_with_patch
from lossbisect.environments.installed import Installed, find_installed, is_damaged
from lossbisect.progress import log
from lossbisect.runs import inputs, variables, watchdog
from lossbisect.runs.failures import diagnose
from lossbisect.runs.journal import Journal, has_recorded, read_journal
from lossbisect.runs.machine import Machine
from lossbisect.runs.model import Draws, Failure, Run, Task
from lossbisect.runs.process import Exit, Interrupted, run_process
from lossbisect.runs.proof import Altered, check_imports, relative_to
from lossbisect.runs.scratch import mirror
from lossbisect.runs.slots import Slot, Slots

_PROBES = Path(lossbisect_probes.__file__).parent
_SILENT = Failure(
    "usage",
    "the probe gave no number to compare",
    'Have it call backward(), print lines such as "step 1 loss: 0.693", or call '
    'lossbisect_probes.log("name", value).',
)


@functools.cache
def kit_identity() -> str:
    """A digest of the recorder and the built-in probes."""
    files = sorted(f for f in _PROBES.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
    return storage.digest([(f.relative_to(_PROBES), inputs.signature(str(f))) for f in files])


@dataclass(frozen=True)
class _Setting:
    """One run's folders, and the code under test in them."""

    scratch: Path
    virtualenv: Virtualenv
    kit: Path
    # Where installed code lies, in the order of sys.path.
    roots: tuple[Path, ...]
    packages: dict[str, Installed]
    mix: Path | None

    @property
    def mirror(self) -> str:
        return str(self.scratch / "fs")


class LocalExecutor:
    def __init__(
        self, builder: Builder, machine: Machine, jobs: int = 1, hidden: Sequence[Path] = ()
    ) -> None:
        """`hidden` folders, such as the output folder, are kept out of the probe's sight."""
        self.builder = builder
        self.machine = machine
        self._slots = Slots(machine, jobs)
        self.slots = self._slots.count
        self._hidden = (*hidden, builder.cache.root)
        self._cancelled = threading.Event()
        self._lock = threading.Lock()
        self._watchdog: tuple[Path, subprocess.Popen[bytes]] | None = None

    def close(self) -> None:
        self._cancelled.set()
        with self._lock:
            if self._watchdog is not None:
                self._watchdog[1].communicate()
                self._watchdog = None

    def execute(self, task: Task, folder: Path, alone: bool = False) -> Run:
        virtualenv = self.builder.build(task.environment)
        try:
            run = self._attempt(task, virtualenv, folder, alone)
            if run.failure is None or not any(map(is_damaged, self._own_sites(virtualenv))):
                return run
        except Altered:
            if task.environment.layer:
                self.builder.cache.discard(task.environment.layer.folder)
                raise
        log.warning("A cached environment was damaged. Building it again.")
        damaged = [site for site in self._own_sites(virtualenv) if is_damaged(site)]
        for entry in virtualenv.entries:
            if entry == virtualenv.folder or any(site.is_relative_to(entry) for site in damaged):
                self.builder.cache.discard(entry)
        return self._attempt(task, self.builder.build(task.environment, fresh=True), folder, alone)

    def _own_sites(self, virtualenv: Virtualenv) -> tuple[Path, ...]:
        return virtualenv.sites[: len(virtualenv.entries)]

    def _scratch_root(self) -> Path:
        with self._lock:
            if self._cancelled.is_set():
                raise Interrupted
            if self._watchdog is None:
                root = Path(tempfile.mkdtemp(prefix="lossbisect-")).resolve()
                process = subprocess.Popen(
                    [sys.executable, "-c", Path(watchdog.__file__).read_text(), root],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
                self._watchdog = root, process
            return self._watchdog[0]

    def _attempt(self, task: Task, virtualenv: Virtualenv, folder: Path, alone: bool) -> Run:
        with self._slots.take(alone) as slot:
            scratch = Path(tempfile.mkdtemp(dir=self._scratch_root(), prefix=""))
            try:
                setting = self._prepare(task, virtualenv, scratch)
                started = time.time()
                try:
                    ending = self._start(task, setting, slot, folder)
                finally:
                    watchdog.kill_marked(str(scratch))
                if self._cancelled.is_set():
                    raise Interrupted
                self._slots.saw_memory(ending.peak_memory)
                run = _collect(task, setting, ending, folder, started)
                return replace(run, seconds=time.time() - started, peak_memory=ending.peak_memory)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _prepare(self, task: Task, virtualenv: Virtualenv, scratch: Path) -> _Setting:
        def copy_probes(entry: Path) -> None:
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(_PROBES, entry / _PROBES.name, ignore=ignore)

        kit = self.builder.cache.ensure("kit", kit_identity(), copy_probes)
        environment = task.environment
        roots = (*([environment.layer.folder] if environment.layer else []), *virtualenv.sites)
        found = {name: find_installed(roots, name) for name in task.packages}
        packages = {name: package for name, package in found.items() if package}
        mix = scratch / "mix" if environment.patch else None
        if mix:
            copy_with_patch(packages[task.packages[0]].site, environment.patch, mix)
        for name in ("tmp", "journal"):
            (scratch / name).mkdir()
        return _Setting(scratch, virtualenv, kit, (mix, *roots) if mix else roots, packages, mix)

    def _start(self, task: Task, setting: _Setting, slot: Slot, folder: Path) -> Exit:
        probe, mode, scratch = task.probe, task.mode, setting.scratch
        layers = setting.roots[: -len(setting.virtualenv.sites)]
        settings = {
            **storage.to_plain(mode),
            "journal": str(scratch / "journal"),
            "bytecode": str(self.builder.cache.folder("bytecode", "shared")),
            "mirror": setting.mirror,
            "layers": [str(layer) for layer in layers],
            "installed": [f"{root}{os.sep}" for root in setting.roots],
            "modules": [module for p in setting.packages.values() for module in p.modules],
            "max_steps": probe.max_steps,
            "horizon": task.horizon,
            "patience": task.patience,
        }
        (scratch / "settings.json").write_text(json.dumps(settings))
        shutil.rmtree(folder / "artifacts", ignore_errors=True)
        (folder / "artifacts").mkdir(parents=True)
        workdir = mirror(probe.folder, Path(setting.mirror), self._hidden)
        bins = [*(layer / "bin" for layer in layers), setting.virtualenv.folder / "bin"]
        env = {
            **variables.inherited(),
            **variables.isolating(scratch, self.machine.threads),
            "CUDA_VISIBLE_DEVICES": ",".join(slot.gpus),
            "LOSSBISECT_DEVICE": "cuda" if slot.gpus else "cpu",
            "LOSSBISECT_KEEP_TENSORS": str(int(mode.tensors)),
            "LOSSBISECT_ARTIFACTS": str(folder / "artifacts"),
            "VIRTUAL_ENV": str(setting.virtualenv.folder),
            "PWD": str(workdir),
            **probe.variables,
            "LOSSBISECT_RUN": str(scratch / "settings.json"),
            "LOSSBISECT_KIT": str(setting.kit),
        }
        env["PATH"] = os.pathsep.join([*map(str, bins), env.get("PATH", os.defpath)])
        recording = False

        def enough(printed_steps: int) -> bool:
            nonlocal recording
            if probe.max_steps is None or printed_steps <= probe.max_steps or recording:
                return False
            recording = has_recorded(scratch / "journal")
            return not recording

        command = _command(task, setting)
        return run_process(
            command, workdir, env, probe.timeout, enough, self._cancelled, slot.cores
        )


def _command(task: Task, setting: _Setting) -> list[str]:
    probe = task.probe
    if probe.kind == "command":
        return ["/bin/sh", "-c", f"{probe.target} {shlex.join(probe.arguments)}"]
    if probe.kind == "script":
        mirrored = setting.mirror + probe.target
        script = mirrored if os.path.exists(mirrored) else probe.target
    else:
        script = str(
            setting.kit / _PROBES.name / "builtin" / f"{probe.target.replace('-', '_')}.py"
        )
    return [str(setting.virtualenv.python), script, *probe.arguments]


def _collect(task: Task, setting: _Setting, ending: Exit, folder: Path, started: float) -> Run:
    journal = read_journal(setting.scratch / "journal", folder / "fingerprints.jsonl")
    text = ending.log.replace(setting.mirror, "")
    storage.write_atomically(folder / "log.txt", text)
    originals = {
        top: {path.removeprefix(setting.mirror) for path in paths}
        for top, paths in journal.imported.items()
    }
    imported = check_imports(setting.packages, originals, setting.mix)
    stopped = journal.stopped or ending.ended_by == "enough"
    trace = journal.trace(ending.printed, complete=not stopped)
    failure = None
    if ending.ended_by == "timeout":
        failure = Failure("timeout", f"it timed out after {task.probe.timeout:g} s")
    elif ending.code and not stopped:
        failure = diagnose(ending.code, text, task.probe.kind == "built-in")
    elif trace is None:
        failure = _SILENT
    elif task.must_import and not imported:
        failure = Failure(
            "usage",
            f"the probe never imported {' or '.join(task.packages)} from its environment",
            "Name the package that varies with --package. In --cmd, start Python as `python`.",
        )
    steps = max(
        (max(v) for (m, _), v in journal.values.items() if m in ("loss", "grad_norm")), default=0
    )
    by_horizon = journal.stopped and task.horizon is not None and steps != task.probe.max_steps
    draws = sorted(journal.draws.items())
    return Run(
        trace=None if failure or not trace else trace.until(task.probe.max_steps),
        failure=failure,
        stopped_at=steps if by_horizon and steps else None,
        notes=tuple(journal.notes),
        inputs=_sign_inputs(task, setting, journal, started),
        variables=inputs.sign_variables(journal.variables, os.environ),
        models=inputs.hub_models(journal.files),
        imported=imported,
        executed=tuple(sorted((relative_to(setting.roots, f), *c) for f, *c in journal.executed)),  # type: ignore[misc]
        operations=journal.operations,
        draws=Draws(
            tuple(history for _, (history, _) in draws),
            {line: count for _, (_, drawn) in draws for line, count in drawn.items()},
        ),
    )


def _sign_inputs(task: Task, setting: _Setting, journal: Journal, started: float) -> dict[str, str]:
    read = {
        path.removeprefix(setting.mirror)
        for path, how in journal.files.items()
        if how in ("read", "listed")
    }
    named = {str(path) for path in task.probe.named_paths()}
    # What it writes through an absolute path is its output, even if it reads that back.
    outside = {
        p for p in (read | named) - journal.written if not p.startswith(str(setting.scratch))
    }
    own = f"{task.probe.folder}{os.sep}"
    signatures = inputs.sign_files(outside, own)
    for path in signatures:
        if path.startswith(own) and os.path.isfile(path) and started < os.path.getctime(path):
            signatures[path] = "changed while the probe ran"
    return signatures
