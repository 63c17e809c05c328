"""The outcome as it may be published, from which report.md and the default zip are drawn.

Each record is built anew from the fields that `_FIELDS` lists, so a field that is added later
stays out until it is listed. Stored sentences may quote the user's text, so the answer is worded
again from those fields.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

from lossbisect.report.public import summary
from lossbisect.report.public.names import Names, is_usual_metric
from lossbisect.report.scrub import REDACTED, scrub
from lossbisect.report.setup_facts import two_sides
from lossbisect.result import (
    Change,
    Commit,
    Curve,
    GradientRow,
    Location,
    MinimalScript,
    MinimalSide,
    Outcome,
    ProbeRecord,
    Result,
    RunRecord,
    Shift,
    Table,
    TimelineEntry,
)

_Record = TypeVar("_Record")
_WHOLE = None
# For each record, the fields that go in, and the rule that their text passes through.
_FIELDS: dict[type, dict[str, Callable[[Names, str], str | None] | None]] = {
    Outcome: {"result tables gradients runs probe minimal": _WHOLE},
    Result: {
        "command status exit_code runs answer main symptom changes timeline shifts": _WHOLE,
        "reduced_runs": _WHOLE,
        "notes": Names.sentence,
    },
    Change: {
        "symptom kind location first_step steps_compared margin confidence share": _WHOLE,
        "ratio ratio_interval after_another": _WHOLE,
        # The accused package's own history and code.
        "commit commit_details functions proved_by suspects lines diff patch": _WHOLE,
        "packages moved_with": Names.package,
        "last_good first_bad untested undone_in undoes variant condition": Names.label,
        "metric": Names.metric,
        "margin_of": Names.tensor,
        "failure": Names.failure,
        "pin": Names.pin,
        "setting": Names.setting,
        "evidence advice": Names.sentence,
    },
    Shift: {"good bad step": _WHOLE, "metric": Names.metric},
    Commit: {"hash subject date pull_request": _WHOLE, "url": Names.address},
    Location: {"what step good_dtype bad_dtype": _WHOLE, "name module_class": Names.tensor},
    TimelineEntry: {"state group yanked": _WHOLE, "label": Names.label, "cause": Names.failure},
    Table: {
        "curves change": _WHOLE,
        "good_version bad_version variant condition": Names.label,
        "good_run bad_run": Names.run,
    },
    Curve: {"steps good bad tolerance diverged rank": _WHOLE, "metric": Names.metric},
    GradientRow: {
        "cosine rel_error max_abs_diff rms_error norm_ratio diverged backward_order": _WHOLE,
        "variant condition": Names.label,
        "parameter": Names.tensor,
    },
    RunRecord: {
        "name": Names.run,
        "label python": Names.label,
        "packages": Names.requirement,
        "deterministic": _WHOLE,
    },
    # It was itself built from a list of what may go in, and prints only made-up data's numbers.
    MinimalScript: {"source good bad": _WHOLE},
    MinimalSide: {"printed": _WHOLE, "python": Names.label, "packages": Names.requirement},
    ProbeRecord: {"name kind max_steps": _WHOLE},
}
_SYSTEM = ("platform", "processor", "device", "threads", "isolation", "lossbisect")


def public_outcome(outcome: Outcome) -> Outcome:
    names = Names(outcome)
    compared = {name for table in outcome.tables for name in (table.good_run, table.bad_run)}
    chosen = replace(
        outcome,
        result=replace(outcome.result, shifts=_usual_shifts(outcome.result)),
        tables=tuple(_without_data(table, outcome.result) for table in outcome.tables),
        runs=tuple(run for run in outcome.runs if run.name in compared),
        probe=outcome.probe if names.built_in else None,
    )
    public = _listed_fields(chosen, names)
    runs = tuple(
        replace(
            run,
            arguments=names.arguments(whole.arguments),
            models=names.models(whole.models),
            # Without a source, the reproducer would install a private package's namesake.
            origins=tuple(
                (n, REDACTED, flat) for n, _, flat in whole.origins if names.requirement(f"{n}==1")
            ),
        )
        for run, whole in zip(public.runs, chosen.runs, strict=True)
    )
    public = replace(public, runs=runs)
    result = replace(
        public.result,
        message=summary.answer(public),
        changes=tuple(map(summary.with_advice, public.result.changes)),
        notes=(*public.result.notes, *_omissions(outcome, public)),
        invocation=names.command_line(outcome.result.invocation),
        system={key: value for key, value in outcome.result.system.items() if key in _SYSTEM},
    )
    # A commit's subject and a kernel's version are taken whole, and may hold the user's name.
    return scrub(replace(public, result=result))


def _listed_fields(record: _Record, names: Names) -> _Record:
    def public(value: Any, rule: Callable[[Names, str], str | None] | None) -> Any:
        if is_dataclass(value):
            return _listed_fields(value, names)
        if rule is _WHOLE and not (isinstance(value, tuple) and value and is_dataclass(value[0])):
            return value
        if isinstance(value, tuple):
            return tuple(filter(None, (public(item, rule) for item in value)))
        return rule(names, value) if rule and value else value

    rules = _FIELDS[type(record)].items()
    kept = {f: public(getattr(record, f), rule) for fields, rule in rules for f in fields.split()}
    return type(record)(**kept)


def _usual_shifts(result: Result) -> tuple[Shift, ...]:
    """An issue is about one change, so the ends' figures go in only where they are its own."""
    alone = sum(change.kind != "rounding" for change in result.changes) <= 1
    return tuple(shift for shift in result.shifts if alone and is_usual_metric(shift.metric))


def _without_data(table: Table, result: Result) -> Table:
    """A number under an unusual name may be from a printed row of data.

    It goes in only if the verdict rests on it alone.
    """
    curves = [curve for curve in table.curves if is_usual_metric(curve.metric)]
    if not any(any(curve.diverged) for curve in curves):
        decisive = {c.metric for n, c in enumerate(result.changes) if n == table.change}
        curves = [c for c in table.curves if c.metric in decisive or is_usual_metric(c.metric)]
    return replace(table, curves=tuple(curves))


def _omissions(whole: Outcome, public: Outcome) -> Iterator[str]:
    """What a reader must know to be missing from this very report."""
    before, after = _counts(whole), _counts(public)
    if missing := [
        f"{what} ({n - after[what]:,})" for what, n in before.items() if n > after[what]
    ]:
        yield f"Left out, since they may hold the user's own: {'; '.join(missing)}."
    if any(REDACTED in word for run in public.runs for word in (*run.packages, *run.arguments)):
        yield f"`{REDACTED}` stands for an argument or a package's address that is left out."


def _counts(outcome: Outcome) -> dict[str, int]:
    result, sides = outcome.result, two_sides(outcome) or ()
    remarks = len(result.notes) + sum(len(c.evidence) + len(c.advice) for c in result.changes)
    return {
        "notes, advice and evidence": remarks,
        "series of numbers": max((len(table.curves) for table in outcome.tables), default=0),
        "installed packages": max((len(run.packages) for run in sides), default=0),
        "edits that the script needed in order to run": len(result.edits),
        "variables from --env": len(outcome.probe.variables) if outcome.probe else 0,
    }
