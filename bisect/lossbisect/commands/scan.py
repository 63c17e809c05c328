"""`scan`: every change in a range, by running every release."""

from __future__ import annotations

from dataclasses import replace

from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare_search
from lossbisect.commands.session import Session, open_session
from lossbisect.errors import UsageError
from lossbisect.investigation import pipeline
from lossbisect.investigation.finding import obstacle_in
from lossbisect.investigation.spaces import Space
from lossbisect.report import headlines
from lossbisect.result import Outcome


def scan(first: str, last: str, options: Options | None = None) -> Outcome:
    """List each change from `first` to `last`, rounding included. Raises `LossbisectError`."""
    # Saying that two releases agree takes the whole probe.
    with open_session("scan", replace(options or Options(), full=True)) as session:
        return session.carry_out(lambda: _scan(session, session.space(first, last)))


def _scan(session: Session, space: Space) -> Outcome:
    if space.planned().package is None:
        raise UsageError("scan takes releases or git revisions.", "For environments, use `run`.")
    if session.options.dry_run:
        candidates = space.listed().candidates
        return session.plan(candidates, space.held(), len(candidates) + 2)
    if session.options.prepare:
        return prepare_search(session, space)
    conclusion = pipeline.scan(space, session.judge(), session.stages)
    if conclusion.status == "error" and (blocked := obstacle_in(conclusion.findings)):
        raise blocked.error()
    session.suggest_repo(conclusion)
    return session.report(conclusion, headlines.of_scan(conclusion, session.symptom))
