"""How large a change is, in the user's own terms, and the one line that stands for a result."""

from __future__ import annotations

import math

from lossbisect.comparison.shifts import largest_shifts
from lossbisect.quoting import clip, listed
from lossbisect.report import wording
from lossbisect.result import Outcome, Result, Shift, Status
from lossbisect.runs import costs
from lossbisect.runs.journal import PRINTED

_COSTS = {
    costs.SECONDS: ("time", " s"),
    costs.STARTUP: ("start-up time", " s"),
    costs.PER_STEP: ("time per step", " s"),
    costs.MEMORY: ("peak memory", " MB"),
    costs.GPU_MEMORY: ("peak GPU memory", " MB"),
}
_STATUSES: dict[Status, str] = {
    "found": "Changes were found",
    "no-change": "No change",
    "same": "The sides agree",
    "diverged": "The sides diverge",
    "error": "It ended with an error",
}


def leading_change(result: Result) -> int | None:
    """The change that the answer is about: the one that makes most of the gap, if it is real."""
    if result.answer is None or result.command in ("scan", "repeat"):
        return None
    main = result.main
    return result.answer if main is None or result.changes[main].kind == "rounding" else main


def shifts_of(outcome: Outcome, change: int | None) -> tuple[Shift, ...]:
    """Across one change, which needn't be all that lies between the two ends."""
    tables = (table for table in outcome.tables if table.change == change and change is not None)
    return largest_shifts(curve for table in tables for curve in table.curves)


def size_lines(outcome: Outcome) -> list[str]:
    """Between the ends of a search. Other commands have only the change's own two sides."""
    result, index = outcome.result, leading_change(outcome.result)
    lines = list(map(in_words, result.shifts or shifts_of(outcome, index)))
    if lines and index is not None and not result.shifts and len(result.changes) > 1:
        lines[0] += f", in {wording.change_title(result.changes[index])}"
    if lines and any(edit.keeps_results is False for edit in result.edits):
        lines[0] += ", with the edits below, which change the results too"
    return lines


def in_words(shift: Shift) -> str:
    """Such as "eval_loss 2.18 -> 367 (168 times as high)"."""
    step = "" if shift.step is None else f" at step {shift.step}"
    by = _by_how_much(shift.good, shift.bad)
    return "{} {} -> {}".format(*_parts(shift)) + step + (f" ({by})" if by else "")


def _parts(shift: Shift) -> tuple[str, str, str]:
    name, unit = _name_and_unit(shift.metric)
    digits = digits_that_differ(shift)
    good, bad = (value_in_words(value, digits) + unit for value in (shift.good, shift.bad))
    return name, good, bad


def reading(metric: str, value: float | None, digits: int = 3) -> str:
    name, unit = _name_and_unit(metric)
    return f"{name} {value_in_words(value, digits)}{unit}"


def _name_and_unit(metric: str) -> tuple[str, str]:
    return _COSTS.get(metric, (clip(metric.removeprefix(PRINTED), 60), ""))


def digits_that_differ(shift: Shift) -> int:
    """Three, or else one more than it takes to tell the two apart."""
    apart = (
        n for n in range(2, 17) if value_in_words(shift.good, n) != value_in_words(shift.bad, n)
    )
    return next(apart, 16) + 1


def value_in_words(value: float | None, digits: int) -> str:
    if value is None:
        return "missing"
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e9
    return f"{value:,.0f}" if is_whole else wording.figure(value, digits)


def _by_how_much(good: float | None, bad: float | None) -> str:
    if not (good and bad and good != bad and 0 < bad / good < math.inf):
        return ""
    if bad / good >= 2:
        return f"{value_in_words(bad / good, 2)} times as large"
    percent = 100 * (bad - good) / abs(good)
    return f"{percent:+.{max(0, 1 - math.floor(math.log10(abs(percent))))}f}%"


def title(outcome: Outcome) -> str:
    result, index = outcome.result, leading_change(outcome.result)
    status = _STATUSES.get(result.status, "No definite answer")
    if result.status == "no-change" and result.symptom != "numbers":
        status = "Nothing got worse"
    if result.status == "no-change" and result.edits:
        status = "The script needs edits"
    if index is None or result.status not in ("found", "diverged"):
        pairs = [wording.change_title(change) for change in result.changes] or [
            f"{table.good_version} -> {table.bad_version}" for table in outcome.tables
        ]
        return clip(f"{status}: {listed(pairs, 1)}" if pairs else status, 100)
    change = result.changes[index]
    alone = sum(other.kind != "rounding" for other in result.changes) <= 1
    shifts = (alone and result.shifts) or shifts_of(outcome, index)
    if change.failure:
        what = f"fails with {change.failure.partition(':')[0]}"
    elif shifts:
        what = "changes {} from {} to {}".format(*_parts(shifts[0]))
    else:
        what = "changes the output"
    name = wording.short(change.first_bad)
    return clip(f"{listed(change.packages, 2)} {name} {what}".strip(), 100)
