"""`scan`: every change in a range, by running every release."""

from __future__ import annotations

from dataclasses import replace

from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare_search
from lossbisect.commands.session import Session, open_session
from lossbisect.errors import UsageError
from lossbisect.investigation import conclude
from lossbisect.investigation.confirm import with_undoing
from lossbisect.investigation.finding import Finding, choose_answer, finding
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.records import table
from lossbisect.investigation.spaces import Line, Space
from lossbisect.investigation.to_commits import to_commits
from lossbisect.investigation.walk import walk
from lossbisect.report.headlines import what_changes
from lossbisect.result import Outcome, Result, Status


def scan(first: str, last: str, options: Options | None = None) -> Outcome:
    """List each change from `first` to `last`, rounding included. Raises `LossbisectError`."""
    # Saying that two releases agree takes the whole probe.
    with open_session("scan", replace(options or Options(), full=True)) as session:
        return session.search(session.ends.read_both(first, last), _scan)


def _scan(session: Session, space: Space) -> Outcome:
    if space.planned().package is None:
        raise UsageError("scan takes releases or git revisions.", "For environments, use `run`.")
    if session.options.dry_run:
        candidates = space.listed().candidates
        return session.plan(candidates, space.held(), len(candidates) + 2)
    if session.options.prepare:
        return prepare_search(session, space)
    judge, line = session.look_at(space)
    if blocked := session.oracle.obstacle(line.ends, judge.experiment):
        return session.give_up(blocked)
    line = line if len(line.candidates) > 2 else space.listed()
    findings, doubts = walk(judge, space, line)
    findings = with_undoing(findings, judge)
    findings = [
        one if one.is_rounding or one.verdict.better else session.explain(judge, one)
        for one in findings
    ]
    if (answer := choose_answer(findings, None)) is not None:
        session.suggest_repo(findings[answer])
    findings = to_commits(session.ends, judge, findings, answer, session.explain)
    tables = [table(found, position) for position, found in enumerate(findings)]
    if answer is not None and judge.on_numbers:
        findings = conclude.with_shares(
            judge.seeking(findings[answer].verdict), line.ends, findings
        )
    elif (
        answer is None and not doubts and not isinstance(ends := judge.screen(*line.ends), Blocked)
    ):
        tables = [table(finding(*line.ends, ends, judge.experiment, None))]
    entries = conclude.timeline(
        session.oracle.history, line.candidates, findings, judge.experiment.mode
    )
    return session.finish(replace(_result(line, findings, doubts), timeline=entries), tables)


def _result(line: Line, findings: list[Finding], doubts: list[str]) -> Result:
    changes = tuple(map(conclude.worded, findings))
    real = [change for change in changes if change.kind != "rounding"]
    span = f"{line.candidates[0].label} to {line.candidates[-1].label}"
    named = dict.fromkeys(
        (f"{c.last_good} to {c.first_bad}" if c.untested else c.first_bad)
        + (f" (undoes {c.undoes})" if c.undoes else "")
        for c in real
    )
    message = f"No change{' beyond rounding' * bool(changes)} was found from {span}."
    if real:
        message = f"From {span}, {what_changes(real[0])} at {', '.join(named)}."
    if real and len(changes) > len(real):
        message += f" Rounding alone changes at {len(changes) - len(real)} more."
    status: Status = "found" if changes else "no-change"
    if any(c.untested for c in real) or not all(found.settled for found in findings):
        status = "ambiguous"
        message += " Releases that can't be tested hide where exactly."
    if doubts:
        status = "inconclusive"
        message += " Part of the range is undecided."
    return Result(
        "scan",
        status,
        message,
        4 if status in ("ambiguous", "inconclusive") else 0,
        answer=choose_answer(findings, None),
        main=conclude.main_of(findings),
        changes=changes,
        notes=tuple(doubts),
    )
