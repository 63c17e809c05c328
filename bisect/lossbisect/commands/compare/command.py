"""`compare`: whether two things agree, or every variant of one thing with the first."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lossbisect.candidates.index import Release
from lossbisect.commands.bench import Bench, open_bench
from lossbisect.commands.compare.grid import Axes, Setting, check_axes, named, needed, settings
from lossbisect.commands.compare.logs import compare_logs, numbers_at
from lossbisect.commands.compare.tensors import TensorJudge, Weighed, drop_large_tensors
from lossbisect.commands.compare.variants import Variants, held_candidate, open_variants
from lossbisect.commands.options import Options
from lossbisect.commands.records import table
from lossbisect.commands.searches import answers
from lossbisect.commands.searches.commits import Commits
from lossbisect.commands.searches.ends import Ends, Revision
from lossbisect.commands.searches.findings import attributed, explained, finding
from lossbisect.commands.searches.packages import EnvironmentSearch
from lossbisect.commands.searches.releases import ReleaseRange
from lossbisect.comparison.judge import Judge
from lossbisect.comparison.traces import CantRun, Traces
from lossbisect.environments.model import Candidate
from lossbisect.environments.stack import Stack
from lossbisect.errors import UsageError
from lossbisect.quoting import quoted
from lossbisect.result import Change, GradientRow, Outcome, Result, Status, Table
from lossbisect.runs.runner import OutOfRuns


@dataclass(frozen=True)
class _Pair:
    good: Candidate
    bad: Candidate
    # For --vary: the bad side's settings.
    variant: str | None = None
    # For two releases or commits: the package that varies, and what is held under it.
    package: str | None = None
    stack: Stack | None = None


@dataclass(frozen=True)
class _Cell:
    """One pair under one condition."""

    pair: _Pair
    condition: Setting
    state: Literal["same", "rounding", "diverged", "unsure", "can't run"]
    detail: str
    weighed: Weighed | None = None

    @property
    def name(self) -> str:
        return self.pair.bad.label + (f" under {named(self.condition)}" if self.condition else "")


def compare(
    a: str | None = None,
    b: str | None = None,
    options: Options | None = None,
    *,
    vary: Axes | None = None,
    across: Axes | None = None,
    keep_tensors: bool = False,
) -> Outcome:
    """Compare `b` with `a`, or each variant in `vary` with the one that has its first values.

    Each side is a release, a revision, an environment, a stored run or a log. `across` repeats the
    comparison under each condition. Raises `LossbisectError`.
    """
    options, vary, across = options or Options(), vary or {}, across or {}
    words = [str(word) for word in (a, b) if word is not None]
    if len(words) != (0 if vary else 2):
        raise UsageError(
            "compare takes either two things to compare, or --vary NAME=a,b.",
            "To compare two things under several settings, use --across NAME=a,b.",
        )
    if logs := _logs(words):
        if across:
            raise UsageError("--across needs runs, and logs are only read.", "Leave it out.")
        return compare_logs(*logs, options)
    check_axes(vary, across, options.arguments)
    default = "gradients" if vary else "reward-model"
    with open_bench("compare", options, default) as bench, open_variants(bench) as variants:
        try:
            pairs = _varied(variants, vary) if vary else [_ends(bench, words, bool(across))]
        except OutOfRuns:
            return bench.finish(Result("compare", "inconclusive", answers.SPENT, 4))
        conditions = settings(across)
        if options.dry_run:
            sides = [pairs[0].good, *(pair.bad for pair in pairs)]
            planned = [variants.of(side, condition) for condition in conditions for side in sides]
            held = pairs[0].stack.describe() if pairs[0].stack else "what each side lists"
            return answers.plan(bench, planned, "as noted" if vary else held, 2 * len(planned))
        cells = [_judged(variants, pair, condition) for condition in conditions for pair in pairs]
        outcome = _finish(bench, cells)
        if not keep_tensors:
            drop_large_tensors(bench)
        return outcome


def _logs(words: Sequence[str]) -> tuple[Path, Path] | None:
    found = {word: numbers_at(word) for word in words}
    paths = [path for word in words if (path := found[word])]
    if len(paths) != 1:
        return (paths[0], paths[1]) if paths else None
    other = next(word for word in words if not found[word])
    what = "reads as an environment or a release" if os.path.exists(other) else "is no file"
    raise UsageError(
        f"{paths[0]} reads as a log, and {other} {what}.",
        "Give two logs or stored runs, or two things to run. env:PATH marks an environment.",
    )


def _varied(variants: Variants, vary: Axes) -> list[_Pair]:
    held = held_candidate(variants.bench)
    reference, *others = (variants.of(held, setting) for setting in settings(vary))
    return [_Pair(reference, other, other.label) for other in others]


def _ends(bench: Bench, words: Sequence[str], conditional: bool) -> _Pair:
    ends = Ends(bench)
    first, last = ends.read_both(*words)
    if isinstance(first, Revision) or isinstance(last, Revision):
        hashes = [ends.commit_of(end) for end in (first, last)]
        commits = Commits.around(bench, ends.repository(), hashes[1])
        (good, bad), stack = map(commits.candidate, hashes), commits.stack
    elif isinstance(first, Release) and isinstance(last, Release):
        releases = ReleaseRange(bench, first, last)
        # Without its conditions, the probe may not run at all.
        untried = conditional or bench.options.dry_run
        line = releases.planned() if untried else releases.tried(bench.judge())
        good, bad = line.candidates[0], line.candidates[-1]
        stack = line.stacks[bad]
        if stack != line.stacks[good]:
            bench.note("No one stack runs both releases, so the stack may be the cause.")
            return _Pair(good, bad)
    else:
        environments = EnvironmentSearch(bench, first, last)
        if not environments.factors:
            bench.note("The two environments hold the same packages.")
        return _Pair(environments.good, environments.bad)
    bench.note(f"Held for both: {stack.describe()}.")
    return _Pair(good, bad, package=bench.package, stack=stack)


def _judged(variants: Variants, pair: _Pair, condition: Setting) -> _Cell:
    bench = variants.bench
    good, bad = (variants.of(side, condition) for side in (pair.good, pair.bad))
    whole_tensors = not bench.overrides.metrics and bench.overrides.atol is None
    try:
        if (bench.probe.kind, bench.probe.target) == ("built-in", "gradients") and whole_tensors:
            weighed = TensorJudge(bench, variants).weigh(good, bad, pair.package)
        else:
            weighed = _by_metrics(variants, replace(pair, good=good, bad=bad))
    except OutOfRuns:
        return _Cell(pair, condition, "unsure", answers.SPENT)
    except CantRun as error:
        if error.failure.kind == "usage" or not (pair.variant or condition):
            raise
        culprit = "" if error.candidate.label == bad.label else f"{error.candidate.label}: "
        reason = f"{culprit}{error.failure.cause.rstrip('.')}. {error.failure.hint}"
        return _Cell(pair, condition, "can't run", reason.strip())
    return _Cell(pair, condition, weighed.found.verdict.relation, weighed.detail, weighed)


def _by_metrics(variants: Variants, pair: _Pair) -> Weighed:
    bench = variants.bench
    judge = Judge(Traces(variants), bench.overrides)
    if not bench.options.full:
        judge.first_look(pair.good, pair.bad)
    verdict = judge.compare_ends(pair.good, pair.bad)
    found = finding(pair.good, pair.bad, verdict, judge.traces, pair.package)
    if verdict.relation != "diverged":
        count = verdict.difference.steps_compared
        detail = " ".join(verdict.evidence) or f"{count:,} step{'s' * (count != 1)} compared"
        return Weighed(found, detail=detail)
    if judge.traces.horizon is not None:
        bench.note(f"Runs were stopped after step {judge.traces.horizon}. --full runs them whole.")
    if pair.stack:
        found = attributed(found, judge, pair.stack)
    found = explained(bench, found)
    return Weighed(
        found, detail=f"{quoted(found.change.metric)} from step {found.change.first_step}"
    )


def _finish(bench: Bench, cells: Sequence[_Cell]) -> Outcome:
    changes: list[Change] = []
    tables: list[Table] = []
    rows: list[GradientRow] = []
    answer = None
    for cell in cells:
        if (weighed := cell.weighed) is None:
            continue
        found, pair, position = weighed.found, cell.pair, None
        variant, condition = pair.variant, named(cell.condition) or None
        if cell.state == "diverged" or (cell.state == "rounding" and not weighed.retyped):
            position = len(changes)
            change = replace(found.change, last_good=pair.good.label, first_bad=pair.bad.label)
            changes.append(replace(change, variant=variant, condition=condition))
            answer = position if answer is None and cell.state == "diverged" else answer
        numbers = table(found.good, found.bad, found.verdict, found.traces.mode, position)
        numbers = replace(numbers, good_version=pair.good.label, bad_version=pair.bad.label)
        tables.append(replace(numbers, variant=variant, condition=condition))
        name = variant or pair.bad.label
        rows += [replace(row, variant=name, condition=condition) for row in weighed.rows]
    status, code, message = _conclusion(cells)
    notes = [f"{cell.name}: {_state(cell)}: {cell.detail.rstrip('.')}." for cell in cells]
    if cells[0].pair.variant and bench.probe.kind != "built-in" and not changes and not code:
        notes.append(
            "A probe that ignores an argument agrees with itself too: check that it reads it."
        )
    result = Result(
        "compare", status, message, code, answer=answer, changes=tuple(changes), notes=tuple(notes)
    )
    return bench.finish(result, tables, rows)


def _state(cell: _Cell) -> str:
    if cell.state == "rounding" and cell.weighed and cell.weighed.retyped:
        return "within its dtype's error"
    return "no definite answer" if cell.state == "unsure" else cell.state


def _conclusion(cells: Sequence[_Cell]) -> tuple[Status, int, str]:
    reference = cells[0].pair.good.label
    diverged, broken, unsure = (
        [cell for cell in cells if cell.state == state]
        for state in ("diverged", "can't run", "unsure")
    )
    agreed = [cell for cell in cells if cell.state in ("same", "rounding")]
    has = "have" if len(unsure) > 1 else "has"
    open_ends = [
        f"{group[0].name}{f' and {len(group) - 1} more' * (len(group) > 1)} {what}: "
        f"{group[0].detail.rstrip('.')}."
        for group, what in ((broken, "can't run here"), (unsure, f"{has} no definite answer"))
        if group
    ]
    if diverged:
        pairs = list(dict.fromkeys(cell.pair for cell in diverged))
        words = [f"Diverged from {reference}: {'; '.join(pair.bad.label for pair in pairs)}."]
        for pair in pairs if cells[0].condition else ():
            sides = ([c.condition for c in group if c.pair is pair] for group in (diverged, agreed))
            whose = f" of {pair.bad.label}" * (len(pairs) > 1)
            words.append(f"The divergence{whose} {needed(*sides)}.")
        if len(diverged) == 1:
            words[0] = f"{words[0][:-1]} ({diverged[0].detail})."
        return "diverged", 1, " ".join([*words, *open_ends])
    if open_ends:
        rest = [f"The rest agree with {reference}."] * bool(agreed)
        message = " ".join([*open_ends, *rest])
        return ("error", 5, message) if broken else ("inconclusive", 4, message)
    others = "; ".join(dict.fromkeys(cell.pair.bad.label for cell in cells))
    how = ", rounding aside" * any(cell.state == "rounding" for cell in cells)
    if any(cell.weighed and cell.weighed.retyped for cell in cells):
        how = ", within each dtype's own error"
    under = ", under every condition" * bool(cells[0].condition)
    return "same", 0, f"Same as {reference}{how}{under}: {others}."
