"""`repeat`: whether a probe agrees with itself, between processes and within one."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lossbisect import storage
from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare
from lossbisect.commands.session import Session, open_session
from lossbisect.commands.variants import held_candidate
from lossbisect.comparison.difference import Difference, differ, exactly
from lossbisect.comparison.observations import Observations, need
from lossbisect.comparison.verdict import Overrides
from lossbisect.environments.model import Candidate
from lossbisect.errors import UsageError
from lossbisect.investigation.inspection import place_between
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.records import run_name
from lossbisect.quoting import quoted
from lossbisect.result import Change, Kind, Location, Outcome, Result, Table
from lossbisect.runs.model import WHOLE, Run

# From the verdict that outranks the others.
_KINDS: dict[str, Kind] = {"carried state": "behaviour", "noisy": "unknown", "unseeded": "rng"}
_HASH_SEED = "PYTHONHASHSEED"


@dataclass(frozen=True)
class _Finding:
    """All but the last are the fields of the logits probe's repeat.json."""

    verdict: str
    module: str | None
    detail: str
    in_one_process: bool = False


@dataclass(frozen=True)
class _Examined:
    findings: list[_Finding]
    # What holds between processes, in a sentence.
    between: str
    # The process that the first is shown against: its name, its one run, and how they differ.
    name: str
    other: Observations
    difference: Difference


def repeat(options: Options | None = None, *, times: int = 3) -> Outcome:
    """Run the probe in `times` fresh processes. Raises `LossbisectError`."""
    if not 2 <= times <= 1000:
        raise UsageError("--times takes a number from 2 to 1000.")
    if options and options.symptom != "numbers":
        raise UsageError("repeat compares numbers, and takes no --symptom.", "Use `compare`.")
    with open_session("repeat", options or Options(), "logits") as session:
        probe = session.probe
        plain = replace(held_candidate(session.catalog), label=Path(probe.words[0]).name)
        if session.options.dry_run:
            return session.plan([plain], "as noted", times)
        if session.options.prepare:
            return prepare(session, [plain])
        candidates = [plain]
        # Runs fix Python's hash seed, which hides what the user sees when it is left random.
        chosen = probe.variables.get(_HASH_SEED) or os.environ.get(_HASH_SEED, "").isdigit()
        for seed in () if chosen or probe.kind == "built-in" else "12":
            label = f"{plain.label}, {_HASH_SEED}={seed}"
            candidates.append(replace(plain, label=label, variables=((_HASH_SEED, seed),)))
        session.runner.store.ignore_earlier()
        question = partial(_examine, times=times, overrides=session.overrides)
        found = session.oracle.ask(question, candidates, WHOLE)
        if isinstance(found, Blocked):
            if found.spent:
                return session.give_up(found)
            raise found.error(hint="")
        return _conclude(session, candidates, found)


def _examine(seen: Observations, times: int, overrides: Overrides) -> _Examined:
    """The first side is the probe as it is, and any others have other hash seeds."""
    processes = [seen.good.but(repeat=number) for number in range(times)]
    position, difference = _first_to_differ(processes, overrides)
    name, other = f"run {position + 1}", processes[position]
    findings = [one for process in processes if (one := _within(process.runs()[0]))]
    between = f"{times} fresh processes give the same numbers"
    between += " bit for bit." if overrides.tolerance is None else ", within the tolerance."
    if difference.exceeded:
        findings.append(_why_they_differ(processes, overrides))
        where = f"{quoted(difference.metric)} from step {difference.first_step}"
        between = f"Fresh processes differ, in {where}."
    elif len(seen.sides) > 1:
        position, by_hash = _first_to_differ(list(map(seen.of, seen.sides)), overrides)
        if by_hash.exceeded:
            name, other, difference = f"hash seed {position}", seen.of(position), by_hash
            why = f"The numbers follow the order of a set, or hash(). Set {_HASH_SEED}, or sort."
            findings.append(_Finding("unseeded", None, why))
            between = f"Processes agree under {_HASH_SEED}=0, and differ under another value."
    return _Examined(findings, between, name, other, difference)


def _conclude(session: Session, candidates: list[Candidate], found: _Examined) -> Outcome:
    findings, difference, other = found.findings, found.difference, found.other
    if session.overrides.rtol or session.overrides.atol:
        within = [one for one in findings if one.verdict == "noisy" and one.in_one_process]
        findings = [one for one in findings if one not in within]
        if within:
            session.note(
                "Within a process, calls aren't bit-identical. Only processes were compared."
            )
    worst = next((f for verdict in _KINDS for f in findings if f.verdict == verdict), None)
    pair = [(candidates[0], WHOLE), (candidates[other.sides[0]], other.experiment)]
    names = [run_name(candidate, experiment.mode) for candidate, experiment in pair]
    table = Table("run 1", found.name, difference.curves, good_run=names[0], bad_run=names[1])
    if worst is None:
        values = (value for curve in difference.curves for value in curve.good)
        if not any(value is not None and math.isfinite(value) for value in values):
            message = "No definite answer: every number is NaN or infinite in every process."
            return session.finish(Result("repeat", "inconclusive", message, 4), [table])
        details = [one.detail for one in findings[:1]]
        message = " ".join(["Verdict: repeatable.", found.between, *details])
        return session.finish(Result("repeat", "same", message), [table])

    location = Location("module output", name=worst.module) if worst.module else None
    if (
        location is None
        and difference.exceeded
        and session.options.explain
        and other.traces()[0].dtypes
    ):
        step = max(difference.first_step or 1, 1)
        runs = [session.oracle.observe([c], e.until(step).but(inspect=step))[0] for c, e in pair]
        place = place_between(runs, rounding=True) if all(run.trace for run in runs) else None
        location = place.location if place else None
    where = ""
    if location:
        where = f" It first shows in the {location.what}"
        where += f" of {quoted(location.name)}." if location.name else "."
    change = Change(
        (),
        *(("run 1", found.name) if difference.exceeded else ("one call", "a later call")),
        metric=difference.metric,
        first_step=difference.first_step,
        steps_compared=difference.steps_compared,
        margin=difference.margin,
        kind=_KINDS[worst.verdict],
        evidence=(f"Verdict: {worst.verdict}.", worst.detail, found.between),
        location=location,
    )
    message = f"Verdict: {worst.verdict}. {worst.detail}{where}"
    result = Result("repeat", "diverged", message, 1, answer=0, changes=(change,))
    return session.finish(result, [replace(table, change=0)])


def _first_to_differ(processes: list[Observations], overrides: Overrides) -> tuple[int, Difference]:
    """The first process that differs from the first of all, or else the second."""
    need(*processes)
    ours, *others = (process.traces()[0] for process in processes)
    compared = [
        (position, differ(ours, theirs, metrics, overrides.tolerance or exactly))
        for position, theirs in enumerate(others, 1)
        for metrics in overrides.metrics_of(ours, theirs).without_repeats
    ]
    return next((pair for pair in compared if pair[1].exceeded), compared[0])


def _within(run: Run) -> _Finding | None:
    file = Path(run.folder or "") / "artifacts" / "repeat.json"
    return replace(storage.load(file, _Finding, 1), in_one_process=True) if file.exists() else None


def _why_they_differ(processes: list[Observations], overrides: Overrides) -> _Finding:
    aligned = [process.but(align=True) for process in processes]
    need(*aligned)
    if failure := next(filter(None, (process.failure() for process in aligned)), None):
        why = "Processes differ. Whether seeding would cure it is unknown, as that failed: "
        return _Finding("noisy", None, why + failure.cause)
    if _first_to_differ(aligned, overrides)[1].exceeded:
        why = "Processes differ even with torch's, numpy's and Python's global generators seeded."
        return _Finding("noisy", None, why)
    return _Finding("unseeded", None, "Processes differ, and agree once every draw is seeded.")
