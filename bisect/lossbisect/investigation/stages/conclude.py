"""The last stage of every command: from the pairs that were compared to a status, as data."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from lossbisect.comparison.metrics import TEXT
from lossbisect.comparison.shifts import largest_shifts
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.evidence import Evidence, shown
from lossbisect.investigation.finding import Finding, choose_answer, finding, main_of
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import History
from lossbisect.investigation.spaces import Line
from lossbisect.investigation.stages.ends import Ends
from lossbisect.result import MinimalScript, Shift, Status, TimelineEntry

# What a command is after: that of `run`, of `scan`, and of `compare`, `repeat` and `nightly`.
Goal = Literal["first change", "every change", "agreement"]

_EXIT_CODES: dict[Status, int] = {
    "found": 0,
    "same": 0,
    "diverged": 1,
    "no-change": 3,
    "ambiguous": 4,
    "inconclusive": 4,
    "error": 5,
}


@dataclass(frozen=True)
class Conclusion:
    status: Status
    exit_code: int
    # Every pair that the result speaks of, and those of them that are changes.
    findings: tuple[Finding, ...]
    changes: tuple[Finding, ...]
    # Positions among the changes.
    answer: int | None
    main: int | None
    timeline: tuple[TimelineEntry, ...] = ()
    # What else the runs showed.
    remarks: tuple[Evidence, ...] = ()
    # A guess that the user was told of, and that the answer doesn't bear out.
    corrects: Finding | None = None
    minimal: MinimalScript | None = None
    shifts: tuple[Shift, ...] = ()
    # The metric that the changes' shares are of.
    shared_metric: str | None = None


def conclude(goal: Goal, findings: Sequence[Finding], ends: Verdict | None = None) -> Conclusion:
    changes = [found for found in findings if found.is_change]
    undecided = [
        found.verdict for found in findings if found.verdict.is_open and not found.is_change
    ]
    answer = choose_answer(changes, ends)
    # The gravest status that applies is the one that is given.
    statuses: list[Status] = []
    if goal == "agreement" and any(found.verdict.relation == "diverged" for found in changes):
        statuses.append("diverged")
    if any(verdict.blocked and not verdict.blocked.out_of_runs for verdict in undecided):
        statuses.append("error")
    if undecided or (goal == "every change" and not all(found.settled for found in changes)):
        statuses.append("inconclusive")
    if goal == "every change" and any(f.change.untested and not f.is_rounding for f in changes):
        statuses.append("ambiguous")
    if goal == "agreement":
        statuses.append("same")
    elif answer is None:
        statuses.append("no-change")
    else:
        statuses.append(changes[answer].status if goal == "first change" else "found")
    status = statuses[0]
    # A scan that finds nothing has done its job.
    code = 0 if (goal, status) == ("every change", "no-change") else _EXIT_CODES[status]
    answer = None if goal == "agreement" and status != "diverged" else answer
    return Conclusion(status, code, tuple(findings), tuple(changes), answer, main_of(changes))


def conclude_search(ends: Ends, findings: Sequence[Finding], guess: Finding | None) -> Conclusion:
    judge, line, verdict = ends.judge, ends.line, ends.verdict
    if verdict.blocked and guess and judge.oracle.halted:
        findings = [replace(guess, settled=False)]
    elif not findings:
        # Ends that differ, with nothing found between them, leave the question open.
        verdict = replace(verdict, relation="unsure") if ends.differ else verdict
        pair = finding(*line.ends, verdict, judge.experiment, None)
        findings = [replace(pair, is_change=False)]
    conclusion = conclude("first change", findings, verdict)
    if conclusion.changes and verdict.differs and verdict.difference.metric != TEXT:
        moved = (curve.metric for curve in verdict.difference.curves if curve.good != curve.bad)
        metric = "loss" if verdict.step and "loss" in moved else verdict.difference.metric
        conclusion = replace(conclusion, shifts=_shifts(ends), shared_metric=metric)
    if verdict.agrees or verdict.relation == "unsure":
        on_the_ends = judge.try_evaluate(judge.symptom.remarks, line.ends) or ()
        conclusion = replace(conclusion, remarks=tuple(on_the_ends))
    if guess and guess.announced and not judge.oracle.halted:
        answer = None if conclusion.answer is None else conclusion.changes[conclusion.answer]
        if not (answer and answer.names_a_release and answer.arrives_at == guess.bad):
            conclusion = replace(conclusion, corrects=guess)
    if len(line.candidates) > 2 and not verdict.blocked:
        timeline = _timeline(judge, line, conclusion.changes)
        odd = [entry.label for entry in timeline if entry.state == "tested" and not entry.group]
        remarks = [shown("not followed", labels=odd)] if odd else []
        return replace(conclusion, timeline=timeline, remarks=(*conclusion.remarks, *remarks))
    return replace(conclusion, remarks=(*conclusion.remarks, *_untestable(judge, findings)))


def _shifts(ends: Ends) -> tuple[Shift, ...]:
    """A verdict stops at the first results that differ, and the user may have seen later ones."""
    judged = ends.verdict.difference
    sight = ends.judge.try_evaluate(ends.judge.symptom.at_first_sight, ends.line.ends)
    others = sight.difference.curves if sight else ()
    return largest_shifts((*judged.curves, *(c for c in others if c.metric not in judged.metrics)))


def conclude_scan(judge: Judge, line: Line, findings: Sequence[Finding]) -> Conclusion:
    if (answer := choose_answer(findings, None)) is not None:
        # The ends were never compared, so there is no ratio between them to take a share of.
        target = replace(findings[answer].verdict, ratio=None)
        findings = with_shares(judge.targeting(target), line, findings)
    elif not findings and not (ends := judge.quick_compare(*line.ends)).is_open:
        findings = [replace(finding(*line.ends, ends, judge.experiment, None), is_change=False)]
    conclusion = conclude("every change", findings)
    return replace(conclusion, timeline=_timeline(judge, line, conclusion.changes))


def with_shares(judge: Judge, line: Line, findings: Sequence[Finding]) -> list[Finding]:
    """Each change with its share of the gap between the ends, which takes whole runs."""

    def measured(found: Finding) -> Finding:
        share = partial(judge.symptom.share, change=found.verdict)
        return found.changed(share=judge.try_evaluate(share, (*line.ends, found.good, found.bad)))

    whole = judge.experiment.steps is None
    return [measured(found) if whole and found.is_change else found for found in findings]


def note_what_was_held(judge: Judge, line: Line) -> None:
    """A candidate may force a part of the stack to move, which is known only once it has run."""
    if len(stacks := set(line.stacks.values())) == 1:
        history = judge.oracle.history().items()
        ran = (c for (c, _), run in history if not run.failure or run.failure.kind != "install")
        # The advice may have tried later releases, on another stack.
        searched = (candidate.environment() for candidate in ran if candidate in line.candidates)
        if held := stacks.pop().describe(searched):
            judge.oracle.note(f"Held for every candidate: {held}.")


def _timeline(judge: Judge, line: Line, changes: Sequence[Finding]) -> tuple[TimelineEntry, ...]:
    history, names = judge.oracle.history(), _group_names()
    arrivals = {found.arrives_at: found.change for found in changes if not found.is_rounding}
    hidden = {label for found in changes for label in found.change.untested}
    # A release that failed on the line's stack may have run on another.
    passed = {candidate.label: run for (candidate, _), run in history.items() if run.trace}
    symptoms = [found.verdict.failure for found in changes if found.verdict.failure]
    # A scan has judged every candidate, and one run of a noisy probe shows nothing.
    check_runs = judge.target and not judge.target.noisy
    group, first = next(names), line.ends[0]
    group_before: dict[str | None, str] = {}
    entries: list[TimelineEntry] = []
    for candidate in line.candidates:
        if change := arrivals.get(candidate):
            group_before[change.first_bad] = group
            group, first = group_before.get(change.undoes) or next(names), candidate
        run = passed.get(candidate.label) or history.get((candidate, judge.experiment.mode))
        entry = TimelineEntry(candidate.label, "tested", group, candidate.yanked)
        if run is None:
            entry = replace(entry, state="not run", group=None if entry.label in hidden else group)
        elif run.failure and not any(map(run.failure.is_like, symptoms)):
            entry = replace(entry, state="untestable", group=None, cause=run.failure.cause)
        elif skipped := next(filter(None, map(run.skipping, symptoms)), None):
            entry = replace(entry, state="untestable", group=None, cause=skipped.cause)
        elif check_runs and _plainly_differ(judge, history, first, candidate):
            # A change came and went here, which a bisection doesn't follow.
            entry = replace(entry, group=None)
        if entries and entries[-1].label == entry.label:
            entry = replace(entry, label=f"{entry.label} (next stack)")
        entries.append(entry)
    return tuple(entries)


def _plainly_differ(judge: Judge, history: History, *pair: Candidate) -> bool:
    """By the runs that have been made, as far as both went."""
    runs = [history.get((candidate, judge.experiment.mode)) for candidate in pair]
    experiment = judge.experiment
    for run in runs:
        if run is None:
            return False
        experiment = experiment.until(run.stopped_at)
    return bool(judge.running(experiment).try_evaluate(judge.symptom.is_plain_to_see, pair))


def _untestable(judge: Judge, findings: Sequence[Finding]) -> Iterator[Evidence]:
    """For releases that no timeline shows."""
    hidden = [label for found in findings for label in found.change.untested][:3]
    for (candidate, _), run in judge.oracle.history().items():
        if run.failure and candidate.label in hidden:
            yield shown("untestable", label=candidate.label, cause=run.failure.cause)


def _group_names() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))
