"""`repeat`: whether a probe agrees with itself, between processes and within one."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from lossbisect.commands.options import Options
from lossbisect.commands.prepare import prepare
from lossbisect.commands.session import Session, open_session
from lossbisect.commands.variants import held_candidate
from lossbisect.comparison.repeatability import Repeatability, repeatability
from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.model import Candidate
from lossbisect.errors import UsageError
from lossbisect.explanation.inspection import place_between
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.records import run_name
from lossbisect.investigation.stages.conclude import conclude
from lossbisect.report import checks
from lossbisect.result import Location, Outcome
from lossbisect.runs.model import WHOLE

_HASH_SEED = "PYTHONHASHSEED"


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
        criterion = partial(repeatability, times=times, overrides=session.symptom.overrides)
        answer = session.judge().evaluate(criterion, candidates)
        if not isinstance(answer, Blocked):
            found = _finding(session, candidates, answer)
            conclusion = replace(conclude("agreement", [found]), remarks=answer.remarks)
        elif answer.out_of_runs:
            conclusion = conclude("agreement", [finding(plain, plain, answer.verdict, WHOLE, None)])
        else:
            raise answer.error()
        return session.report(conclusion, checks.of_repeats(conclusion))


def _finding(session: Session, candidates: list[Candidate], answer: Repeatability) -> Finding:
    (side,), experiment = answer.other.sides, answer.other.experiment
    first, other, difference = candidates[0], candidates[side], answer.verdict.difference
    names = "run 1", f"hash seed {side}" if side else f"run {experiment.mode.repeat + 1}"
    found = finding(first, other, answer.verdict, WHOLE, None)
    table = replace(found.table, good_version=names[0], bad_version=names[1])
    found = replace(found, table=replace(table, bad_run=run_name(other, experiment.mode)))
    location = Location("module output", name=answer.module) if answer.module else None
    has_a_model = bool(answer.other.traces()[0].dtypes)
    if location is None and difference.exceeded and session.options.explain and has_a_model:
        step = max(difference.first_step or 1, 1)
        runs = [
            session.oracle.observe([candidate], how.until(step).but(inspect=step))[0]
            for candidate, how in ((first, WHOLE), (other, experiment))
        ]
        place = place_between(runs, rounding=True) if all(run.trace for run in runs) else None
        location = place.location if place else None
    good, bad = names if difference.exceeded else ("one call", "a later call")
    return found.changed(last_good=good, first_bad=bad, kind=answer.kind, location=location)
