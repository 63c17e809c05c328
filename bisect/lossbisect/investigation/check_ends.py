"""The second stage: how far the runs must go, and whether the two ends differ at all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lossbisect.comparison.difference import differ
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.observations import Observations
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked, Oracle
from lossbisect.runs.model import Experiment

FIRST_STEPS = 10
# A run goes ten times as far for as long as its steps have taken less than this.
PATIENCE_SECONDS = 60.0


def first_look(oracle: Oracle, ends: Sequence[Candidate], timeout: float | None) -> Experiment:
    """The whole run, unless that is long. Then its first steps, in case they show the change."""
    steps = FIRST_STEPS
    patience = min(PATIENCE_SECONDS, timeout / 20) if timeout else PATIENCE_SECONDS
    while True:
        runs = oracle.observe(ends, Experiment(steps=steps, patience=patience))
        if not (stopped := [run for run in runs if run.trace and run.stopped_at]):
            return Experiment()
        steps = min(run.stopped_at or steps for run in stopped)
        # The ranks of a distributed run can't each go by their own clock, so they stop at once.
        if any(run.seconds >= patience for run in stopped):
            return Experiment(steps=steps)
        steps *= 10


def without_noise(
    judge: Judge, good: Candidate, bad: Candidate, note: Callable[[str], None]
) -> Judge:
    """With deterministic kernels, if an end is noisy and they make both repeat and still differ."""
    if not judge.on_numbers or judge.ask(_is_noisy, (good, bad)) is not True:
        return judge
    steady = judge.but(deterministic=True)
    if steady.ask(_differ_and_repeat, (good, bad)) is not True:
        return judge
    verdict = steady.compare(good, bad)
    if isinstance(verdict, Blocked) or verdict.relation != "diverged":
        return judge
    note(
        "Repeats of one end differed, so every run asks for deterministic kernels, as "
        "--deterministic does. With them both ends repeat, and still differ."
    )
    return steady


def _is_change(judge: Judge, verdict: Verdict | Blocked) -> bool:
    relations = ("diverged", "rounding") if judge.experiment.steps is None else ("diverged",)
    return isinstance(verdict, Verdict) and verdict.relation in relations


def _is_noisy(seen: Observations) -> bool:
    return all(run.used_torch for run in seen.runs()) and _repeats(seen) is False


def _differ_and_repeat(seen: Observations) -> bool:
    return _repeats(seen) is True


def _repeats(seen: Observations) -> bool | None:
    """None if the two agree, so that there is nothing to repeat."""
    good, bad = seen.traces()
    metrics = metrics_of(good, bad)
    if not differ(good, bad, metrics.results).exceeded:
        return None
    step = differ(good, bad, metrics.training).first_step
    early = seen.shortened(step) if step else seen
    again = early.or_twins(metrics.results).but(repeat=1)
    pairs = zip(seen.until(early.experiment.steps).traces(), again.traces(), strict=True)
    return not any(differ(*pair, metrics.results).exceeded for pair in pairs)


def check_ends(
    judge: Judge, good: Candidate, bad: Candidate, boundary: Sequence[Candidate] = ()
) -> tuple[Judge, Verdict | Blocked]:
    """Compare over ever more steps, until the two diverge or the whole probe has run.

    A likely `boundary` needs experiments of its own, and these may do for the ends as well.
    """
    if boundary and _is_change(judge, judge.compare(*boundary)):
        ends = judge.screen(good, bad)
        if _is_change(judge, ends):
            return judge, ends
    while True:
        verdict, steps = judge.compare(good, bad), judge.experiment.steps
        if isinstance(verdict, Blocked) or verdict.relation == "diverged":
            return judge, verdict
        if steps is None:
            return judge, judge.confirm(good, bad)
        farther = replace(judge.experiment, steps=steps * 10)
        whole = all(run.stopped_at is None for run in judge.oracle.observe((good, bad), farther))
        judge = replace(judge, experiment=replace(farther, steps=None) if whole else farther)
