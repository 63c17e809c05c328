"""Running the two ends: how far the runs must go, and whether the two differ at all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lossbisect.comparison.verdict import Blocked, Verdict
from lossbisect.environments.model import Candidate
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Line, Space
from lossbisect.progress import log
from lossbisect.runs.model import Experiment, Run

FIRST_STEPS = 10
# A run goes ten times as far for as long as its steps have taken less than this.
_PATIENCE_SECONDS = 60.0
# The same for a glance at the ends, which so spends at most ten times this on steps.
_GLANCE_SECONDS = 0.2


@dataclass(frozen=True)
class Ends:
    space: Space
    line: Line
    # Its experiment says how far the ends were run.
    judge: Judge
    verdict: Verdict
    # Whether they were stopped only so that a bisection could start sooner.
    glanced: bool = False

    @property
    def differ(self) -> bool:
        """Whether there is something to search for. Behind another change, rounding isn't."""
        if self.verdict.relation == "rounding":
            return not (self.judge.experiment.mode.align or self.judge.experiment.mode.setting)
        return self.verdict.relation == "diverged" and not self.verdict.better


def patience_for(timeout: float | None) -> float:
    return min(_PATIENCE_SECONDS, timeout / 20) if timeout else _PATIENCE_SECONDS


def run_ends(space: Space, judge: Judge, searching: bool = False) -> Ends:
    """One run of each. `searching` says that a search follows.

    Where there is a line to bisect, their first steps will do for now, if these differ.
    """
    log.info("Starting on %s, holding %s", judge.oracle.device, space.held())
    planned = space.planned()
    bisecting = searching and len(planned.candidates) > 2
    if bisecting and judge.patience and not judge.oracle.limited:
        ends = _at_a_glance(space, judge)
    else:
        ends = _at_first_sight(space, run_in_full(judge, planned.ends))
    if ends.glanced and not (ends.verdict.step or ends.verdict.blocked):
        ends = _in_full(ends)
    return ends


def confirm_ends(ends: Ends, guess: Finding | None) -> Ends:
    """The verdict on the ends, from runs that go as far as the answer will claim.

    The guess's two sides need such runs and experiments too, and theirs may do for the ends.
    """
    likely = (guess.good, guess.bad) if guess and guess.settled else ()
    ends = _in_full(ends, likely) if ends.glanced and not ends.verdict.blocked else ends
    if ends.verdict.blocked:
        return ends
    judge = _without_noise(ends.judge, ends.line)
    if likely and _is_change(judge, judge.compare(*likely)):
        verdict = judge.quick_compare(*ends.line.ends)
    else:
        verdict = Verdict("unsure")
    if not _is_change(judge, verdict):
        judge, verdict = compare_far_enough(judge, *ends.line.ends)
    return replace(ends, judge=judge.targeting(verdict), verdict=verdict)


def run_in_full(judge: Judge, candidates: Sequence[Candidate], steps: int = FIRST_STEPS) -> Judge:
    """One whose runs are whole, unless that is long. Then the first steps may show the change."""
    mode = judge.experiment.mode
    while patience := judge.patience:
        runs = judge.oracle.observe(candidates, Experiment(mode, steps, patience))
        if (stopped_at := _stopped_at(runs)) is None:
            break
        # The ranks of a distributed run can't each go by their own clock, so they stop at once.
        if any(run.stopped_at and run.seconds >= patience for run in runs):
            return judge.running(Experiment(mode, stopped_at))
        steps = stopped_at * 10
    return judge.running(Experiment(mode))


def compare_far_enough(judge: Judge, good: Candidate, bad: Candidate) -> tuple[Judge, Verdict]:
    """Compare over ever more steps, until the two diverge or the whole probe has run."""
    while True:
        verdict, steps = judge.compare(good, bad), judge.experiment.steps
        if verdict.blocked or verdict.relation == "diverged":
            return judge, verdict
        if steps is None:
            return judge, judge.compare_fresh(good, bad)
        farther = replace(judge.experiment, steps=steps * 10)
        whole = all(run.stopped_at is None for run in judge.oracle.observe((good, bad), farther))
        judge = judge.running(replace(farther, steps=None) if whole else farther)


def _stopped_at(runs: Sequence[Run]) -> int | None:
    return min((run.stopped_at for run in runs if run.trace and run.stopped_at), default=None)


def _at_a_glance(space: Space, judge: Judge) -> Ends:
    line, mode = space.planned(), judge.experiment.mode
    glance = Experiment(mode, FIRST_STEPS, _GLANCE_SECONDS)
    judge.oracle.begin(line.ends, glance)
    judge.oracle.prepare([line.candidates[len(line.candidates) // 2]])
    steps = _stopped_at(judge.oracle.observe(line.ends, glance))
    ends = _at_first_sight(space, judge.running(Experiment(mode, steps)))
    return replace(ends, glanced=steps is not None)


def _at_first_sight(space: Space, judge: Judge, line: Line | None = None) -> Ends:
    line = line or space.runnable(judge)
    if blocked := judge.obstacle(*line.ends):
        return Ends(space, line, judge, blocked.verdict)
    sight = judge.evaluate(judge.symptom.at_first_sight, line.ends)
    return Ends(space, line, judge, sight.verdict if isinstance(sight, Blocked) else sight)


def _in_full(ends: Ends, beside: Sequence[Candidate] = ()) -> Ends:
    """After a glance. An end that fails only at a later step may need another stack."""
    judge, line = ends.judge, ends.line
    assert judge.patience and judge.experiment.steps
    glances = judge.oracle.observe(line.ends, judge.experiment)
    if all(run.seconds_between(1, None) < judge.patience for run in glances):
        at_once = (*line.ends, *beside) if judge.oracle.slots > 2 else line.ends
        judge = run_in_full(judge, at_once, judge.experiment.steps * 10)
    return _at_first_sight(ends.space, judge, None if judge.obstacle(*line.ends) else line)


def _without_noise(judge: Judge, line: Line) -> Judge:
    if judge.oracle.deterministic:
        return judge
    steady = judge.try_evaluate(judge.symptom.without_noise, line.ends) or judge.experiment
    if steady != judge.experiment:
        judge.oracle.note(
            "Repeats of one end differed, so every run asks for deterministic kernels, as "
            "--deterministic does. With them both ends repeat, and still differ."
        )
    return judge.running(steady)


def _is_change(judge: Judge, verdict: Verdict) -> bool:
    """Only whole runs can show that there is nothing but rounding."""
    return verdict.relation == "diverged" or (verdict.differs and judge.experiment.steps is None)
