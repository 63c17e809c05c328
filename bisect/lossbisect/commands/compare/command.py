"""`compare`: whether two things agree, or every variant of one thing with the first."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lossbisect.commands.compare.grid import Axes, check_axes, needed, settings
from lossbisect.commands.compare.logs import compare_logs, numbers_at
from lossbisect.commands.compare.tensors import Weighed, drop_large_tensors, weigh_tensors
from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare
from lossbisect.commands.session import Session, open_session
from lossbisect.commands.variants import Setting, Variants, held_candidate, named
from lossbisect.comparison.metrics import DEVICE, TEXT
from lossbisect.environments.model import Candidate
from lossbisect.environments.stack import Stack
from lossbisect.errors import UsageError
from lossbisect.investigation.check_ends import check_ends
from lossbisect.investigation.conclude import worded
from lossbisect.investigation.confirm import attributed
from lossbisect.investigation.finding import finding
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.records import table
from lossbisect.investigation.resolve import space_between
from lossbisect.quoting import quoted
from lossbisect.report import headlines
from lossbisect.report.sentences import sentence
from lossbisect.result import Change, GradientRow, Outcome, Result, Status, Table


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
            cells = [_judged(session, variants, pair, one) for one in conditions for pair in pairs]
            return _finish(session, cells)

        outcome = session.carry_out(compared)
        if not keep_tensors:
            drop_large_tensors(session.oracle.history, session.catalog.builder.cache)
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
    space = space_between(session.ends, *session.ends.read_both(*words))
    # Without its conditions, the probe may not run at all.
    untried = across or session.options.dry_run
    line = space.planned() if untried else session.look_at(space)[1]
    good, bad = line.ends
    if line.package is None:
        if not good.environment().differences(bad.environment()):
            session.note("The two environments hold the same packages.")
    elif line.stacks[good] != line.stacks[bad]:
        session.note("No one stack runs both releases, so the stack may be the cause.")
    else:
        session.note(f"Held for every candidate: {space.held()}.")
        return _Pair(good, bad, package=line.package, stack=line.stacks[bad])
    return _Pair(good, bad)


def _judged(session: Session, variants: Variants, pair: _Pair, condition: Setting) -> _Cell:
    good, bad = (variants.of(side, condition) for side in (pair.good, pair.bad))
    probe, overrides = session.probe, session.overrides
    whole_tensors = (
        not (overrides.metrics or session.experiment.mode.measure) and overrides.atol is None
    )
    if (probe.kind, probe.target) == ("built-in", "gradients") and whole_tensors:
        parts = session.oracle, overrides, session.explain, variants
        weighed = weigh_tensors(*parts, good, bad, pair.package)
    else:
        weighed = _by_metrics(session, replace(pair, good=good, bad=bad))
    if isinstance(weighed, Weighed):
        return _Cell(pair, condition, weighed.found.verdict.relation, weighed.detail, weighed)
    if weighed.spent:
        return _Cell(pair, condition, "unsure", headlines.SPENT)
    failure = weighed.failure
    if failure.kind == "usage" or not (pair.variant or condition):
        raise weighed.error()
    culprit = "" if weighed.candidate == bad else f"{weighed.candidate.label}: "
    reason = f"{culprit}{failure.cause.rstrip('.')}. {failure.hint}"
    return _Cell(pair, condition, "can't run", reason.strip())


def _by_metrics(session: Session, pair: _Pair) -> Weighed | Blocked:
    ends = pair.good, pair.bad
    judge = session.judge(ends)
    if blocked := session.oracle.obstacle(ends, judge.experiment):
        return blocked
    judge, _ = check_ends(judge, *ends)
    if isinstance(verdict := judge.confirm(*ends), Blocked):
        return verdict
    found = finding(*ends, verdict, judge.experiment, pair.package)
    if verdict.relation != "diverged":
        count = verdict.difference.steps_compared
        compared = f"{count:,} step{'s' * (count != 1)} compared"
        return Weighed(found, detail=" ".join(map(sentence, verdict.evidence)) or compared)
    if judge.experiment.steps is not None:
        session.note(headlines.stopped(judge.experiment.steps))
    found = session.explain(judge, attributed(found, judge, pair.stack) if pair.stack else found)
    change = found.change
    if not judge.on_numbers or change.metric in (TEXT, DEVICE):
        return Weighed(found, detail=sentence(verdict.evidence[0]).rstrip("."))
    return Weighed(found, detail=f"{quoted(change.metric)} from step {change.first_step}")


def _finish(session: Session, cells: Sequence[_Cell]) -> Outcome:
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
            change = replace(worded(found), last_good=pair.good.label, first_bad=pair.bad.label)
            changes.append(replace(change, variant=variant, condition=condition))
            answer = position if answer is None and cell.state == "diverged" else answer
        numbers = table(found, position)
        numbers = replace(numbers, good_version=pair.good.label, bad_version=pair.bad.label)
        tables.append(replace(numbers, variant=variant, condition=condition))
        name = variant or pair.bad.label
        rows += [replace(row, variant=name, condition=condition) for row in weighed.rows]
    status, code, message = _conclusion(cells)
    notes = [f"{cell.name}: {_state(cell)}: {cell.detail.rstrip('.')}." for cell in cells]
    if cells[0].pair.variant and session.probe.kind != "built-in" and not changes and not code:
        notes.append(
            "A probe that ignores an argument agrees with itself too: check that it reads it."
        )
    result = Result(
        "compare", status, message, code, answer=answer, changes=tuple(changes), notes=tuple(notes)
    )
    return session.finish(result, tables, rows)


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
