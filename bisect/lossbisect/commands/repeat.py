"""`repeat`: whether a probe agrees with itself, between processes and within one."""

from __future__ import annotations

import contextlib
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect import storage
from lossbisect.commands.bench import Bench, open_bench
from lossbisect.commands.compare.variants import Variants, held_candidate, open_variants
from lossbisect.commands.options import Options
from lossbisect.commands.records import run_name
from lossbisect.commands.searches import answers
from lossbisect.comparison.difference import Difference, differ, exactly
from lossbisect.comparison.traces import CantRun, Traces
from lossbisect.environments.model import Candidate
from lossbisect.errors import UsageError
from lossbisect.explanation.location import locate
from lossbisect.quoting import quoted
from lossbisect.result import Change, Kind, Location, Outcome, Result, Table
from lossbisect.runs.model import Mode, Run
from lossbisect.runs.runner import OutOfRuns

# From the verdict that outranks the others.
_KINDS: dict[str, Kind] = {"carried state": "behaviour", "noisy": "unknown", "unseeded": "rng"}
_HASH_SEED = "PYTHONHASHSEED"


@dataclass(frozen=True)
class _Finding:
    """The fields of the logits probe's repeat.json."""

    verdict: str
    module: str | None
    detail: str


@dataclass(frozen=True)
class _Process:
    name: str
    candidate: Candidate
    traces: Traces

    def run(self) -> Run:
        return self.traces.run(self.candidate)

    def but(self, **mode: object) -> _Process:
        return replace(self, traces=self.traces.but(**mode))


def repeat(options: Options | None = None, *, times: int = 3) -> Outcome:
    """Run the probe in `times` fresh processes. Raises `LossbisectError`."""
    if not 2 <= times <= 1000:
        raise UsageError("--times takes a number from 2 to 1000.")
    with (
        open_bench("repeat", options or Options(), "logits") as bench,
        open_variants(bench) as variants,
    ):
        candidate = replace(held_candidate(bench), label=Path(bench.probe.words[0]).name)
        if bench.options.dry_run:
            return answers.plan(bench, [candidate], "as noted", times)
        processes = [
            _Process(f"run {number + 1}", candidate, Traces(variants, Mode(repeat=number)))
            for number in range(times)
        ]
        try:
            return _examined(bench, variants, processes)
        except CantRun as error:
            hint = error.failure.hint or "Each run's log is under runs/ in the output folder."
            raise CantRun(error.candidate, replace(error.failure, hint=hint)) from error
        except OutOfRuns:
            return bench.finish(Result("repeat", "inconclusive", answers.SPENT, 4))


def _examined(bench: Bench, variants: Variants, processes: list[_Process]) -> Outcome:
    first = processes[0]
    other, difference = _first_to_differ(bench, processes)
    findings = [finding for process in processes if (finding := _within(bench, process))]
    between = f"{len(processes)} fresh processes give the same numbers"
    between += " bit for bit." if bench.overrides.tolerance is None else ", within the tolerance."
    if difference.exceeded:
        findings.append(_why_they_differ(bench, processes))
        where = f"{quoted(difference.metric)} from step {difference.first_step}"
        between = f"Fresh processes differ, in {where}."
    elif hashed := _under_other_hash_seeds(bench, variants, first):
        odd, by_hash = _first_to_differ(bench, [first, *hashed])
        if by_hash.exceeded:
            other, difference = odd, by_hash
            why = f"The numbers follow the order of a set, or hash(). Set {_HASH_SEED}, or sort."
            findings.append(_Finding("unseeded", None, why))
            between = f"Processes agree under {_HASH_SEED}=0, and differ under another value."

    worst = next((f for verdict in _KINDS for f in findings if f.verdict == verdict), None)
    names = [run_name(process.candidate, process.traces.mode) for process in (first, other)]
    table = Table(first.name, other.name, difference.curves, good_run=names[0], bad_run=names[1])
    if worst is None:
        values = (value for curve in difference.curves for value in curve.good)
        if not any(value is not None and math.isfinite(value) for value in values):
            message = "No definite answer: every number is NaN or infinite in every process."
            return bench.finish(Result("repeat", "inconclusive", message, 4), [table])
        message = " ".join(["Verdict: repeatable.", between, *(f.detail for f in findings[:1])])
        return bench.finish(Result("repeat", "same", message), [table])

    location = Location("module output", name=worst.module) if worst.module else None
    if location is None and difference.exceeded and bench.options.explain:
        location = _locate(first, other, max(difference.first_step or 1, 1))
    place = ""
    if location:
        place = f" It first shows in the {location.what}"
        place += f" of {quoted(location.name)}." if location.name else "."
    change = Change(
        (),
        *((first.name, other.name) if difference.exceeded else ("one call", "a later call")),
        metric=difference.metric,
        first_step=difference.first_step,
        steps_compared=difference.steps_compared,
        margin=difference.margin,
        kind=_KINDS[worst.verdict],
        evidence=(f"Verdict: {worst.verdict}.", worst.detail, between),
        location=location,
    )
    message = f"Verdict: {worst.verdict}. {worst.detail}{place}"
    result = Result("repeat", "diverged", message, 1, answer=0, changes=(change,))
    return bench.finish(result, [replace(table, change=0)])


def _first_to_differ(bench: Bench, processes: list[_Process]) -> tuple[_Process, Difference]:
    """The first process that differs from the first of all, or else the second."""
    for process in processes:
        process.traces.start(process.candidate)
    ours, *others = (process.traces.of(process.candidate) for process in processes)
    tolerance = bench.overrides.tolerance or exactly
    compared = [
        (process, differ(ours, theirs, metrics, tolerance))
        for process, theirs in zip(processes[1:], others, strict=True)
        for metrics in bench.overrides.choose(ours, theirs)
    ]
    return next((pair for pair in compared if pair[1].exceeded), compared[0])


def _within(bench: Bench, process: _Process) -> _Finding | None:
    file = Path(process.run().folder or "") / "artifacts" / "repeat.json"
    if bench.probe.kind != "built-in" or not file.exists():
        return None
    finding = storage.load(file, _Finding, version=1)
    if finding.verdict == "noisy" and (bench.overrides.rtol or bench.overrides.atol):
        bench.note("Within a process, calls aren't bit-identical. Only processes were compared.")
        return None
    return finding


def _why_they_differ(bench: Bench, processes: list[_Process]) -> _Finding:
    try:
        _, aligned = _first_to_differ(bench, [process.but(align=True) for process in processes])
    except CantRun as error:
        why = f"Processes differ. Whether seeding would cure it is unknown, as that failed: {error}"
        return _Finding("noisy", None, why)
    if aligned.exceeded:
        why = "Processes differ even with torch's, numpy's and Python's global generators seeded."
        return _Finding("noisy", None, why)
    return _Finding("unseeded", None, "Processes differ, and agree once every draw is seeded.")


def _under_other_hash_seeds(bench: Bench, variants: Variants, first: _Process) -> list[_Process]:
    """Runs fix Python's hash seed, which hides what the user sees when it is left random."""
    chosen = bench.probe.variables.get(_HASH_SEED) or os.environ.get(_HASH_SEED, "").isdigit()
    if chosen or bench.probe.kind == "built-in":
        return []
    seeded = (variants.of(first.candidate, (), ((_HASH_SEED, seed),)) for seed in "12")
    return [
        _Process(f"hash seed {n}", variant, first.traces) for n, variant in enumerate(seeded, 1)
    ]


def _locate(first: _Process, other: _Process, step: int) -> Location | None:
    if not first.traces.of(first.candidate).dtypes:
        return None
    pair = [replace(p, traces=p.traces.until(step)).but(inspect=step) for p in (first, other)]
    with contextlib.suppress(CantRun, OutOfRuns):
        good, bad = (Path(process.run().folder or "") / "fingerprints.jsonl" for process in pair)
        if place := locate(good, bad, rounding=True):
            return place.location
    return None
