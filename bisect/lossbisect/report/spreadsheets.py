"""divergence.csv and gradients.csv: exact for pandas, and inert in a spreadsheet."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from lossbisect.report.columns import absolute_difference
from lossbisect.result import GradientRow, Table

_DIVERGENCE = (
    "change,good_version,bad_version,variant,condition,rank,step,metric,"
    "good,bad,abs_diff,rel_diff,diverged"
)
_GRADIENTS = (
    "variant,condition,parameter,cosine,rel_error,max_abs_diff,rms_error,norm_ratio,diverged"
)
# Spreadsheets in some locales split at semicolons, which starts a new cell.
_FORMULA = re.compile(r"(^|[;\t])(?=[ \t\"]*[=+\-@])")


def divergence_csv(tables: Sequence[Table]) -> str:
    return _csv(_DIVERGENCE, (row for table in tables for row in _divergence_rows(table)))


def gradients_csv(rows: Sequence[GradientRow]) -> str:
    cells = (
        (
            *map(_text, (row.variant, row.condition, row.parameter)),
            *map(_number, (row.cosine, row.rel_error, row.max_abs_diff)),
            *map(_number, (row.rms_error, row.norm_ratio)),
            row.diverged,
        )
        for row in rows
    )
    return _csv(_GRADIENTS, cells)


def _divergence_rows(table: Table) -> Iterator[Sequence[object]]:
    names = (table.good_version, table.bad_version, table.variant, table.condition)
    pair = (table.change, *map(_text, names))
    for curve in table.curves:
        metric = _text(curve.metric)
        steps = zip(curve.steps, curve.good, curve.bad, curve.diverged, strict=True)
        for step, good, bad, diverged in steps:
            absolute = absolute_difference(good, bad)
            numbers = map(_number, (good, bad, absolute, _relative(absolute, good)))
            yield (*pair, curve.rank, step, metric, *numbers, diverged)


def _relative(difference: float | None, good: float | None) -> float | None:
    if not difference:
        return difference
    return difference / abs(good) if good else difference * math.inf


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return "NaN" if math.isnan(value) else repr(float(value))


def _text(text: str | None) -> str:
    return _FORMULA.sub(r"\1'", re.sub(r"[\r\n]+", " ", text or ""))


def _csv(header: str, rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header.split(","), *rows])
    return text.getvalue()
