"""Answers questions about candidates by making the runs that they need. Nothing else does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

from lossbisect import progress
from lossbisect.comparison.difference import differ
from lossbisect.comparison.dtypes import module_change
from lossbisect.comparison.observations import Needs, Observations, Request, Unavailable
from lossbisect.comparison.reproduction import reproduces
from lossbisect.comparison.verdict import Blocked, Overrides
from lossbisect.environments import uv
from lossbisect.environments.model import Candidate
from lossbisect.errors import Lacking, LossbisectError
from lossbisect.investigation.edited import EditedScript
from lossbisect.runs.model import Experiment, Mode, Run
from lossbisect.runs.probe import Probe
from lossbisect.runs.runner import Job, Runner
from lossbisect.runs.store import length

T = TypeVar("T")
# The longest run of each candidate in each mode, in the order in which they were wanted.
History = Mapping[tuple[Candidate, Mode], Run]
# What is made ahead for candidates that may turn out not to be needed.
Prefetch = Literal["nothing", "environments", "runs"]

# A guess at the next candidate is run beside the current one, when runs take this long.
_WORTH_GUESSING_SECONDS = 1.0


def _is_spent(run: Run) -> bool:
    return run.failure is not None and run.failure.kind == "spent"


class _StaleRun(BaseException):
    """A fresh run contradicted a stored one, so all that was concluded so far is void."""


class Oracle:
    def __init__(
        self,
        runner: Runner,
        overrides: Overrides,
        note: Callable[[str], None],
        prefetch: Prefetch = "environments",
    ) -> None:
        self._runner, self._overrides, self.note = runner, overrides, note
        self._prefetch = prefetch
        self._history: dict[tuple[Candidate, Mode], Run] = {}
        # What has kept a wanted run from being made, such as "--max-runs was spent".
        self.stopped_by = ""
        # Every candidate is run with those of its edits that it needs.
        self.script = EditedScript()

    def use_script(self, script: EditedScript) -> None:
        """Runs that lacked its edits no longer count, but for those that show the failure."""
        before, self.script = self.script, script
        self._history = {
            (candidate, mode): run
            for (candidate, mode), run in self._history.items()
            if mode.measure == "failure" or script.on(candidate) == before.on(candidate)
        }

    @property
    def out_of_runs(self) -> bool:
        return bool(self.stopped_by)

    def history(self) -> History:
        """A copy, as it stands now."""
        return dict(self._history)

    def replaying(self, investigate: Callable[[], T], install: Callable[[str], bool]) -> T:
        """The one loop that starts an investigation over, which costs no run that still holds.

        It does so when a stored run proves stale, and when the probe lacks a package that `install`
        can add. After Ctrl-C it goes over the finished runs once more, to end with what is known.
        """
        while True:
            self.script = EditedScript()
            try:
                with progress.silenced(self.halted):
                    return investigate()
            except _StaleRun as stale:
                self.note(
                    f"A fresh run of {stale} contradicts the stored one: something that the probe "
                    "depends on has changed, or it is noisy. Its stored runs were dropped, and the "
                    "search was made again."
                )
                self._runner.forget()
                self._history.clear()
            except KeyboardInterrupt:
                uv.stop_all()
                if self.halted or not self._history:
                    raise
                self._runner.halt()
            except LossbisectError as error:
                if self.halted:
                    raise KeyboardInterrupt from None
                if not (isinstance(error, Lacking) and install(error.package)):
                    raise
                self._history.clear()

    @property
    def runs_started(self) -> int:
        return self._runner.started

    @property
    def device(self) -> str:
        return self._runner.executor.machine.device

    @property
    def probe(self) -> Probe:
        return self._runner.probe

    @property
    def deterministic(self) -> bool:
        """Whether the user has asked for deterministic kernels in every run."""
        return self._runner.probe.deterministic

    @property
    def limited(self) -> bool:
        return self._runner.limited

    @property
    def halted(self) -> bool:
        return self._runner.halted

    @property
    def slots(self) -> int:
        return self._runner.executor.slots

    @property
    def width(self) -> int:
        """How many alternatives to try at once, where one of them may be enough."""
        return self.slots if self._prefetch == "runs" else 1

    def evaluate(
        self,
        question: Callable[[Observations], T],
        candidates: Sequence[Candidate],
        experiment: Experiment,
    ) -> T | Blocked:
        known: dict[Request, Run] = {}
        while True:
            try:
                return question(Observations(known, experiment, tuple(range(len(candidates)))))
            except Needs as needs:
                jobs = [self._job(candidates, request) for request in needs.requests]
                known |= zip(needs.requests, self._made(jobs), strict=True)
            except Unavailable as error:
                return Blocked(candidates[error.side], error.failure)

    def observe(self, candidates: Iterable[Candidate], experiment: Experiment) -> list[Run]:
        return self._made([Job(candidate, experiment) for candidate in candidates])

    def begin(self, candidates: Iterable[Candidate], experiment: Experiment) -> None:
        """Start runs that will be wanted, without waiting for them."""
        self._runner.start(self._shared(Job(one, experiment)) for one in candidates)

    def has_finished(self, candidate: Candidate, experiment: Experiment) -> bool:
        return (candidate, experiment.mode) in self._history

    def has_begun(self, candidate: Candidate, experiment: Experiment) -> bool:
        return self._runner.has_started(Job(self.script.on(candidate), experiment))

    def expect(self, more: int, later: int = 0) -> None:
        """About how many runs it takes from here to the answer, and how many `later` explain it."""
        self._runner.estimate.expect(more, later, self.width)

    def prepare(self, likely: Sequence[Candidate]) -> None:
        if self._prefetch != "nothing":
            self._runner.prepare(likely)

    def anticipate(self, likely: Sequence[Candidate], experiment: Experiment) -> None:
        """Get these ready, or put a spare slot to use. No answer depends on the guess."""
        self.prepare(likely)
        slow = self._runner.typical_seconds > _WORTH_GUESSING_SECONDS
        if self._prefetch == "runs" and slow and not self.limited:
            self.begin(likely[: self._runner.idle_slots], experiment)

    def reproduce(self, candidates: Sequence[Candidate], experiment: Experiment) -> Blocked | None:
        """Make again each of these runs that came from the store. Call it under `replaying`."""
        runs = dict(zip(candidates, self.observe(candidates, experiment), strict=True))
        stored = {one: run for one, run in runs.items() if not self._runner.is_fresh(run)}
        jobs = [
            Job(
                self.script.on(one),
                Experiment(experiment.mode, experiment.steps if run.failure else run.stopped_at),
            )
            for one, run in stored.items()
        ]
        for (one, run), fresh in zip(stored.items(), self._runner.rerun(jobs), strict=True):
            if fresh.failure and _is_spent(fresh):
                self.stopped_by = fresh.failure.cause
                return Blocked(one, fresh.failure)
            repeats = {
                mode: repeat
                for (other, mode), repeat in self._history.items()
                if other == one and mode.repeat
                if replace(mode, repeat=0, beside="") == experiment.mode
            }
            if not reproduces(fresh, run, repeats, self._overrides):
                raise _StaleRun(one.label)
            self._runner.vouch_for(run, fresh)
        return None

    def _made(self, jobs: Sequence[Job]) -> list[Run]:
        self._runner.start(map(self._shared, jobs))
        runs = []
        for job in jobs:
            runs.append(run := self._runner.run(self._shared(job)))
            key = job.candidate, job.experiment.mode
            if run.failure and _is_spent(run):
                self.stopped_by = run.failure.cause
            elif key not in self._history or length(run) > length(self._history[key]):
                self._history[key] = run
        return runs

    def _shared(self, job: Job) -> Job:
        """A run whose calls were recorded has the numbers of one whose calls weren't.

        So has an aligned run that was inspected.
        """
        wanted = job.experiment
        for (candidate, mode), run in self._history.items():
            if candidate != job.candidate or not (mode.calls or (mode.align and mode.inspect)):
                continue
            alike = replace(mode, inspect=0, calls=False) == wanted.mode
            if alike and run.trace and length(run) >= (wanted.steps or math.inf):
                return Job(self.script.on(candidate), replace(wanted, mode=mode))
        return Job(self.script.on(job.candidate), wanted)

    def _job(self, candidates: Sequence[Candidate], request: Request) -> Job:
        candidate = candidates[request.side]
        if request.beside is not None:
            return Job(candidate, request.experiment.but(beside=candidates[request.beside].label))
        if request.twin is None:
            return Job(candidate, request.experiment)
        base, metrics = request.twin.experiment, request.twin.metrics
        (own,) = self.observe([candidate], base)
        ours = base.trace_of(own)
        twins = [
            other
            for (other, mode), run in self._history.items()
            if mode == base.mode
            and run.trace is not None
            and run.folder != own.folder
            and length(run) >= min(length(own), base.steps or length(own))
            and module_change(run.trace.dtypes, ours.dtypes) is None
            and set(metrics) & set(ours.metrics) <= set(run.trace.metrics)
            and not differ(ours, base.trace_of(run), metrics).exceeded
        ]
        if twins and request.experiment == base.but(repeat=1):
            return Job(twins[0], base)  # Another process has given these numbers already.
        tried = (
            one for one in (candidate, *twins) if (one, request.experiment.mode) in self._history
        )
        return Job(next(tried, candidate), request.experiment)
