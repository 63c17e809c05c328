"""Whether two candidates print and write the same, apart from what varies between runs of one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lossbisect.comparison import lines, outputs, rounding
from lossbisect.comparison.difference import Difference
from lossbisect.comparison.dtypes import EPSILON, is_low_precision, module_change, narrowest
from lossbisect.comparison.metrics import TEXT
from lossbisect.comparison.observations import Observations, Unavailable, need
from lossbisect.comparison.outputs import Compared, Part, Rules
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.evidence import Coverage, shown
from lossbisect.result import Curve
from lossbisect.runs.collect import SILENT
from lossbisect.runs.model import Run

_REPEATS = 2
# In a rerun with a wider dtype, numbers this close differ by rounding.
_ROUNDING = {"float64": 1e-9, "float32": 1e-4}


@dataclass(frozen=True)
class Steady:
    """Two runs' output, less what their repeats have shown to vary."""

    sides: tuple[tuple[Part, ...], ...]
    compared: Compared

    @property
    def first(self) -> int | None:
        return self.compared.first

    @property
    def difference(self) -> Difference:
        """Each line is a step, at which the bad side's value is the number of other words."""
        apart = self.compared.apart
        zeros, marks = (0.0,) * len(apart), tuple(map(bool, apart))
        steps, words = tuple(range(1, len(apart) + 1)), tuple(map(float, apart))
        curves = (Curve(TEXT, steps, zeros, words, zeros, marks),) * bool(apart)
        metric = TEXT if self.first else None
        return Difference(curves, self.first, metric, steps_compared=len(apart))

    @property
    def covered(self) -> Coverage:
        return Coverage((TEXT,), len(self.compared.apart))


def same_text(seen: Observations, overrides: Overrides) -> Verdict:
    found = steady(seen, overrides)
    compared, target = found.compared, seen.target
    if seen.quick and target and compared.differing and compared.differing == target.differing:
        return target
    verdict = Verdict("same", found.difference, set_aside=tuple(compared.set_aside))
    if not found.first:
        return _agreement(seen, replace(verdict, against="tolerance"), compared)
    where = shown("text differs", lines=compared.differing)
    verdict = replace(verdict, relation="diverged", evidence=(where,), differing=compared.differing)
    verdict = replace(verdict, texts=found.sides)
    native = seen.traces()
    if not all(trace.dtypes for trace in native):
        return replace(verdict, against="nothing")
    changed = module_change(*(trace.dtypes for trace in native))
    dtype, wider = (None, None) if changed else in_wider_dtype(replace(seen, target=verdict))
    if wider and wider.first:
        return replace(verdict, evidence=(where, shown("remains", dtype=dtype)))
    if changed := changed or rounding.operations_changed(seen):
        why = shown("retyped", change=changed)
        return replace(verdict, evidence=(where, why), dtype_change=changed)
    if wider is None:
        return replace(verdict, evidence=(where, shown("text may be rounding")))
    why = shown("text vanishes", wider.covered, dtype=dtype)
    return replace(verdict, relation="rounding", evidence=(where, why))


def _agreement(seen: Observations, verdict: Verdict, compared: Compared) -> Verdict:
    """With no numbers beside it, what was set aside may be all the result that there is."""
    if any(trace.series for trace in seen.traces()):
        return verdict
    if doubts := compared.doubts:
        return replace(verdict, relation="unsure", evidence=(shown("may be a result", of=doubts),))
    if not compared.has_content:
        raise Unavailable(seen.sides[0], SILENT)
    return verdict


def in_wider_dtype(seen: Observations) -> tuple[str | None, Steady | None]:
    low = any(is_low_precision(trace.dtypes) for trace in seen.traces())
    for dtype in ("float64", "float32")[: 1 + low]:
        wider = replace(seen.but(precision=dtype), quick=True)
        if wider.failure():
            continue
        took = all(EPSILON[narrowest(one.dtypes)] <= EPSILON[dtype] for one in wider.traces())
        if took and (found := steady(wider, Overrides(rtol=_ROUNDING[dtype]))).compared.apart:
            return dtype, found
    return None, None


def steady(seen: Observations, overrides: Overrides) -> Steady:
    """Repeats are made only while a difference remains for them to explain.

    Both sides are repeated after both have run, so a clock that tells the two apart also tells
    one of them from its repeat. In those repeats the clock is slow, which gives timings away.
    """
    found, repeats = at_first_sight(seen.runs(), seen.target, overrides), _REPEATS
    if seen.quick and seen.target and seen.target.texts:
        masked = (line for side in seen.target.texts for part in side for line in part.masked)
        is_new = found.compared.differing != seen.target.differing
        repeats = is_new and any(map(lines.varies, masked))
    for number in range(1, 1 + repeats):
        if found.first or any(one.good for one in found.compared.doubts):
            need(again := seen.but(repeat=number).in_turns())
            pairs = zip(found.sides, again.runs(), strict=True)
            sides = [outputs.without_what_varies(side, run.text) for side, run in pairs]
            found = _compared(sides, seen.runs(), overrides)
    return found


def at_first_sight(
    runs: Sequence[Run], known: Verdict | None, overrides: Overrides | None = None
) -> Steady:
    """With no repeats. What varied in a `known` comparison is taken to vary here too."""
    sides = [outputs.parts_of(run.text) for run in runs]
    for model in known.texts if known else ():
        sides = [outputs.masked_like(side, model) for side in sides]
    return _compared(sides, runs, overrides or Overrides())


def bears_out(fresh: Run, stored: Run, repeats: Sequence[Run]) -> bool:
    """Whether a stored run's text comes again, but for what its repeats show to vary."""
    parts = outputs.parts_of(stored.text)
    for repeat in repeats:
        parts = outputs.without_what_varies(parts, repeat.text)
    return not _compared([parts, outputs.parts_of(fresh.text)], (stored, fresh), Overrides()).first


def _compared(sides: Sequence[Sequence[Part]], runs: Sequence[Run], given: Overrides) -> Steady:
    good, bad = (
        {value for series in run.trace.series for value in series.values} if run.trace else set()
        for run in runs
    )

    def close(a: float, b: float) -> bool:
        """The criterion for numbers has had its say on those that it read."""
        allowed = (given.atol or 0.0) + (given.rtol or 0.0) * abs(a)
        was_judged = a in good and b in bad and not (a in bad and b in good)
        return was_judged or abs(a - b) <= allowed

    partial = any(run.text.cut or not (run.trace and run.trace.complete) for run in runs)
    rules = Rules(close, bool(good and bad), TEXT in given.metrics, partial)
    compared = outputs.compare(sides, [run.text for run in runs], rules)
    return Steady(tuple(map(tuple, sides)), compared)
