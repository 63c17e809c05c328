"""Picks the numbers worth showing, and sets the two sides next to each other."""

from __future__ import annotations

from lossbisect.comparison.metrics import TEXT
from lossbisect.report import size
from lossbisect.report.wording import Grid, figure, setting
from lossbisect.result import Curve, Outcome, Table
from lossbisect.runs import costs
from lossbisect.runs.journal import PRINTED

# A failure or a line of text is quoted, since a table or a plot would say nothing.
_NO_FIGURES = (costs.FAILED, TEXT)


def ranked_tables(outcome: Outcome) -> list[Table]:
    """The headline's table, then the other changes', then the pairs that agree."""
    lead = size.leading_change(outcome.result)
    answer = outcome.result.answer if lead is None else lead
    return sorted(outcome.tables, key=lambda table: (table.change is None, table.change != answer))


def shown_curves(outcome: Outcome, table: Table) -> list[Curve]:
    """The loss, and the metric that gave the verdict if that is another."""
    changes = dict(enumerate(outcome.result.changes))
    metric = changes[table.change].metric if table.change in changes else None
    curves = sorted(
        (c for c in table.curves if c.steps and c.metric not in _NO_FIGURES),
        key=lambda c: not any(c.diverged),
    )
    if not curves:
        return []
    loss = next((curve for curve in curves if curve.metric == "loss"), None)
    fallback = loss if loss and not any(curves[0].diverged) else curves[0]
    decisive = next((curve for curve in curves if curve.metric == metric), fallback)
    return [decisive] if loss is None or loss is decisive else [loss, decisive]


def first_divergence(curve: Curve) -> int | None:
    """An index into the curve."""
    return curve.diverged.index(True) if any(curve.diverged) else None


def absolute_difference(good: float | None, bad: float | None) -> float | None:
    if good is None or bad is None:
        return None
    return 0.0 if good == bad else abs(good - bad)  # Equal infinities don't differ.


def curve_name(curve: Curve) -> str:
    name = curve.metric.removeprefix(PRINTED)
    return name if curve.rank is None else f"{name} (rank {curve.rank})"


def unit_of(curve: Curve) -> str:
    """What the curve's steps count."""
    return "run" if curve.metric in costs.METRICS else "step"


def pair_name(table: Table) -> str:
    variant = None if table.variant == table.bad_version else table.variant
    under = setting(variant, table.condition)
    return f"{table.good_version} against {table.bad_version}" + (f" ({under})" if under else "")


def side_by_side(table: Table, curve: Curve, limit: int) -> Grid:
    """About `limit` rows: both ends, and the steps around the first divergence."""
    count, first = len(curve.steps), first_divergence(curve)
    start = max(min((first or 0) - min(2, (limit - 4) // 2), count - limit + 4), 0)
    wanted = {0, 1, *range(start, start + limit - 4), count - 2, count - 1}
    rows: list[tuple[str, ...]] = []
    previous = -1
    for index in range(count) if count <= limit else sorted(wanted):
        if index > previous + 1:
            rows.append(("...", "", "", "", "", ""))
        previous = index
        good, bad = curve.good[index], curve.bad[index]
        # Nine digits tell any two float32 values apart; float64 may need them all.
        digits = 17 if good != bad and figure(good, 9) == figure(bad, 9) else 9
        digits = 4 if curve.metric in costs.METRICS else digits
        mark = "first divergence" if index == first else "diverged" * curve.diverged[index]
        rows.append(
            (
                str(curve.steps[index]),
                figure(good, digits),
                figure(bad, digits),
                figure(absolute_difference(good, bad)),
                figure(curve.tolerance[index]),
                mark,
            )
        )
    header = (unit_of(curve), table.good_version, table.bad_version, "difference", "tolerance", "")
    return Grid(f"{curve_name(curve)}: {pair_name(table)}", header, tuple(rows))


def number_grids(outcome: Outcome, table: Table, limit: int) -> list[Grid]:
    return [side_by_side(table, curve, limit) for curve in shown_curves(outcome, table)]
