"""Runs on request: each started once, stored, and reused while all that it read is unchanged."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect import storage
from lossbisect.environments.build import Builder
from lossbisect.environments.model import Candidate
from lossbisect.errors import Breach, LossbisectError, SetupError, Untestable
from lossbisect.progress import log
from lossbisect.runs import inputs, variables
from lossbisect.runs.model import PLAIN, RUN_FORMAT, Executor, Failure, Mode, Run, Task
from lossbisect.runs.probe import Probe
from lossbisect.runs.probes_package import probes_identity


class OutOfRuns(Exception):
    def __str__(self) -> str:
        return "--max-runs was spent"


@dataclass(frozen=True)
class Job:
    candidate: Candidate
    mode: Mode = PLAIN
    horizon: int | None = None
    patience: float = 0.0


class Runner:
    def __init__(
        self, builder: Builder, executor: Executor, probe: Probe, max_runs: int | None = None
    ) -> None:
        self.builder = builder
        self.executor = executor
        self.probe = probe
        self.max_runs = max_runs
        # Probe processes started.
        self.started = 0
        # How long the latest of them took.
        self.typical_seconds = 0.0
        self._jobs: dict[Job, Future[Run]] = {}
        # Failures that aren't stored still hold for this invocation, at their horizon and beyond.
        self._failed: dict[str, tuple[float, Run]] = {}
        self._seen: dict[str, str] = {}
        self._shown: set[tuple[str, Path | None]] = set()
        self._breach: LossbisectError | None = None
        self._lock = threading.Lock()
        # One more than the executor's slots, so that an environment is built while probes run.
        self._pool = ThreadPoolExecutor(executor.slots + 1)
        # The longest run of each candidate in each mode, in the order in which they were wanted.
        self.history: dict[tuple[Candidate, Mode], Run] = {}

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self.executor.close()
        self._pool.shutdown()

    def start(self, jobs: Iterable[Job]) -> None:
        """Begin runs that will be wanted, without waiting for them."""
        with self._lock:
            for job in jobs:
                if job not in self._jobs:
                    self._jobs[job] = self._pool.submit(self._obtain, job)

    def has_started(self, job: Job) -> bool:
        return job in self._jobs

    @property
    def idle_slots(self) -> int:
        return max(0, self.executor.slots - sum(not job.done() for job in self._jobs.values()))

    def prepare(self, candidates: Iterable[Candidate]) -> None:
        """Resolve candidates that may be wanted, in the background."""

        def resolve(candidate: Candidate) -> None:
            with contextlib.suppress(LossbisectError):
                candidate.environment()

        for candidate in candidates if self.started else ():
            self._pool.submit(resolve, candidate)

    def run(self, job: Job) -> Run:
        self.start([job])
        run = self._jobs[job].result()
        earlier = self.history.get((job.candidate, job.mode))
        if earlier is None or _length(run) > _length(earlier):
            self.history[job.candidate, job.mode] = run
        return run

    def _obtain(self, job: Job) -> Run:
        candidate = job.candidate
        label = ", ".join(filter(None, [candidate.label, job.mode.describe()]))
        try:
            probe = replace(self.probe, arguments=(*self.probe.arguments, *candidate.arguments))
            task = Task(
                candidate.environment(),
                probe,
                candidate.packages,
                candidate.must_import,
                job.mode,
                job.horizon,
                job.patience,
            )
            key = self._key(task)
            with self.builder.cache.lock(f"run-{key}"):
                reach = job.horizon or math.inf
                failed_within, failure = self._failed.get(key, (math.inf, None))
                stored = (failure if reach >= failed_within else None) or self._stored(key, reach)
                run = stored or self._execute(task, key)
                if run.failure and not stored:
                    self._failed[key] = reach, run
        except Untestable as error:
            stored, run = None, Run(failure=Failure("install", error.message, error.hint))
        self._check_inputs_held_still(run)
        with self._lock:
            fresh = (label, run.folder) not in self._shown
            self._shown.add((label, run.folder))
        if fresh:
            log.info("  %s: %s%s", label, _summary(run), " (stored)" if stored else "")
        return run

    def _key(self, task: Task) -> str:
        environment, probe = task.environment, task.probe
        return storage.digest(
            self.builder.key(environment.python, environment.pins),
            environment.layer and environment.layer.identity,
            environment.patch,
            task.packages,
            task.must_import,
            probes_identity(),
            [probe.kind, probe.target, probe.arguments, probe.variables, probe.max_steps],
            # A built-in probe is the same in any folder, until an argument may name a file there.
            probe.folder if probe.kind != "built-in" or probe.arguments else None,
            [inputs.signature(str(script)) for script in probe.scripts],
            variables.numeric(os.environ),
            storage.to_plain(task.mode),
            self.executor.machine.identity,
        )

    def _stored(self, key: str, reach: float) -> Run | None:
        usable = []
        for file in sorted(self.builder.cache.use("runs", key).glob("*/run.json")):
            with contextlib.suppress(LossbisectError):
                run = replace(storage.load(file, Run, RUN_FORMAT), folder=file.parent)
                if (
                    (run.failure is None or run.failure.kind == "lasting")
                    and _length(run) >= reach
                    and all(inputs.signature(path) == was for path, was in run.inputs.items())
                    and run.variables == inputs.sign_variables(run.variables, os.environ)
                ):
                    usable.append(run)
        return min(usable, key=lambda run: (run.failure is not None, _length(run)), default=None)

    def _execute(self, task: Task, key: str) -> Run:
        with self.builder.cache.draft() as draft:
            folder = draft / "run"
            folder.mkdir()
            run = self._counted(lambda: self.executor.execute(task, folder))
            if run.failure and run.failure.kind == "passing":
                log.warning("  A run failed, and is tried once more: %s", run.failure.cause)
                alone = "memory" in run.failure.cause.lower()
                run = self._counted(lambda: self.executor.execute(task, folder, alone))
            self.typical_seconds = run.seconds
            storage.save(folder / "run.json", run, RUN_FORMAT)
            home = self.builder.cache.folder("runs", key) / uuid.uuid4().hex[:12]
            return replace(run, folder=folder.rename(home))

    def _counted(self, execute: Callable[[], Run]) -> Run:
        with self._lock:
            if self.max_runs is not None and self.started >= self.max_runs:
                raise OutOfRuns
            self.started += 1
        try:
            return execute()
        except LossbisectError as error:
            with self._lock:
                ran = isinstance(error, Breach) and error is not self._breach
                self.started -= not ran
                self._breach = error if ran else self._breach
            raise

    def _check_inputs_held_still(self, run: Run) -> None:
        """A script edited in the middle of a search would be taken for a guilty release."""
        own = (self.probe.folder, *(script.parent for script in self.probe.scripts))
        watched = {
            path: signature
            for path, signature in run.inputs.items()
            if any(Path(path).is_relative_to(folder) for folder in own) and not os.path.isdir(path)
        }
        for name, signature in {**watched, **run.models}.items():
            with self._lock:
                first = self._seen.setdefault(name, signature)
            if first != signature:
                raise SetupError(
                    f"{name} changed between two runs, so their numbers can't be compared.",
                    "Run the same command again, and leave it unchanged until the end.",
                )


def _length(run: Run) -> float:
    return run.stopped_at or math.inf


def _summary(run: Run) -> str:
    if run.trace is None:
        return f"can't be tested: {run.failure.cause if run.failure else ''}"
    first = run.trace.series[0]
    steps = f"{len(first.steps)} step{'s' if len(first.steps) != 1 else ''}"
    return f"first {first.metric} {first.values[0]:.9g}, {steps}, {run.seconds:.1f} s"
