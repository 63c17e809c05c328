"""`run`: what made the bad end differ from the good one."""

from __future__ import annotations

from dataclasses import replace

from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare_search
from lossbisect.commands.session import Session, open_session
from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.model import Candidate
from lossbisect.errors import UsageError
from lossbisect.investigation.finding import obstacle_in
from lossbisect.investigation.pipeline import investigate
from lossbisect.investigation.spaces import Space
from lossbisect.report import headlines
from lossbisect.result import Outcome


def run(good: str, bad: str, options: Options | None = None) -> Outcome:
    """Find the first candidate after `good` whose numbers diverge, and say why.

    Each end is a release, a git revision, an environment or a date. Raises `LossbisectError`.
    """
    with open_session("run", options or Options()) as session:
        return session.carry_out(lambda: _run(session, session.space(good, bad)))


def _run(session: Session, space: Space) -> Outcome:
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
    if conclusion.status == "error" and (blocked := obstacle_in(conclusion.findings)):
        raise _offering_the_search(session, blocked, conclusion.findings[0].bad).error()
    session.suggest_repo(conclusion)
    return session.report(conclusion, headlines.of_search(conclusion, session.symptom))


def _offering_the_search(session: Session, blocked: Blocked, bad: Candidate) -> Blocked:
    """Where only the bad end fails, that failure may be what the user is after."""
    failure = blocked.failure
    if blocked.candidate != bad or failure.origin is None:
        return blocked
    offer = f"To find what makes it fail{session.again_with('symptom', 'failure')}"
    return replace(blocked, failure=replace(failure, hint=f"{failure.hint}\n{offer}".strip()))
