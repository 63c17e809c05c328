"""The criterion of `repeat`: whether a probe agrees with itself, between processes and in one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from lossbisect import storage
from lossbisect.comparison.difference import Difference, differ, exactly
from lossbisect.comparison.observations import Observations, need
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.evidence import Evidence, shown
from lossbisect.result import Kind

# Each fault's kind, from the one that outranks the others.
_KINDS: dict[str, Kind] = {"carried state": "behaviour", "noisy": "unknown", "unseeded": "rng"}


@dataclass(frozen=True)
class Repeatability:
    verdict: Verdict
    # The process that the first is shown against.
    other: Observations
    kind: Kind = "unknown"
    module: str | None = None
    remarks: tuple[Evidence, ...] = ()


@dataclass(frozen=True)
class _Report:
    """The logits probe's repeat.json, on its calls within one process."""

    verdict: str
    module: str | None
    detail: str


@dataclass(frozen=True)
class _Fault:
    name: str
    evidence: Evidence
    module: str | None = None


def repeatability(seen: Observations, times: int, overrides: Overrides) -> Repeatability:
    """The first side is the probe as it is, and any others have other hash seeds."""
    processes = [seen.good.but(repeat=number) for number in range(times)]
    other, difference = _first_to_differ(processes, overrides)
    reports = [report for process in processes if (report := _report_of(process))]
    # A tolerance between processes allows for the noise within one too.
    excused = [r for r in reports if r.verdict == "noisy" and (overrides.rtol or overrides.atol)]
    remarks = (shown("calls not compared"),) if excused else ()
    faults = [
        _Fault(report.verdict, shown("probe reports", detail=report.detail), report.module)
        for report in reports
        if report not in excused
    ]
    between = shown("processes agree", times=times, exactly=overrides.tolerance is None)
    if difference.exceeded:
        faults.append(_why_they_differ(processes, overrides))
        between = shown("processes differ", metric=difference.metric, step=difference.first_step)
    elif len(seen.sides) > 1:
        rehashed, by_hash = _first_to_differ(list(map(seen.of, seen.sides)), overrides)
        if by_hash.exceeded:
            other, difference, between = rehashed, by_hash, shown("hash seeds differ")
            faults.append(_Fault("unseeded", shown("hash order")))
    if worst := next((f for name in _KINDS for f in faults if f.name == name), None):
        evidence = shown("repeatability", name=worst.name), worst.evidence, between
        verdict = Verdict("diverged", difference, evidence)
        return Repeatability(verdict, other, _KINDS[worst.name], worst.module, remarks)
    values = (value for curve in difference.curves for value in curve.good)
    if not any(value is not None and math.isfinite(value) for value in values):
        return Repeatability(Verdict("unsure", difference, (shown("no numbers"),)), other)
    agreement = shown("repeatability", name="repeatable"), between
    verdict = Verdict("same", difference, (*agreement, *(f.evidence for f in faults[:1])))
    return Repeatability(verdict, other, remarks=remarks)


def _first_to_differ(
    processes: list[Observations], overrides: Overrides
) -> tuple[Observations, Difference]:
    """The first process that differs from the first of all, or else the second."""
    need(*processes)
    ours, *others = (process.traces()[0] for process in processes)
    compared = [
        (process, differ(ours, theirs, metrics, overrides.tolerance or exactly))
        for process, theirs in zip(processes[1:], others, strict=True)
        for metrics in overrides.metrics_of(ours, theirs).without_repeats
    ]
    return next((pair for pair in compared if pair[1].exceeded), compared[0])


def _report_of(process: Observations) -> _Report | None:
    file = Path(process.runs()[0].folder or "") / "artifacts" / "repeat.json"
    return storage.load(file, _Report, 1) if file.exists() else None


def _why_they_differ(processes: list[Observations], overrides: Overrides) -> _Fault:
    aligned = [process.but(align=True) for process in processes]
    need(*aligned)
    if failure := next(filter(None, (process.failure() for process in aligned)), None):
        return _Fault("noisy", shown("seeding failed", cause=failure.cause))
    if _first_to_differ(aligned, overrides)[1].exceeded:
        return _Fault("noisy", shown("differ when seeded"))
    return _Fault("unseeded", shown("agree when seeded"))
