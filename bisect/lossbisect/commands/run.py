"""`run`: what made the bad end differ from the good one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.commands.options import Options
from lossbisect.commands.session import Session, open_session
from lossbisect.comparison.difference import differ
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.observations import Observations
from lossbisect.errors import UsageError
from lossbisect.investigation import conclude
from lossbisect.investigation.behind_rng import behind_the_random_numbers
from lossbisect.investigation.bisect import as_far_as_guessed, first_other_bit, guess_first_bad
from lossbisect.investigation.check_ends import check_ends
from lossbisect.investigation.confirm import with_undoing
from lossbisect.investigation.finding import Finding, choose_answer, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.records import table
from lossbisect.investigation.spaces import Line, Space
from lossbisect.investigation.to_commits import to_commits
from lossbisect.progress import log
from lossbisect.quoting import quoted
from lossbisect.result import Outcome

_RUNS_TO_EXPLAIN = 15


def run(good: str, bad: str, options: Options | None = None) -> Outcome:
    """Find the first candidate after `good` whose numbers diverge, and say why.

    Each end is a release, a git revision, an environment or a date. Raises `LossbisectError`.
    """
    with open_session("run", options or Options()) as session:
        ends = session.ends.read_both(good, bad)
        return session.search(ends, _run)


def _run(session: Session, space: Space) -> Outcome:
    first, last = space.planned().ends
    if not space.planned().package and not first.environment().differences(last.environment()):
        raise UsageError(
            f"{first.label} and {last.label} come to the same environment.",
            "Check that each lists what was installed, and that --with doesn't hold what differs.",
        )
    if session.options.dry_run:
        return session.plan(space.listed().candidates, space.held(), space.likely_runs())
    judge, line = session.look_at(space)
    good, bad = line.ends
    spent = f"--max-runs was spent before {good.label} and {bad.label} could be told apart."
    if blocked := session.oracle.obstacle(line.ends, judge.experiment):
        return session.give_up(blocked, spent)
    if not isinstance(judge.ask(first_other_bit, line.ends), Blocked | None):
        more = space.likely_runs() - 2 + _RUNS_TO_EXPLAIN * session.options.explain
        session.oracle.expect(more, like=session.oracle.observe([bad], judge.experiment)[0])
    guess = guess_first_bad(judge, line.candidates)
    judge, ends = check_ends(judge, good, bad)
    if isinstance(ends, Blocked):
        if session.oracle.halted and (
            known := as_far_as_guessed(judge, line.candidates, line.package)
        ):
            return session.finish(
                conclude.result_of_search(known, known[0].verdict), [table(known[0], 0)]
            )
        return session.give_up(ends, spent)
    judge = judge.seeking(ends)
    findings = [] if ends.relation in ("same", "unsure") else space.search(judge, line, guess)
    if isinstance(findings, Blocked):
        return session.give_up(findings, spent)
    if findings:
        findings = _explained(session, judge, space, line, findings)
        result = conclude.result_of_search(findings, ends)
        tables = [table(found, position) for position, found in enumerate(findings)]
    else:
        _mention_other_metrics(session, judge, line)
        result = conclude.result_of_agreement(good, bad, ends, len(line.candidates))
        tables = [table(finding(good, bad, ends, judge.experiment, None))]
    if len(line.candidates) > 2:
        entries = conclude.timeline(session.oracle.history, line.candidates, findings)
        result = replace(result, timeline=entries)
    return session.finish(result, tables)


def _explained(
    session: Session, judge: Judge, space: Space, line: Line, findings: Sequence[Finding]
) -> list[Finding]:
    def explain_each(judge: Judge, found: Sequence[Finding]) -> list[Finding]:
        found = with_undoing(found, judge)
        answer = choose_answer(found, judge.sought)
        if answer is not None:
            log.info("%s", conclude.headline(found[answer]))
        return [
            session.explain(judge, one) if position == answer or not one.is_rounding else one
            for position, one in enumerate(found)
        ]

    findings = explain_each(judge, findings)
    findings = behind_the_random_numbers(judge, space, line, findings, explain_each)
    answer = choose_answer(findings, judge.sought)
    session.suggest_repo(findings[answer or 0])
    findings = to_commits(session.ends, judge, findings, answer, session.explain)
    return conclude.with_shares(judge, line.ends, findings)


def _mention_other_metrics(session: Session, judge: Judge, line: Line) -> None:
    def left_out(seen: Observations) -> str | None:
        good, bad = seen.traces()
        chosen = session.overrides.metrics_of(good, bad).results
        return differ(good, bad, set(metrics_of(good, bad).results) - set(chosen)).metric

    if isinstance(metric := judge.ask(left_out, line.ends), str):
        session.note(
            f"{quoted(metric)} wasn't compared, and does differ. --metric {metric} searches on it."
        )
