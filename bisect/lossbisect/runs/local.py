"""Running a probe on this machine."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

from lossbisect import storage
from lossbisect.environments import project
from lossbisect.environments.build import Builder, Virtualenv, copy_with_patch
from lossbisect.environments.installed import find_installed, is_damaged
from lossbisect.environments.model import Environment
from lossbisect.errors import SetupError
from lossbisect.progress import log
from lossbisect.runs import data_sets, variables, watchdog
from lossbisect.runs.collect import Setting, collect
from lossbisect.runs.isolation.guard import Guard
from lossbisect.runs.journal import has_recorded, read_journal
from lossbisect.runs.machine import Machine
from lossbisect.runs.model import Run, Task
from lossbisect.runs.preload import Server, Servers
from lossbisect.runs.probes_package import builtin_script, cached_probes
from lossbisect.runs.process import Exit, Interrupted, attend, spawn
from lossbisect.runs.proof import Altered
from lossbisect.runs.scratch import roomiest_disk
from lossbisect.runs.slots import Slot, Slots
from lossbisect_probes import protection
from lossbisect_probes.recorder.preload import NEEDS_COLD_START
from lossbisect_probes.shield.ways import Shield

_MAX_STARTS = 30
_PORT_TAKEN = re.compile("EADDRINUSE|address already in use", re.IGNORECASE)


class LocalExecutor:
    def __init__(
        self,
        builder: Builder,
        machine: Machine,
        jobs: int = 1,
        keep_data_sets: bool = False,
        scratch_in: Path | None = None,
    ) -> None:
        self._scratch_in = scratch_in or roomiest_disk(builder.cache)
        self._keep_data_sets = keep_data_sets
        self.builder = builder
        self.machine = machine
        self._slots = Slots(machine, jobs)
        self.slots = self._slots.count
        self._guard: Guard | None = None
        self._servers = Servers()
        self._cancelled = threading.Event()
        self._lock = threading.Lock()
        self._watchdog: tuple[Path, subprocess.Popen[bytes]] | None = None

    def close(self) -> None:
        self._cancelled.set()
        with self._lock:
            if self._watchdog is not None:
                self._watchdog[1].communicate()
                self._watchdog = None
        self._servers.close()

    def prepare(self, environment: Environment) -> None:
        self.builder.build(environment)

    def execute(self, task: Task, folder: Path, alone: bool = False) -> Run:
        self._guard_for(task)  # It may refuse, and should before a long installation.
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
                root = Path(tempfile.mkdtemp(prefix="lossbisect-", dir=self._scratch_in)).resolve()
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
        # A repeat is there to show that a fresh process gives the same numbers.
        plain = task.probe.kind != "command" and "PYTHONPATH" not in task.probe.variables
        mode = task.experiment.mode
        warm = plain and not (mode.repeat or mode.bare or mode.is_costed)
        for _ in range(_MAX_STARTS):
            with self._slots.take(alone or self._guard_for(task).wants_one_at_a_time) as slot:
                if run := self._once(task, virtualenv, folder, slot, warm and slot.may_fork):
                    return run
        raise SetupError(
            "The probe keeps adding folders to the model cache that a variable names.",
            "Name that cache in LOSSBISECT_SHARED, so that runs may write to all of it.",
        )

    def _once(
        self, task: Task, virtualenv: Virtualenv, folder: Path, slot: Slot, warm: bool
    ) -> Run | None:
        """None if it has to start over: cold, alone, or with a new folder in the model cache."""
        guard, crowded = self._guard_for(task), self.slots > 1 and not self._slots.collided
        scratch = Path(tempfile.mkdtemp(dir=self._scratch_root(), prefix=""))
        try:
            shutil.rmtree(folder / "artifacts", ignore_errors=True)
            (folder / "artifacts").mkdir(parents=True)
            watch = guard.watch(scratch, [folder / "artifacts", self._bytecode])
            setting = self._prepare(task, virtualenv, scratch, watch.shield)
            data_sets.lend(self.builder.cache, scratch, {**os.environ, **task.probe.variables})
            started, cold = time.time(), not self._servers.enabled
            try:
                ending = self._start(task, setting, slot, folder, warm)
            finally:
                watchdog.kill_marked(str(scratch))
            if self._cancelled.is_set():
                raise Interrupted
            if warm and ending.code == NEEDS_COLD_START and not cold:
                self._servers.enabled = False
                return None
            if crowded and _PORT_TAKEN.search(ending.log):
                self._slots.take_turns()
            if crowded and self._slots.collided:  # Its ranks may have met those of another run.
                return None
            if self._keep_data_sets:
                data_sets.keep(self.builder.cache, scratch)
            self._slots.saw_memory(ending.peak_memory)
            seconds = ending.ended - ending.began
            journal = read_journal(scratch / "journal", folder / "fingerprints.jsonl")
            if journal.wanted_folder:
                Path(journal.wanted_folder).mkdir(exist_ok=True)
                return None
            left_over = guard.check(watch, ending, journal, task.probe.named_paths())
            run = collect(task, setting, ending, journal, folder, started)
            notes = (*guard.notes, *run.notes)
            run = replace(run, seconds=seconds, peak_memory=ending.peak_memory)
            return replace(run, notes=notes, left_over=left_over)
        finally:
            watchdog.remove_tree(str(scratch))

    def _guard_for(self, task: Task) -> Guard:
        root = self._scratch_root()
        with self._lock:
            self._guard = self._guard or Guard(task.probe, self.builder.cache, root)
            return self._guard

    def _prepare(
        self, task: Task, virtualenv: Virtualenv, scratch: Path, shield: Shield
    ) -> Setting:
        probes = cached_probes(self.builder.cache)
        environment = task.environment
        roots = (*([environment.layer.folder] if environment.layer else []), *virtualenv.sites)
        found = {name: find_installed(roots, name) for name in task.packages}
        packages = {name: package for name, package in found.items() if package}
        patched = scratch / "patched" if environment.patch else None
        if patched:
            copy_with_patch(packages[task.packages[0]].site, environment.patch, patched)
        for name in ("tmp", "journal"):
            (scratch / name).mkdir()
        roots = (patched, *roots) if patched else roots
        return Setting(scratch, virtualenv, probes, roots, packages, patched, shield)

    def _start(self, task: Task, setting: Setting, slot: Slot, folder: Path, warm: bool) -> Exit:
        probe, scratch = task.probe, setting.scratch
        layers = setting.roots[: -len(setting.virtualenv.sites)]
        command = _command(task, setting)
        python = task.environment.python
        own = [project.install(self.builder, python, home) for home in probe.project]
        bins = [*(layer / "bin" for layer in (*layers, *own)), setting.virtualenv.folder / "bin"]
        env = {
            **self._variables(task, scratch, slot),
            "LOSSBISECT_KEEP_TENSORS": str(int(task.experiment.mode.tensors)),
            "LOSSBISECT_ARTIFACTS": str(folder / "artifacts"),
            "LOSSBISECT_RUN": str(scratch / "settings.json"),
            "LOSSBISECT_PROBES": str(setting.probes),
            "LOSSBISECT_PROJECT": os.pathsep.join(map(str, own)),
            "VIRTUAL_ENV": str(setting.virtualenv.folder),
            "PWD": str(setting.shield.workdir),
        }
        env["PATH"] = os.pathsep.join([*map(str, bins), env.get("PATH", os.defpath)])
        downloads = self._guard_for(task).downloads
        hook = str(setting.probes / "lossbisect_probes" / "hook")
        env = protection.variables_for(
            setting.shield, env, probe.allow_uploads, downloads.caches, hook
        )
        local = [Path(command[1]).parent, *probe.project, *[probe.folder] * bool(probe.notebook)]
        server = self._server(task, setting, slot, [*layers, *local]) if warm else None
        installed = dict.fromkeys((*setting.roots, *(server.sites if server else ())))
        settings = {
            **storage.to_plain(task.experiment.mode),
            "journal": str(scratch / "journal"),
            "bytecode": str(self._bytecode),
            "mirror": setting.mirror,
            "model_caches": [str(f) for f in downloads.named],
            "opened": [str(folder) for folder in setting.shield.opened],
            "layers": [str(layer) for layer in layers],
            "installed": [f"{root}{os.sep}" for root in installed],
            "modules": [module for p in setting.packages.values() for module in p.modules],
            "max_steps": probe.max_steps,
            "steps": task.experiment.steps,
            "patience": task.experiment.patience,
        }
        (scratch / "settings.json").write_text(json.dumps(settings))
        recording = False

        def enough(printed_steps: int) -> bool:
            nonlocal recording
            if probe.max_steps is None or printed_steps <= probe.max_steps or recording:
                return False
            recording = has_recorded(scratch / "journal")
            return not recording

        site, request = setting.virtualenv.sites[0], scratch / "request.json"
        child = server.start(command, setting.shield.plan, env, site, request) if server else None
        child = child or spawn(setting.shield.launching(command), env)
        return attend(
            child, probe.timeout, enough, self._cancelled, slot.cores, task.experiment.mode.measure
        )

    @property
    def _bytecode(self) -> Path:
        return self.builder.cache.folder("bytecode", "shared")

    def _variables(self, task: Task, scratch: Path, slot: Slot) -> dict[str, str]:
        # Threads that spin while they wait would starve a run that shares their cores.
        sharing = {"GOMP_SPINCOUNT": "2000"} if self.slots > 1 and not slot.cores else {}
        return {
            **variables.inherited(),
            **sharing,
            **variables.isolating(scratch, self.machine.threads),
            **variables.compiled_in(self._bytecode, task.environment),
            **slot.variables,
            **task.probe.variables,
            "LOSSBISECT_OWNER": f"{scratch}{os.sep}",
        }

    def _server(self, task: Task, setting: Setting, slot: Slot, local: list[Path]) -> Server | None:
        def launch() -> Server:
            env = self._variables(task, setting.scratch.parent / "preload", slot)
            return Server(task.environment, setting.virtualenv, setting.probes, self._bytecode, env)

        sites = setting.virtualenv.sites
        return self._servers.fitting(task.environment, sites, local, task.packages, launch)


def _command(task: Task, setting: Setting) -> list[str]:
    probe = task.probe
    if probe.kind == "command":
        return ["/bin/sh", "-c", f"{probe.target} {shlex.join(probe.arguments)}"]
    if notebook := probe.notebook:
        script = str(setting.scratch / f"{Path(probe.target).stem}.notebook.py")
        Path(script).write_text(notebook.source, "utf-8")
    elif probe.kind == "script":
        mirrored = setting.mirror + probe.target
        script = mirrored if os.path.exists(mirrored) else probe.target
    else:
        script = str(builtin_script(setting.probes, probe.target))
    return [str(setting.virtualenv.python), script, *probe.arguments]
