"""`run`: what made the bad end differ from the good one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare_search
from lossbisect.commands.session import Session, open_session
from lossbisect.comparison.difference import differ
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.observations import Observations
from lossbisect.environments.model import Candidate
from lossbisect.errors import UsageError
from lossbisect.investigation import conclude
from lossbisect.investigation.behind_rng import behind_the_random_numbers
from lossbisect.investigation.bisect import as_far_as_guessed, first_other_bit, guess_first_bad
from lossbisect.investigation.check_ends import check_ends, without_noise
from lossbisect.investigation.confirm import with_undoing
from lossbisect.investigation.finding import Finding, choose_answer, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.records import table
from lossbisect.investigation.spaces import Line, Space
from lossbisect.investigation.to_commits import to_commits
from lossbisect.progress import log
from lossbisect.quoting import quoted
from lossbisect.report import headlines
from lossbisect.result import Outcome

_RUNS_TO_EXPLAIN = 10
_RUNS_TO_ADVISE = 15
# About how many runs stand in the place of one.
_REPEATS = {"time": 4, "memory": 2}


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
    if session.options.prepare:
        return prepare_search(session, space)
    judge, line = session.look_at(space)
    good, bad = line.ends
    spent = f"--max-runs was spent before {good.label} and {bad.label} could be told apart."
    if blocked := session.oracle.obstacle(line.ends, judge.experiment):
        return session.give_up(_offering_the_search(session, blocked, bad), spent)
    if not isinstance(judge.ask(first_other_bit, line.ends), Blocked | None):
        _say_the_cost(session, judge, space, good)
    guess = guess_first_bad(judge, line.candidates)
    if not session.probe.deterministic:
        steady = without_noise(judge, good, bad, session.note)
        if steady is not judge:
            judge, guess = steady, guess or guess_first_bad(steady, line.candidates)
    likely = line.candidates[guess - 1 : guess + 1] if guess else ()
    judge, ends = check_ends(judge, good, bad, likely)
    if isinstance(ends, Blocked):
        if session.oracle.halted and (
            known := as_far_as_guessed(judge, line.candidates, line.package)
        ):
            return session.finish(
                conclude.result_of_search(known, known[0].verdict), [table(known[0], 0)]
            )
        return session.give_up(ends, spent)
    judge = judge.seeking(ends)
    findings: list[Finding] | Blocked = []
    if ends.relation in ("diverged", "rounding") and not ends.better:
        _say_the_cost(session, judge, space, good)
        findings = space.search(judge, line, guess)
    if isinstance(findings, Blocked):
        return session.give_up(findings, spent)
    if findings:
        findings = _explained(session, judge, space, line, findings)
        result = conclude.result_of_search(findings, ends)
        tables = [table(found, position) for position, found in enumerate(findings)]
    else:
        if judge.on_numbers:
            _mention_other_metrics(session, judge, line)
        count, symptom = len(line.candidates), session.options.symptom
        result = conclude.result_of_agreement(good, bad, ends, count, symptom)
        tables = [table(finding(good, bad, ends, judge.experiment, None))]
    if judge.on_numbers and ends.agrees:
        _mention_costs(session, judge, line)
    if len(line.candidates) > 2:
        entries = conclude.timeline(
            session.oracle.history, line.candidates, findings, judge.experiment.mode
        )
        result = replace(result, timeline=entries)
    else:
        _mention_untestable(session, findings)
    return session.finish(result, tables)


def _say_the_cost(session: Session, judge: Judge, space: Space, good: Candidate) -> None:
    more = space.likely_runs() - 2
    if session.options.explain:
        more += _RUNS_TO_EXPLAIN + _RUNS_TO_ADVISE * session.options.advice
    more *= _REPEATS.get(session.options.symptom, 1)
    session.oracle.expect(more, like=session.oracle.observe([good], judge.experiment)[0])


def _offering_the_search(session: Session, blocked: Blocked, bad: Candidate) -> Blocked:
    """Where only the bad end fails, that failure may be what the user is after."""
    failure = blocked.failure
    if blocked.candidate != bad or failure.origin is None:
        return blocked
    offer = f"To find what makes it fail{session.again_with('symptom', 'failure')}"
    return replace(blocked, failure=replace(failure, hint=f"{failure.hint}\n{offer}".strip()))


def _explained(
    session: Session, judge: Judge, space: Space, line: Line, findings: Sequence[Finding]
) -> list[Finding]:
    def explain_each(judge: Judge, found: Sequence[Finding]) -> list[Finding]:
        found = with_undoing(found, judge)
        answer = choose_answer(found, judge.sought)
        if answer is not None and session.options.explain:
            log.info("%s", conclude.headline(found[answer]))
        return [
            session.explain(judge, one) if position == answer or not one.is_rounding else one
            for position, one in enumerate(found)
        ]

    findings = explain_each(judge, findings)
    findings = behind_the_random_numbers(judge, space, line, findings, explain_each)
    answer = choose_answer(findings, judge.sought)
    session.suggest_repo(findings[answer or 0])
    by_commit = to_commits(session.ends, judge, findings, answer, session.explain)
    return session.advise(judge, findings, conclude.with_shares(judge, line.ends, by_commit))


def _mention_other_metrics(session: Session, judge: Judge, line: Line) -> None:
    def left_out(seen: Observations) -> str | None:
        good, bad = seen.traces()
        chosen = session.overrides.metrics_of(good, bad).results
        return differ(good, bad, set(metrics_of(good, bad).results) - set(chosen)).metric

    if isinstance(metric := judge.ask(left_out, line.ends), str):
        session.note(
            f"{quoted(metric)} wasn't compared, and does differ. --metric {metric} searches on it."
        )


def _mention_costs(session: Session, judge: Judge, line: Line) -> None:
    """Only a gap that a busy machine or a cold cache would hardly make."""
    good, bad = session.oracle.observe(line.ends, judge.experiment)
    for symptom, before, after, least in (
        ("time", good.seconds, bad.seconds, 2),
        ("memory", good.peak_memory / 1e6, bad.peak_memory / 1e6, 150),
    ):
        if after > max(1.5 * before, before + least):
            session.note(headlines.costs_more(line.ends[1].label, symptom, before, after))


def _mention_untestable(session: Session, findings: Sequence[Finding]) -> None:
    """For releases that no timeline shows."""
    hidden = [label for found in findings for label in found.change.untested][:3]
    for (candidate, _), run in session.oracle.history.items():
        if run.failure and candidate.label in hidden:
            session.note(f"{candidate.label} can't be tested: {quoted(run.failure.cause)}")
