"""`run`: what made the bad end differ from the good one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare_search
from lossbisect.commands.session import Session, open_session
from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.model import Candidate
from lossbisect.errors import UsageError
from lossbisect.investigation.finding import Finding, obstacle_in
from lossbisect.investigation.pipeline import investigate
from lossbisect.investigation.spaces import Space
from lossbisect.investigation.stages.conclude import Conclusion, conclude
from lossbisect.investigation.stages.mend import judging_results
from lossbisect.report import edits, headlines
from lossbisect.result import Outcome
from lossbisect.runs.model import Failure


def run(good: str, bad: str, options: Options | None = None, *, edit: bool = True) -> Outcome:
    """Find the first candidate after `good` whose numbers diverge, and say why.

    Each end is a release, a git revision, an environment or a date. With `edit`, a script that
    stops at a removed name is run with the edits that it needs. Raises `LossbisectError`.
    """
    with open_session("run", options or Options()) as session:
        return session.carry_out(lambda: _run(session, session.space(good, bad), edit))


def _run(session: Session, space: Space, edit: bool) -> Outcome:
    first, last = space.planned().ends
    if not space.planned().package and not first.environment().differences(last.environment()):
        raise UsageError(
            f"{first.label} and {last.label} come to the same environment.",
            "Check that each lists what was installed, and that --with doesn't hold what differs.",
        )
    if session.options.dry_run:
        return session.plan(space.listed().candidates, space.held(), space.likely_runs())
    if session.options.prepare:
        return prepare_search(session, space)
    conclusion = investigate(space, session.judge(), session.stages)
    if edit and _stops_at_a_name(conclusion):
        if session.stages.editor.mend_the_bad_end(space, session.judge()):
            if conclusion.status != "error":
                return _with_the_numbers_behind(session, space, conclusion)
            conclusion = investigate(space, session.judge(), session.stages)
        if conclusion.status == "error" and session.oracle.out_of_runs:
            conclusion = _left_open(conclusion.findings[0], session.oracle.stopped_by)
    if conclusion.status == "error" and (blocked := obstacle_in(conclusion.findings)):
        raise _offering_the_search(session, blocked, conclusion.findings[0].bad).error()
    session.suggest_repo(conclusion)
    return session.report(conclusion, headlines.of_search(conclusion, session.symptom))


def _stops_at_a_name(conclusion: Conclusion) -> bool:
    verdicts = [found.verdict for found in conclusion.findings]
    failures = (one.blocked.failure if one.blocked else one.failure for one in verdicts)
    return any(failure and failure.origin and failure.origin.missing for failure in failures)


def _left_open(ends: Finding, why: str) -> Conclusion:
    """The search for edits was cut short, so the bad end may yet run."""
    spent = Blocked(ends.bad, Failure("spent", why))
    return conclude("first change", [replace(ends, verdict=spent.verdict)])


def _with_the_numbers_behind(session: Session, space: Space, failure: Conclusion) -> Outcome:
    """The failure stays the answer. A change of the results that it hid is a further change."""
    judge = judging_results(session.judge())
    stages = replace(session.stages, announce=lambda found: None)
    behind = judge.obstacle(failure.findings[0].good) or investigate(space, judge, stages)
    if isinstance(behind, Conclusion) and behind.status == "error":
        behind = obstacle_in(behind.findings) or behind
    session.suggest_repo(failure)
    return session.finish(edits.with_numbers_behind(failure, session.symptom, behind))


def _offering_the_search(session: Session, blocked: Blocked, bad: Candidate) -> Blocked:
    """Where only the bad end fails, that failure may be what the user is after."""
    failure = blocked.failure
    if blocked.candidate != bad or failure.origin is None:
        return blocked
    offer = f"To find what makes it fail{session.again_with('symptom', 'failure')}"
    if session.oracle.script.edits:
        patch = Path(session.options.out or "", edits.PATCH)
        offer = f"No edit was found for that. First apply {patch}, which gets this far.\n{offer}"
    return replace(blocked, failure=replace(failure, hint=f"{failure.hint}\n{offer}".strip()))
