"""The traces that one comparison sees: in one mode, and cut at one horizon."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from lossbisect.environments.model import Candidate
from lossbisect.runs.model import PLAIN, Failure, Mode, Run
from lossbisect.runs.runner import Job
from lossbisect.trace import Trace


class Runs(Protocol):
    def start(self, jobs: Iterable[Job]) -> None: ...

    def run(self, job: Job) -> Run: ...


class CantRun(Exception):
    """A candidate gave no trace."""

    def __init__(self, candidate: Candidate, failure: Failure) -> None:
        super().__init__(failure.cause)
        self.candidate = candidate
        self.failure = failure


@dataclass(frozen=True)
class Traces:
    runs: Runs = field(repr=False)
    mode: Mode = PLAIN
    horizon: int | None = None

    def but(self, **changes: Any) -> Traces:
        """The same in another mode."""
        return replace(self, mode=replace(self.mode, **changes))

    def until(self, step: int | None) -> Traces:
        nearest = min(filter(None, (step, self.horizon)), default=None)
        return replace(self, horizon=nearest)

    def start(self, *candidates: Candidate) -> None:
        self.runs.start([Job(candidate, self.mode, self.horizon) for candidate in candidates])

    def run(self, candidate: Candidate) -> Run:
        """A run that has a trace, or else `CantRun`."""
        run = self.runs.run(Job(candidate, self.mode, self.horizon))
        if run.trace is None:
            raise CantRun(candidate, run.failure or Failure("crash", "it gave no trace"))
        return run

    def of(self, candidate: Candidate) -> Trace:
        trace = self.run(candidate).trace
        assert trace is not None
        # A printed step number says nothing of how far the probe was let run.
        return trace.until(self.horizon) if trace.source == "recorded" else trace

    def of_both(self, good: Candidate, bad: Candidate) -> tuple[Trace, Trace]:
        self.start(good, bad)
        return self.of(good), self.of(bad)
