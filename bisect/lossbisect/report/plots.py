"""The PNG plots. Margins are fixed and labels are plain text, as both are much quicker."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from lossbisect.quoting import clip
from lossbisect.report import columns, wording
from lossbisect.result import Curve, GradientRow, Outcome, Result, Table, TimelineEntry

Numbers = NDArray[np.float64]

_MOST_PLOTS = 6
_MOST_POINTS = 2000
_BLUE, _ORANGE, _RED, _GREY, _INK = "#0072b2", "#e07b00", "#c1272d", "#8a8f98", "#33373d"
_GROUP_COLOURS = (_BLUE, _ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#7b52ab", "#8c6d31")


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    png: bytes


def draw_plots(outcome: Outcome) -> list[Plot]:
    with matplotlib.rc_context(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams["text.parse_math"] = False
        matplotlib.rcParams["axes.spines.top"] = matplotlib.rcParams["axes.spines.right"] = False
        return [Plot(name, caption, _png(figure)) for name, caption, figure in _figures(outcome)]


def _figures(outcome: Outcome) -> Iterator[tuple[str, str, Figure]]:
    pairs = [
        (table, curve)
        for table in columns.ranked_tables(outcome)
        for curve in columns.shown_curves(outcome, table)
    ]
    for index, (table, curve) in enumerate(pairs[:_MOST_PLOTS]):
        caption = f"{columns.curve_name(curve)}: {columns.pair_name(table)}"
        yield _file_name("loss", index), caption, _curves(table, curve, caption)
    if outcome.result.timeline:
        yield "timeline.png", "Candidates, grouped by behaviour", _timeline(outcome.result)
    variants = list(wording.by_setting(outcome.gradients).items())
    for index, (name, rows) in enumerate(variants[:_MOST_PLOTS]):
        caption = "Gradient error by layer" + (f" ({name})" if name else "")
        yield _file_name("gradients", index), caption, _gradients(rows, caption)


def _file_name(stem: str, index: int) -> str:
    return f"{stem}-{index + 1}.png" if index else f"{stem}.png"


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return buffer.getvalue()


def _figure(title: str, height: float) -> Figure:
    figure = Figure(figsize=(9, height))
    figure.text(0.02, 1 - 0.3 / height, clip(title, 85), size=12, weight="bold")
    return figure


def _legend(figure: Figure, handles: Sequence[Artist] = ()) -> None:
    corner = (0.012, 1 - 0.36 / figure.get_figheight())
    entries = list(handles) or [line for axes in figure.axes for line in axes.lines]
    entries = [entry for entry in entries if not str(entry.get_label()).startswith("_child")]
    width = sum(len(str(entry.get_label())) + 7 for entry in entries)
    figure.legend(
        entries,
        [f" {entry.get_label()}" for entry in entries],  # A leading underscore would hide it.
        loc="upper left",
        bbox_to_anchor=corner,
        ncols=len(entries) if width < 115 else math.ceil(len(entries) / 2),
        frameon=False,
        fontsize=9,
        handletextpad=0.3,
        columnspacing=1.3,
    )


def _numbers(values: Sequence[float | None]) -> Numbers:
    """NaN for all that can't be drawn. Matplotlib's ticks overflow near the largest floats."""
    numbers = np.array(values, dtype=float)
    return np.where(np.abs(numbers) < 1e300, numbers, np.nan)


def _line(axes: Axes, steps: Numbers, values: Numbers, colour: str, style: str, label: str) -> None:
    if len(steps) > _MOST_POINTS:
        # The lowest and the highest of each interval, so that a lone spike still shows.
        starts = np.linspace(0, len(steps), _MOST_POINTS // 2, endpoint=False).astype(int)
        extremes = [np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]
        steps, values = steps[starts].repeat(2), np.stack(extremes, axis=1).ravel()
    few = len(steps) <= 60
    drawn = np.pad(np.isfinite(values), 1)
    lone = drawn[1:-1] & ~drawn[:-2] & ~drawn[2:]
    axes.plot(
        steps,
        values,
        color=colour,
        label=label,
        linestyle=style if few or colour == _GREY else "-",
        linewidth=1.6 if few else 0.8,
        alpha=1 if few else 0.8,
        marker="_" if colour == _GREY else "o",
        markersize={_BLUE: 6.5, _GREY: 14}.get(colour, 3.5) if few else 2,
        markevery=list(np.flatnonzero(lone if colour == _GREY or not few else drawn[1:-1])),
    )


def _decades(axes: Axes, *series: Numbers) -> list[Numbers]:
    """Sets up a logarithmic axis whose bottom tick is zero; returns the series' heights on it."""
    exponents = [np.log10(values) for values in series]
    finite = np.concatenate([values[np.isfinite(values)] for values in exponents])
    low, high = (math.floor(finite.min()), math.ceil(finite.max())) if len(finite) else (0, 0)
    stride = (high - low) // 5 + 1
    ticks = range(low - stride, high + stride, stride)
    axes.set_yticks(ticks, ["0", *(f"1e{tick}" if tick else "1" for tick in ticks[1:])])
    axes.set_ylim(ticks[0] - 0.3 * stride, ticks[-1] + 0.3 * stride)
    axes.grid(axis="y", alpha=0.25)
    return [np.maximum(values, ticks[0]) for values in exponents]


def _mark_top(axes: Axes, places: Numbers, marker: str, colour: str, label: str) -> None:
    """Marks along the top edge, for values that have no height."""
    if len(places):
        _, apart = np.unique(np.round(places / np.ptp(axes.get_xlim()) * 100), return_index=True)
        edge = axes.get_xaxis_transform()
        axes.plot(
            places[apart], np.ones(len(apart)), marker, c=colour, label=label, transform=edge
        )[0].set_clip_on(False)


def _curves(table: Table, curve: Curve, title: str) -> Figure:
    figure = _figure(title, 5.6)
    top, bottom = (
        figure.add_axes((0.11, 0.38, 0.86, 0.44)),
        figure.add_axes((0.11, 0.09, 0.86, 0.25)),
    )
    steps, good, bad = _numbers(curve.steps), _numbers(curve.good), _numbers(curve.bad)
    room = 0.02 * (steps[-1] - steps[0]) or 1
    for axes in (top, bottom):
        axes.set_xlim(steps[0] - room, steps[-1] + room)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: f"{step:,.0f}"))
        if len(steps) == 1:
            axes.set_xticks(steps)
    names = [clip(name, 24) for name in (table.good_version, table.bad_version)]
    _line(top, steps, good, _BLUE, "-", names[0])
    _line(top, steps, bad, _ORANGE, "--", names[1])
    top.set_ylabel(clip(columns.curve_name(curve), 30))
    top.tick_params(labelbottom=False)
    top.ticklabel_format(axis="y", useOffset=False)
    top.grid(axis="y", alpha=0.25)
    for name, raw, values, colour, marker in (
        (names[0], curve.good, good, _BLUE, "+"),
        (names[1], curve.bad, bad, _ORANGE, "x"),
    ):
        broken = np.isnan(values) & np.array([value is not None for value in raw])
        _mark_top(top, steps[broken], marker, colour, f"{name}: NaN or infinite")
    difference, tolerance = _decades(bottom, np.abs(good - bad), _numbers(curve.tolerance))
    _line(bottom, steps, difference, _INK, "-", "difference")
    _line(bottom, steps, tolerance, _GREY, "--", "tolerance")
    bottom.set(xlabel=columns.unit_of(curve), ylabel="difference")
    if (first := columns.first_divergence(curve)) is not None:
        top.axvline(steps[first], c=_RED, ls=":", zorder=1)
        label = f"first divergence, {columns.unit_of(curve)} {curve.steps[first]:,}"
        bottom.axvline(steps[first], c=_RED, ls=":", zorder=1, label=label)
    _legend(figure)
    return figure


def _entry_colour(entry: TimelineEntry, groups: Sequence[str]) -> str:
    if entry.state == "untestable":
        return _INK
    if entry.group is None:
        return "#d0d3d8"
    return _GROUP_COLOURS[groups.index(entry.group) % len(_GROUP_COLOURS)]


def _timeline(result: Result) -> Figure:
    entries = result.timeline
    figure = _figure("Candidates, grouped by behaviour", 2.7)
    axes = figure.add_axes((0.06, 0.37, 0.91, 0.26))
    groups = list(dict.fromkeys(entry.group for entry in entries if entry.group))
    places = range(len(entries))
    axes.broken_barh(
        [(place - 0.5, 1) for place in places],
        (0, 1),
        facecolors=[
            (_entry_colour(e, groups), 0.35 if e.state == "not run" else 1) for e in entries
        ],
        edgecolor="white",
        linewidth=min(60 / len(entries), 1.5),
    )
    axes.set(xlim=(-0.5, len(entries) - 0.5), ylim=(0, 1.2), yticks=[])
    axes.spines[:].set_visible(False)
    yanked = [place for place, entry in enumerate(entries) if entry.yanked]
    _mark_top(axes, np.array(yanked, dtype=float), "v", _RED, "yanked")
    # Changes are labelled first, then the ends, then whatever else has room.
    arrivals = {change.first_bad for change in result.changes}
    ticks: list[int] = []
    for place in (*(p for p in places if entries[p].label in arrivals), 0, places[-1], *places):
        if all(abs(place - tick) >= len(entries) / 26 for tick in ticks):
            ticks.append(place)
    labels = [clip(entries[tick].label, 14) for tick in ticks]
    axes.set_xticks(ticks, labels, rotation=50, ha="right", rotation_mode="anchor", size=8.5)
    for tick, label in zip(ticks, axes.get_xticklabels(), strict=True):
        label.set_fontweight("bold" if entries[tick].label in arrivals else "normal")
    key = [
        Patch(color=c, label=f"group {g}") for g, c in zip(groups[:5], _GROUP_COLOURS, strict=False)
    ]
    states = {entry.state for entry in entries}
    if "not run" in states:
        key.append(Patch(color=_GREY, alpha=0.35, label="pale: not run"))
    if "untestable" in states:
        key.append(Patch(color=_INK, label="untestable"))
    _legend(figure, [*key, *axes.lines])
    return figure


def _gradients(rows: Sequence[GradientRow], title: str) -> Figure:
    figure = _figure(title, 4)
    axes = figure.add_axes((0.11, 0.14, 0.86, 0.64))
    places = np.arange(1.0, len(rows) + 1)
    axes.set_xlim(0.5 - len(rows) / 100, len(rows) * 1.01 + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="parameter, in backward order (output to input)", ylabel="relative error")
    (errors,) = _decades(axes, _numbers([row.rel_error for row in rows]))
    diverged = np.array([row.diverged for row in rows])
    for chosen, colour, label in ((~diverged, _BLUE, "agrees"), (diverged, _RED, "diverged")):
        if chosen.any():
            axes.plot(places[chosen], errors[chosen], "o", c=colour, ms=4, label=label)
    _mark_top(axes, places[diverged & np.isnan(errors)], "x", _RED, "no finite error")
    if diverged.any():
        first = int(diverged.argmax())
        label = f"enters at {clip(rows[first].parameter, 60)}"
        axes.axvline(places[first], c=_RED, ls=":", zorder=1, label=label)
    _legend(figure)
    return figure
