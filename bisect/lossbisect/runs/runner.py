"""Runs on request: each started once, within the budget, or taken from the store."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.environments.build import Builder
from lossbisect.environments.model import Candidate
from lossbisect.environments.stack import ReleaseOnStack
from lossbisect.errors import Breach, LossbisectError, SetupError, Untestable
from lossbisect.progress import log
from lossbisect.runs.estimate import Estimate
from lossbisect.runs.model import WHOLE, Executor, Experiment, Failure, Mode, Run, Task
from lossbisect.runs.probe import Probe
from lossbisect.runs.process import Interrupted
from lossbisect.runs.store import Store
from lossbisect_probes.recorder.arguments import EDITS

SPENT = Run(failure=Failure("spent", "--max-runs was reached"))
OUT_OF_TIME = Run(failure=Failure("spent", "--max-time was reached"))
INTERRUPTED = Run(failure=Failure("spent", "the search was interrupted"))


@dataclass(frozen=True)
class Job:
    candidate: Candidate
    experiment: Experiment = WHOLE


class Runner:
    def __init__(
        self,
        builder: Builder,
        executor_on: Callable[[str | None], Executor],
        probe: Probe,
        describe: Callable[[Job, Run], str],
        max_runs: int | None = None,
        max_seconds: float | None = None,
    ) -> None:
        """`executor_on` opens an executor for a device. None is the one that the user chose.

        `describe` gives a run's line in the progress.
        """
        self.executor = executor_on(None)
        self.store = Store(builder, probe)
        self.max_runs = max_runs
        self.limited = max_runs is not None or max_seconds is not None
        # Probe processes started, and how long the latest of them took.
        self.started = 0
        self.typical_seconds = 0.0
        self.estimate = Estimate(max_runs, max_seconds)
        self.probe, self._executor_on, self._describe = probe, executor_on, describe
        self._executors: dict[str | None, Executor] = {None: self.executor}
        self._jobs: dict[Job, Future[Run]] = {}
        # Failures that aren't stored still hold for this invocation, at their length and beyond.
        self._failed: dict[str, tuple[float, Run]] = {}
        # The causes of crashes that were seen without the recorder too.
        self._not_the_recorders: set[str] = set()
        self._shown: set[tuple[str, Path | None]] = set()
        # Every run of this invocation, also those that only bore out a stored one.
        self.made: list[Run] = []
        self.halted = False
        self._breach: Breach | None = None
        self._lock = threading.Lock()
        # One more than the executor's slots, so that an environment is built while probes run.
        self._pool = ThreadPoolExecutor(self.executor.slots + 1)
        # Apart, so that a wanted run never waits behind a guess. A bisection has two next moves.
        self._preparing = ThreadPoolExecutor(2)
        self._out_of_time = False
        self._timer = threading.Timer(max_seconds or 0, self._end_the_runs)
        self._timer.daemon = True
        if max_seconds:
            self._timer.start()

    def _end_the_runs(self) -> None:
        """Unlike `halt`, it leaves the stored runs to be read."""
        with self._lock:
            self._out_of_time = True
            executors = list(self._executors.values())
        for executor in executors:
            executor.close()

    def close(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        for pool in (self._pool, self._preparing):
            pool.shutdown(wait=False, cancel_futures=True)
        for executor in self._executors.values():
            executor.close()
        self._pool.shutdown()
        self._preparing.shutdown()

    def halt(self) -> None:
        """End what is running. From now on, only finished runs are given."""
        self.halted = True
        self.close()
        done = ((job, run) for job, run in self._jobs.items() if not run.cancelled())
        self._jobs = {job: run for job, run in done if run.exception() is None}

    def start(self, jobs: Iterable[Job]) -> None:
        """Begin runs that will be wanted. Those on another device wait until they are."""
        for job in jobs:
            if job.candidate.device is None and job not in self._jobs and not self.halted:
                self._jobs[job] = self._pool.submit(self._obtain, job)

    def run(self, job: Job) -> Run:
        if job not in self._jobs:
            if self.halted:
                return INTERRUPTED
            self._jobs[job] = self._pool.submit(self._obtain, job)
        return self._jobs[job].result()

    def has_started(self, job: Job) -> bool:
        return job in self._jobs

    @property
    def idle_slots(self) -> int:
        return max(0, self.executor.slots - sum(not job.done() for job in self._jobs.values()))

    def prepare(self, candidates: Iterable[Candidate]) -> None:
        """Resolve candidates that may be wanted, in the background, and install the small ones."""

        def prepare(candidate: Candidate) -> None:
            with contextlib.suppress(LossbisectError):  # It is raised again if it is wanted.
                environment, source = candidate.environment(), candidate.source
                # A compiled package can take gigabytes, which aren't fetched on a guess.
                if isinstance(source, ReleaseOnStack) and not source.release.compiled:
                    self.executor.prepare(environment)

        # While every run has come from the store, the next are likely to be there too.
        is_busy = self.started or self.idle_slots < self.executor.slots
        for candidate in candidates if is_busy and not (self.halted or self._out_of_time) else ():
            self._preparing.submit(prepare, candidate)

    def rerun(self, jobs: Iterable[Job]) -> list[Run]:
        """Make the runs anew, whatever is stored."""
        if self.halted:
            return [INTERRUPTED for _ in jobs]
        futures = [self._pool.submit(self._obtain, job, anew=True) for job in jobs]
        return [future.result() for future in futures]

    def is_fresh(self, run: Run) -> bool:
        return run.folder is None or run.folder in self.store.fresh

    def vouch_for(self, stored: Run, fresh: Run) -> None:
        self.store.vouch_for(stored, fresh)

    def forget(self) -> None:
        """Drop every run of this probe that an earlier invocation stored."""
        wait(self._jobs.values())
        self._jobs.clear()
        self.store.forget()

    def _obtain(self, job: Job, anew: bool = False) -> Run:
        candidate, experiment = job.candidate, job.experiment
        stored = None
        try:
            executor, task = self._executor_for(candidate.device), self._task(job)
            key = self.store.key(task, executor.machine)
            with self.store.locked(key):
                reach = experiment.steps or math.inf
                failed_within, failure = self._failed.get(key, (math.inf, None))
                if not anew:
                    stored = failure if reach >= failed_within else None
                    stored = stored or self.store.find(key, experiment)
                run = stored or self._execute(executor, task, key)
                if run.failure and not stored:
                    self._failed[key] = reach, run
        except _NoDevice as error:
            run = Run(failure=Failure("skipped", error.message, error.hint))
        except Untestable as error:
            run = Run(failure=Failure("install", error.message, error.hint))
        self.store.check_inputs_held_still(run)
        label = ", ".join(filter(None, [candidate.label, experiment.mode.describe()]))
        with self._lock:
            if (label, run.folder) not in self._shown and run not in (SPENT, OUT_OF_TIME):
                self._shown.add((label, run.folder))
                origin = "" if self.is_fresh(run) else "[stored] "
                seconds = None if stored or not run.folder else run.seconds
                self.estimate.count(origin + self._describe(job, run), seconds)
        return run

    def _executor_for(self, device: str | None) -> Executor:
        with self._lock:
            if device not in self._executors:
                try:
                    self._executors[device] = self._executor_on(device)
                except SetupError as error:
                    raise _NoDevice(error.message, error.hint) from error
            return self._executors[device]

    def _task(self, job: Job) -> Task:
        candidate, probe = job.candidate, self.probe
        arguments = (*probe.arguments, *candidate.arguments)
        variables = probe.variables | dict(candidate.variables)
        probe = replace(probe, arguments=arguments, variables=variables)
        checks = candidate.packages, candidate.must_import
        asked = job.experiment.but(deterministic=True) if probe.deterministic else job.experiment
        return Task(candidate.environment(), probe, *checks, asked)

    def _execute(self, executor: Executor, task: Task, key: str) -> Run:
        with self.store.draft() as folder:
            run = self._counted(executor, task, folder)
            # It is no accident that a wider dtype doesn't fit.
            too_wide = run.failure and run.failure.out_of_memory and task.experiment.mode.precision
            if (
                run.failure
                and run.failure.kind == "passing"
                and not (too_wide and executor.slots == 1)
            ):
                log.warning("  A run failed, and is tried once more: %s", run.failure.cause)
                run = self._counted(executor, task, folder, alone=True)
            if run in (SPENT, OUT_OF_TIME):
                return run
            self.typical_seconds = run.seconds
            if ours := self._broken_by_the_recorder(executor, task, run):
                run = replace(run, failure=ours)
            self.made.append(run)
            return self.store.keep(key, run, folder)

    def _broken_by_the_recorder(self, executor: Executor, task: Task, run: Run) -> Failure | None:
        """The recorder reaches deep into torch, so a crash there is tried without it."""
        crashed = run.failure and run.failure.kind in ("crash", "lasting") and run.used_torch
        plain = Mode(deterministic=task.probe.deterministic)
        if not crashed or task.experiment.mode != plain or task.environment.patch:
            return None
        assert run.failure
        if run.failure.cause in self._not_the_recorders:
            return None
        # While edits are being looked for, half of the runs stop at a name of the user's.
        origin = run.failure.origin
        if EDITS in task.probe.variables and origin and origin.missing:
            return None
        # Nothing else stops a bare run, which only has to get past the crash. It has no stored
        # bytecode, so its imports can take minutes.
        probe = replace(task.probe, timeout=2 * run.seconds + 180)
        bare = replace(task, probe=probe, experiment=Experiment(Mode(bare=True)), must_import=False)
        with self.store.draft() as folder:
            failure = self._counted(executor, bare, folder).failure
        if failure is None or failure.kind == "usage":
            cause = f"it runs by itself, but lossbisect's recorder breaks it: {run.failure.cause}"
            hint = "The release is not at fault. Please report this as a bug in lossbisect."
            return Failure("ours", cause, hint)
        if failure.kind == "timeout":
            cause = f"{run.failure.cause} (without lossbisect's recorder, {failure.cause})"
            hint = "If the probe runs without lossbisect, please report this as a bug in it."
            return Failure("ours", cause, hint)
        if failure.origin:  # Without a traceback, unlike crashes have the same cause.
            self._not_the_recorders.add(failure.cause)
        return None

    def _counted(self, executor: Executor, task: Task, folder: Path, alone: bool = False) -> Run:
        with self._lock:
            if self._out_of_time:
                return OUT_OF_TIME
            if self.max_runs is not None and self.started >= self.max_runs:
                return SPENT
            self.started += 1
        try:
            run = executor.execute(task, folder, alone)
        except (Exception, Interrupted) as error:
            if self._out_of_time and not isinstance(error, Breach):
                return OUT_OF_TIME  # Its executor was closed under it.
            with self._lock:
                if isinstance(error, Breach) and error is not self._breach:
                    self._breach = error
                elif isinstance(error, LossbisectError) or self._breach:
                    self.started -= 1  # The probe never started, or was waiting for its turn.
            raise
        # Its files may have been removed while they were read.
        return OUT_OF_TIME if self._out_of_time else run


class _NoDevice(SetupError):
    """A variant names a device that isn't here."""
