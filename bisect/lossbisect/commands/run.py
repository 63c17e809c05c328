"""`run`: what made the bad end differ from the good one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from lossbisect.candidates.history import path_between
from lossbisect.candidates.index import Release
from lossbisect.commands.bench import Bench, open_bench
from lossbisect.commands.options import Options
from lossbisect.commands.records import table
from lossbisect.commands.searches import answers
from lossbisect.commands.searches.commits import Commits
from lossbisect.commands.searches.descent import with_commits
from lossbisect.commands.searches.ends import End, Ends, Revision
from lossbisect.commands.searches.findings import Finding, Placed, explained, with_undoing
from lossbisect.commands.searches.narrowing import Search, narrow, scout
from lossbisect.commands.searches.packages import EnvironmentSearch
from lossbisect.commands.searches.releases import Line, ReleaseRange
from lossbisect.commands.searches.retry import placed_on
from lossbisect.comparison.difference import differ
from lossbisect.comparison.judge import Judge
from lossbisect.comparison.traces import CantRun
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.progress import log
from lossbisect.quoting import quoted
from lossbisect.result import Outcome, Result
from lossbisect.runs.runner import OutOfRuns
from lossbisect.trace import Trace


def run(good: str, bad: str, options: Options | None = None) -> Outcome:
    """Find the first candidate after `good` whose numbers diverge, and say why.

    Each end is a release, a git revision or an environment's path. Raises `LossbisectError`.
    """
    with open_bench("run", options or Options()) as bench:
        ends = Ends(bench)
        first, last = ends.read_both(good, bad)
        try:
            if isinstance(first, Revision) or isinstance(last, Revision):
                return _between_revisions(bench, ends, first, last)
            if isinstance(first, Release) and isinstance(last, Release):
                return _between_releases(bench, ends, first, last)
            return _between_environments(bench, ends, first, last)
        except OutOfRuns:
            message = f"--max-runs was spent before {good} and {bad} could be told apart."
            notes = (answers.CARRIES_ON,)
            return bench.finish(Result("run", "inconclusive", message, 4, notes=notes))


def _between_releases(bench: Bench, ends: Ends, first: Release, last: Release) -> Outcome:
    releases = ReleaseRange(bench, first, last)
    if bench.options.dry_run:
        return _plan(bench, releases.planned().candidates, releases.stack.describe())
    judge = bench.judge()
    line = releases.tried(judge)

    def search_releases(search: Search) -> list[Finding]:
        placed = _explained(search, _placed(search, line))
        if any(one.found.change.kind == "rng" for one in placed):
            placed = _behind_the_random_numbers(search, line, placed)
        return _with_commits(search, ends, placed)

    return _searched(bench, judge, line.candidates, search_releases)


def _between_environments(
    bench: Bench, ends: Ends, first: Path | Release, last: Path | Release
) -> Outcome:
    environments = EnvironmentSearch(bench, first, last)
    pair = [environments.good, environments.bad]
    if bench.options.dry_run:
        differing = f"all but {', '.join(environments.factors) or 'nothing'}"
        return answers.plan(bench, pair, differing, 6 + 2 * len(environments.factors).bit_length())
    judge = bench.judge()
    if not bench.options.full:
        judge.first_look(*pair)
    return _searched(
        bench,
        judge,
        pair,
        lambda search: _with_commits(search, ends, _explained(search, environments.search(search))),
    )


def _between_revisions(bench: Bench, ends: Ends, first: End, last: End) -> Outcome:
    repository = ends.repository()
    good, bad = ends.commit_of(first), ends.commit_of(last)
    path = path_between(repository, good, bad)
    commits = Commits.around(bench, repository, bad)
    pair = [commits.candidate(good), commits.candidate(bad)]
    if bench.options.dry_run:
        worth = [commits.candidate(commit) for commit in commits.worth_trying(path)]
        return _plan(bench, worth, commits.stack.describe())
    bench.note(f"Held for every candidate: {commits.stack.describe()}.")
    judge = bench.judge()
    if not bench.options.full:
        judge.first_look(*pair)

    def search_commits(search: Search) -> list[Finding]:
        placed = [Placed(found) for found in commits.search(search, good, bad)]
        return [one.found for one in _explained(search, placed)]

    return _searched(bench, judge, pair, search_commits)


def _plan(bench: Bench, candidates: Sequence[Candidate], stack: str) -> Outcome:
    # Both ends, a repeat of each and a nudged run, then the bisection.
    return answers.plan(bench, candidates, stack, 5 + (len(candidates) - 2).bit_length())


def _searched(
    bench: Bench,
    judge: Judge,
    candidates: Sequence[Candidate],
    find: Callable[[Search], list[Finding]],
) -> Outcome:
    good, bad = candidates[0], candidates[-1]
    guesses = scout(bench, judge, candidates)
    verdict = judge.compare_ends(good, bad)
    findings = (
        []
        if verdict.relation in ("same", "unsure")
        else find(Search(bench, judge, verdict, guesses))
    )
    answer = answers.choose_answer(findings, verdict)
    entries = answers.timeline(bench, candidates, findings) if len(candidates) > 2 else ()
    if answer is None:
        _mention_other_metrics(bench, *judge.traces.of_both(good, bad))
        result = replace(_nothing_found(good, bad, verdict, len(candidates)), timeline=entries)
        return bench.finish(result, [table(good, bad, verdict, judge.traces.mode)])
    if judge.traces.horizon is not None:
        bench.note(f"Runs were stopped after step {judge.traces.horizon}. --full runs them whole.")
    status = answers.status_of(findings[answer])
    result = Result(
        "run",
        status,
        answers.headline(findings[answer]),
        answers.EXIT_CODES[status],
        answer=answer,
        changes=tuple(found.change for found in findings),
        timeline=entries,
        notes=(answers.LESS_NOISE,) if status == "inconclusive" and verdict.confidence else (),
    )
    return bench.finish(result, answers.tables(findings))


def _mention_other_metrics(bench: Bench, good: Trace, bad: Trace) -> None:
    compared = {metric for metrics in bench.overrides.choose(good, bad) for metric in metrics}
    others = set(good.metrics).intersection(bad.metrics) - compared
    if metric := differ(good, bad, others).metric:
        bench.note(
            f"{quoted(metric)} wasn't compared, and does differ. --metric {metric} searches on it."
        )


def _nothing_found(good: Candidate, bad: Candidate, verdict: Verdict, count: int) -> Result:
    if verdict.relation != "same":
        message = (
            f"No definite answer for {good.label} and {bad.label}. {' '.join(verdict.evidence)}"
        )
        noisy = "Noise" in message or verdict.confidence is not None
        return Result(
            "run", "inconclusive", message.strip(), 4, notes=(answers.LESS_NOISE,) * noisy
        )
    steps = verdict.difference.steps_compared
    message = f"No change: {good.label} and {bad.label} agree on all {steps} steps."
    scan = (
        "A change may come and go between them: "
        f"`lossbisect scan --from {good.label} --to {bad.label}` tries every release."
    )
    others = (
        "A change that needs other conditions, such as --autocast or a GPU, wouldn't show here."
    )
    notes = (*verdict.evidence, scan if count > 2 else others)
    return Result("run", "no-change", message, 3, notes=notes)


def _placed(search: Search, line: Line) -> list[Placed]:
    findings = narrow(search, line.candidates, search.bench.package, search.guesses)
    return [one for found in findings for one in placed_on(search.bench, search.judge, line, found)]


def _explained(search: Search, placed: Sequence[Placed]) -> list[Placed]:
    findings = with_undoing([one.found for one in placed], search.judge)
    answer = answers.choose_answer(findings, search.ends)
    if answer is not None:
        log.info("%s", answers.headline(findings[answer]))
    for position, found in enumerate(findings):
        if position == answer or found.change.kind != "rounding":
            findings[position] = explained(search.bench, found)
    return [replace(one, found=found) for one, found in zip(placed, findings, strict=True)]


def _behind_the_random_numbers(search: Search, line: Line, placed: list[Placed]) -> list[Placed]:
    """Search again with the streams aligned, since a change of random numbers can mask another."""
    bench, candidates = search.bench, line.candidates
    if len(candidates) == 2:
        return placed
    judge = Judge(search.judge.traces.but(align=True), bench.overrides)
    with contextlib.suppress(CantRun, OutOfRuns):
        verdict = judge.compare_cheaply(candidates[0], candidates[-1])
        if verdict.agrees:
            how = "are identical" if verdict.relation == "same" else "agree to rounding"
            bench.note(f"With the random streams aligned, the two ends of the range {how}.")
        elif verdict.relation == "diverged":
            aligned = Search(bench, judge, verdict)
            known = {one.found.bad.label for one in placed}
            fresh = [one for one in _placed(aligned, line) if one.found.bad.label not in known]
            both = [*placed, *_explained(aligned, fresh)]
            labels = [candidate.label for candidate in candidates]
            return sorted(both, key=lambda one: labels.index(one.found.bad.label))
    return placed


def _with_commits(search: Search, ends: Ends, placed: Sequence[Placed]) -> list[Finding]:
    answer = answers.choose_answer([one.found for one in placed], search.ends)
    return with_commits(ends, search.judge, placed, answer)
