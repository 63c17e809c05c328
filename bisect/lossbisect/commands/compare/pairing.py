"""Which values of two logs belong side by side, when a job was killed or its ranks raced."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from lossbisect.readers.columns import NO_STEP
from lossbisect.readers.logs import Log
from lossbisect.trace import Series, Trace


def in_the_order_of(good: Log, bad: Log) -> Trace:
    """The bad log's values, each at the good log's position for the same printed step.

    Ranks that don't name themselves print each step several times, in an order of chance.
    """
    ours = {(series.metric, series.rank): series for series in good.trace.series}

    def paired(series: Series) -> Series:
        key = series.metric, series.rank
        printed = good.printed_steps.get(key, ()), bad.printed_steps.get(key, ())
        if key not in ours or not all(_repeats_a_step(steps) for steps in printed):
            return series
        return _moved(series, _positions(ours[key], series, *printed))

    return replace(bad.trace, series=tuple(map(paired, bad.trace.series)))


def _repeats_a_step(steps: Sequence[int]) -> bool:
    return NO_STEP not in steps and len(set(steps)) < len(steps)


def _positions(
    good: Series, bad: Series, good_printed: Sequence[int], bad_printed: Sequence[int]
) -> dict[int, int]:
    """An index into `bad` for each position. Equal values pair up first, and then the rest."""
    chosen: dict[int, int] = {}
    unpaired = dict.fromkeys(range(len(bad.values)))
    for show in (repr, lambda value: ""):
        waiting: dict[tuple[int, str], deque[int]] = defaultdict(deque)
        for index in unpaired:
            waiting[bad_printed[index], show(bad.values[index])].append(index)
        for position, step, value in zip(good.steps, good_printed, good.values, strict=True):
            if position not in chosen and (partners := waiting.get((step, show(value)))):
                chosen[position] = partners.popleft()
                del unpaired[chosen[position]]
    return chosen | dict(enumerate(unpaired, good.steps[-1] + 1))


def _moved(series: Series, positions: dict[int, int]) -> Series:
    steps = tuple(sorted(positions))
    values = tuple(series.values[positions[step]] for step in steps)
    resolution = tuple(series.resolution[positions[step]] for step in steps)
    return replace(series, steps=steps, values=values, resolution=resolution)


def without_cut_number(log: Log, other: Log) -> Log:
    """Without the number that ends the file, if it differs from one that it is the start of."""
    series = []
    steps = dict(log.printed_steps)
    for one in log.trace.series:
        key = one.metric, one.rank
        if key in steps and _is_cut(one, log, other):
            steps[key] = steps[key][:-1]
            one = one.until(one.steps[-1] - 1)
        series.append(one)
    return replace(log, trace=replace(log.trace, series=tuple(series)), printed_steps=steps)


def _is_cut(series: Series, log: Log, other: Log) -> bool:
    text, last, key = log.last_number.lower(), series.values[-1], (series.metric, series.rank)
    if not text or float(text.rstrip("e+-")) != last:
        return False
    # A whole exponent has two digits.
    start = re.sub(r"e[-+]?\d?$", "", text)
    step, theirs = log.printed_steps[key][-1], other.trace.values_of(series)
    if step == NO_STEP or key not in other.printed_steps:
        wholes = [theirs.get(series.steps[-1], last)]
    else:
        pairs = zip(other.printed_steps[key], theirs.values(), strict=True)
        wholes = [value for printed, value in pairs if printed == step]
    if any(abs(whole - last) <= series.resolution[-1] for whole in wholes):
        return False
    return any(format(whole, form).startswith(start) for whole in wholes for form in ("", "f", "e"))


def differ_only_in_order(good: Log, bad: Log) -> bool:
    """Whether the same values were printed, with no step that says which belong together."""
    good_values, bad_values = (
        {
            (s.metric, s.rank): sorted(map(repr, s.values))
            if NO_STEP in log.printed_steps.get((s.metric, s.rank), ())
            else list(map(repr, s.values))
            for s in log.trace.series
        }
        for log in (good, bad)
    )
    return good_values == bad_values
