"""Running small scripts in place of the job. Their runs have a store of their own."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from lossbisect.environments.model import Candidate
from lossbisect.reduction.outputs import Output
from lossbisect.runs.model import Run
from lossbisect.runs.runner import Job, Runner
from lossbisect_probes.builtin.scripts import OUTPUTS_FILE


class OutOfRuns(Exception):
    """The budget is spent, or the search was interrupted."""


class Scripts:
    def __init__(self, job: Runner, open_runner: Callable[[], Runner]) -> None:
        """`job` runs the user's job, whose --max-runs counts these runs too."""
        self._job, self._open_runner = job, open_runner
        self._runner: Runner | None = None

    @property
    def runs_started(self) -> int:
        return self._runner.started if self._runner else 0

    def close(self) -> None:
        if self._runner:
            self._runner.close()

    def output(self, script: str, candidates: Sequence[Candidate]) -> list[Output]:
        """One for each candidate."""
        return self.outputs([script], candidates)[0]

    def outputs(
        self, scripts: Sequence[str], candidates: Sequence[Candidate]
    ) -> list[list[Output]]:
        """For each script, its output under each candidate. A candidate runs them all at once."""
        runner = self._runner = self._runner or self._open_runner()
        job, before = self._job, runner.started
        if job.halted and not runner.halted:
            runner.halt()
        if job.max_runs is not None:
            runner.max_runs = before + job.max_runs - job.started
        plain = (replace(one, variables=(), device=None, must_import=False) for one in candidates)
        jobs = [Job(replace(candidate, arguments=tuple(scripts))) for candidate in plain]
        runner.start(jobs)
        try:
            runs = [runner.run(one) for one in jobs]
        finally:
            if job.max_runs is not None:
                job.max_runs -= runner.started - before
        by_candidate = [_outputs_in(run, len(scripts)) for run in runs]
        return [list(outputs) for outputs in zip(*by_candidate, strict=True)]


def _outputs_in(run: Run, count: int) -> list[Output]:
    if run.failure and run.failure.kind == "spent":
        raise OutOfRuns(run.failure.cause)
    if run.failure or not run.folder:
        return [Output(failed={-1: run.log})] * count
    return [
        Output(
            {int(position): line for position, line in one["printed"].items()},
            {int(position): log for position, log in one["failed"].items()},
            run.seconds_when_compiled,
        )
        for one in json.loads((run.folder / "artifacts" / OUTPUTS_FILE).read_text())
    ]
