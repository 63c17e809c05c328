"""Setting up the runs of the minimal script, which are on this machine's CPU."""

from __future__ import annotations

import time

from lossbisect.commands.options import Options, time_limit
from lossbisect.environments.build import Builder
from lossbisect.investigation.scripts import Scripts
from lossbisect.runs.local import LocalExecutor
from lossbisect.runs.machine import this_machine, usable_cores
from lossbisect.runs.model import Executor, Run
from lossbisect.runs.probe import Probe
from lossbisect.runs.runner import Job, Runner

_TIMEOUT_SECONDS = 600
# A change's two sides and its proof.
_MOST_AT_ONCE = 3


def wants_a_script(options: Options) -> bool:
    """A search on a cluster installs nothing on this machine."""
    is_local = options.executor == "local"
    return options.reduce and options.explain and options.symptom == "numbers" and is_local


def open_scripts(options: Options, builder: Builder, job: Runner) -> Scripts:
    """Nothing is started until a script has to run."""
    began, limit = time.monotonic(), time_limit(options)

    def executor_on(_: str | None) -> Executor:
        jobs = options.jobs or min(_MOST_AT_ONCE, len(usable_cores()))
        return LocalExecutor(builder, this_machine("cpu", 1, None, jobs), jobs)

    def open_runner() -> Runner:
        probe = Probe("built-in", "scripts", folder=job.probe.folder, timeout=_TIMEOUT_SECONDS)
        left = limit and max(limit - (time.monotonic() - began), 0.001)
        return Runner(builder, executor_on, probe, _describe, max_seconds=left)

    return Scripts(job, open_runner)


def _describe(job: Job, run: Run) -> str:
    how = f"can't be tested: {run.failure.cause}" if run.failure else f"{run.seconds:.1f} s"
    return f"{job.candidate.label}, on the small script ({how})"
