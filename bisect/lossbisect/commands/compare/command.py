"""`compare`: whether two things agree, or every variant of one thing with the first."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.commands.compare.grid import Axes, check_axes, settings
from lossbisect.commands.compare.logs import compare_logs, numbers_at
from lossbisect.commands.compare.tensors import compare_tensors, drop_large_tensors
from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare
from lossbisect.commands.session import Session, open_session
from lossbisect.commands.variants import Variants, held_candidate
from lossbisect.environments.model import Candidate, Setting, named
from lossbisect.environments.stack import Stack
from lossbisect.errors import Untestable, UsageError
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.stages.attribute import check_dependencies
from lossbisect.investigation.stages.conclude import conclude
from lossbisect.investigation.stages.ends import compare_far_enough, run_ends, run_in_full
from lossbisect.report import checks
from lossbisect.result import Outcome
from lossbisect.symptoms.numbers import Results


@dataclass(frozen=True)
class _Pair:
    good: Candidate
    bad: Candidate
    # For --vary: the bad side's settings.
    variant: str | None = None
    # For two releases or commits: the package that varies, and what is held under it.
    package: str | None = None
    stack: Stack | None = None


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
        if options.symptom != "numbers":
            raise UsageError("--symptom needs runs, and logs are only read.", "Leave it out.")
        return compare_logs(*logs, options)
    check_axes(vary, across, options.arguments)
    default = "gradients" if vary else "reward-model"
    with open_session("compare", options, default) as session:
        variants, conditions = Variants(session.probe, options.device), settings(across)

        def compared() -> Outcome:
            pairs = _varied(session, variants, vary) if vary else [_ends(session, words, across)]
            if options.dry_run or options.prepare:
                sides = [pairs[0].good, *(pair.bad for pair in pairs)]
                planned = [variants.of(side, one) for one in conditions for side in sides]
                if not options.dry_run:
                    return prepare(session, planned)
                held = pairs[0].stack.describe() if pairs[0].stack else "what each side lists"
                return session.plan(planned, "as noted" if vary else held, 2 * len(planned))
            findings = [_judged(session, variants, p, one) for one in conditions for p in pairs]
            conclusion = conclude("agreement", findings)
            message, notes = checks.of_comparison(conclusion)
            agree = conclusion.status == "same" and not conclusion.changes
            if vary and agree and session.probe.kind != "built-in":
                notes.append(checks.MAY_BE_IGNORED)
            return session.report(conclusion, (message, notes))

        outcome = session.carry_out(compared)
        if not keep_tensors:
            drop_large_tensors(session.oracle.history(), session.catalog.builder.cache)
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


def _varied(session: Session, variants: Variants, vary: Axes) -> list[_Pair]:
    held = held_candidate(session.catalog)
    reference, *others = (variants.of(held, setting) for setting in settings(vary))
    return [_Pair(reference, other, other.label) for other in others]


def _ends(session: Session, words: Sequence[str], across: Axes) -> _Pair:
    space = session.space(*words)
    # Without its conditions, the probe may not run at all.
    line = space.planned()
    if not (across or session.options.dry_run):
        line = run_ends(space, session.judge()).line
    good, bad = line.ends
    if line.package is None:
        if not good.environment().differences(bad.environment()):
            session.note("The two environments hold the same packages.")
    elif line.stacks[good] != line.stacks[bad]:
        session.note("No one stack runs both releases, so the stack may be the cause.")
    else:
        with contextlib.suppress(Untestable):  # The comparison will say why.
            held = line.stacks[bad].describe(side.environment() for side in line.ends)
            session.note(f"Held for every candidate: {held}.")
        return _Pair(good, bad, package=line.package, stack=line.stacks[bad])
    return _Pair(good, bad)


def _judged(session: Session, variants: Variants, pair: _Pair, condition: Setting) -> Finding:
    good, bad = (variants.of(side, condition) for side in (pair.good, pair.bad))
    probe, overrides = session.probe, session.symptom.overrides
    chosen = overrides.metrics or overrides.atol is not None
    has_tensors = (probe.kind, probe.target) == ("built-in", "gradients")
    if has_tensors and isinstance(session.symptom, Results) and not chosen:
        found = compare_tensors(session.judge(), session.explain, variants, good, bad, pair.package)
    else:
        found = _by_the_symptom(session, replace(pair, good=good, bad=bad))
    blocked, is_alone = found.verdict.blocked, not (pair.variant or condition)
    if blocked and not blocked.out_of_runs and (is_alone or blocked.failure.kind == "usage"):
        raise blocked.error()
    # The condition has a field of its own, so the two sides are named without it.
    good_name, bad_name, under = pair.good.label, pair.bad.label, named(condition) or None
    table = replace(found.table, good_version=good_name, bad_version=bad_name)
    rows = (replace(row, variant=bad_name, condition=under) for row in found.gradients)
    return replace(
        found.changed(
            last_good=good_name, first_bad=bad_name, variant=pair.variant, condition=under
        ),
        condition=condition,
        table=replace(table, variant=pair.variant, condition=under),
        gradients=tuple(rows),
    )


def _by_the_symptom(session: Session, pair: _Pair) -> Finding:
    ends = pair.good, pair.bad
    judge = run_in_full(session.judge(), ends)
    if blocked := judge.obstacle(*ends):
        return finding(*ends, blocked.verdict, judge.experiment, pair.package)
    judge, _ = compare_far_enough(judge, *ends)
    found = finding(*ends, judge.compare_fresh(*ends), judge.experiment, pair.package)
    if found.verdict.relation != "diverged":
        return found
    found = check_dependencies(judge, found, pair.stack) if pair.stack else found
    return session.explain(judge, found)
