"""Whether two candidates agree. Asks for the runs that the question needs, and no more."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from lossbisect.comparison import noise, rounding
from lossbisect.comparison.difference import Difference, differ, exactly
from lossbisect.comparison.dtypes import module_change
from lossbisect.comparison.floor import measured_tolerance
from lossbisect.comparison.repeats import weigh
from lossbisect.comparison.traces import CantRun, Traces
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.environments.model import Candidate
from lossbisect.runs.runner import Job, OutOfRuns
from lossbisect.trace import Trace

FIRST_HORIZON = 10
# Steps that take less than this in all are never cut short, since starting up costs more.
PATIENCE_SECONDS = 0.4


class Judge:
    def __init__(self, traces: Traces, overrides: Overrides) -> None:
        self.traces = traces
        self.overrides = overrides
        # For a noisy probe: the change that the search is after.
        self.sought: noise.Contrast | None = None
        self._seen: dict[Candidate, Trace] = {}
        self._verdicts: dict[tuple[Candidate, Candidate, str], Verdict] = {}

    def first_look(self, *candidates: Candidate) -> None:
        """Run candidates for a few steps, and set the horizon to where the first one stopped."""
        jobs = [Job(c, self.traces.mode, FIRST_HORIZON, PATIENCE_SECONDS) for c in candidates]
        self.traces.runs.start(jobs)
        runs = [self.traces.runs.run(job) for job in jobs]
        stops = [run.stopped_at for run in runs if run.trace is not None]
        self._look_until(stops[0] if stops else FIRST_HORIZON)

    def compare_ends(self, good: Candidate, bad: Candidate) -> Verdict:
        """Compare over ever more steps, until the two diverge or the whole probe has run."""
        while True:
            verdict = self.compare(good, bad)
            horizon = self.traces.horizon
            if verdict.relation == "diverged" or horizon is None:
                self.sought = verdict.contrast
                return verdict
            farther = replace(self.traces, horizon=horizon * 10)
            farther.start(good, bad)
            whole = all(farther.run(side).stopped_at is None for side in (good, bad))
            self._look_until(None if whole else horizon * 10)

    def first_difference(self, good: Candidate, bad: Candidate) -> int | None:
        """The first step at which any bit differs. It takes no run but their own."""
        a, b = self._seen[good], self._seen[bad] = self.traces.of_both(good, bad)
        return differ(a, b, self.overrides.choose(a, b)[0]).first_step

    def witness(self, candidates: Sequence[Candidate]) -> None:
        """Take in candidates' traces ahead of time: equal ones then need no repeat."""
        for candidate in candidates:
            with contextlib.suppress(CantRun, OutOfRuns):
                self._seen[candidate] = self.traces.of(candidate)

    def _look_until(self, horizon: int | None) -> None:
        self.traces = replace(self.traces, horizon=horizon)
        self._seen.clear()
        self._verdicts.clear()

    def differs(self, good: Candidate, bad: Candidate) -> Verdict:
        """Like `compare`, but any difference that isn't noise is "diverged"."""
        return self._remembered(good, bad, "any")

    def compare(self, good: Candidate, bad: Candidate) -> Verdict:
        """Raises `CantRun` if either gives no trace."""
        return self._remembered(good, bad, "direct")

    def compare_cheaply(self, good: Candidate, bad: Candidate) -> Verdict:
        """Like `compare`, but experiments on a candidate with identical numbers stand in."""
        known = self._verdicts.get((good, bad, "direct"))
        return known or self._remembered(good, bad, "by proxy")

    def _remembered(self, good: Candidate, bad: Candidate, how: str) -> Verdict:
        if (good, bad, how) not in self._verdicts:
            self._seen[good], self._seen[bad] = self.traces.of_both(good, bad)
            self._verdicts[good, bad, how] = self._judge(good, bad, how)
        return self._verdicts[good, bad, how]

    def _judge(self, good: Candidate, bad: Candidate, how: str) -> Verdict:
        a, b = self._seen[good], self._seen[bad]
        choices = self.overrides.choose(a, b)
        for metrics in choices:
            exact = differ(a, b, metrics, self.overrides.tolerance or exactly)
            if exact.exceeded:
                break
        else:
            return _agreement(differ(a, b, choices[0], self.overrides.tolerance or exactly))
        measuring = how != "any" and self.overrides.tolerance is None
        nudged = self.traces.but(nudge=True)
        if measuring and a.dtypes:
            nudged.start(self._stand_in(good))
        gate = Verdict("diverged", exact)
        if not self._repeatable((good, bad), metrics):
            gate, a, b = self._by_statistics(good, bad, metrics)
            if gate.relation != "diverged" or gate.contrast is None:
                return gate
        if not measuring:
            return gate
        if a.dtypes and b.dtypes:
            pair = (good, bad) if how == "direct" else (self._stand_in(good), self._stand_in(bad))
            tolerance = measured_tolerance(a, _or_none(nudged, self._stand_in(good)))
            verdict = rounding.classify(
                self.traces, pair, (a, b), metrics, gate.difference, tolerance
            )
        else:
            verdict = rounding.without_torch(a, b, metrics, gate.difference)
        if gate.contrast is None:
            return verdict
        if verdict.relation == "diverged":
            return replace(gate, dtype_change=verdict.dtype_change)
        return replace(gate, relation="rounding", evidence=(*gate.evidence, *verdict.evidence))

    def _stand_in(self, candidate: Candidate) -> Candidate:
        """The first candidate seen whose numbers and dtypes are this one's."""
        own = self._seen[candidate]

        def alike(trace: Trace) -> bool:
            same_dtypes = module_change(own.dtypes, trace.dtypes) is None
            return same_dtypes and not differ(own, trace, own.metrics).exceeded

        return next(other for other, trace in self._seen.items() if alike(trace))

    def _repeatable(self, candidates: Sequence[Candidate], metrics: Sequence[str]) -> bool:
        """Whether each one's numbers have come from two processes. Another candidate's will do."""
        tolerance = self.overrides.tolerance or exactly

        def matches(candidate: Candidate, other: Trace) -> bool:
            return not differ(self._seen[candidate], other, metrics, tolerance).exceeded

        def witnessed(candidate: Candidate) -> bool:
            run = self.traces.run(candidate)
            return any(
                self.traces.run(other).folder != run.folder and matches(candidate, trace)
                for other, trace in self._seen.items()
            )

        alone = [candidate for candidate in candidates if not witnessed(candidate)]
        again = self.traces.but(repeat=1)
        again.start(*alone)
        return all([matches(candidate, again.of(candidate)) for candidate in alone])  # noqa: C419

    def _by_statistics(
        self, good: Candidate, bad: Candidate, metrics: Sequence[str]
    ) -> tuple[Verdict, Trace, Trace]:
        """The verdict on noise alone, and each side's mean trace."""
        for count in noise.ROUNDS:
            repeats = [self.traces.but(repeat=number) for number in range(count)]
            for repeat in repeats:
                repeat.start(good, bad)
            ours, theirs = ([repeat.of(side) for repeat in repeats] for side in (good, bad))
            means = noise.mean_trace(ours), noise.mean_trace(theirs)
            verdict = weigh(ours, theirs, means, metrics, self.overrides, self.sought)
            if verdict.relation != "unsure":
                break
        return verdict, *means


def _agreement(difference: Difference) -> Verdict:
    values = (value for curve in difference.curves for value in curve.good)
    if any(value is not None and math.isfinite(value) for value in values):
        return Verdict("same", difference)
    return Verdict("unsure", difference, ("Every number is NaN or infinite on both sides.",))


def _or_none(traces: Traces, candidate: Candidate) -> Trace | None:
    try:
        return traces.of(candidate)
    except CantRun:
        return None
