"""Runs and verdicts in the form that the report takes."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from lossbisect.environments.model import Candidate
from lossbisect.errors import Untestable
from lossbisect.investigation.edited import EditedScript
from lossbisect.investigation.oracle import History
from lossbisect.result import ProbeRecord, RunRecord
from lossbisect.runs.model import Mode
from lossbisect.runs.probe import Probe
from lossbisect.storage import digest

_LOG_END = 30_000
_MAX_SOURCES = 50


def run_name(candidate: Candidate, mode: Mode) -> str:
    label = " ".join(filter(None, [candidate.label, mode.describe()]))
    slug = re.sub(r"[^\w.+=]+", "-", label, flags=re.ASCII).strip("-.")[:60]
    pins: tuple[object, ...] = ()
    with contextlib.suppress(Untestable):
        pins = (*candidate.environment().requirements, *candidate.environment().patch)
    # One release may have run on two stacks, and two patches may have one description.
    return f"{slug}-{digest(label + mode.measure, pins, candidate.arguments)[:4]}"


def run_records(history: History, probe: Probe, script: EditedScript) -> tuple[RunRecord, ...]:
    records = {}
    for (candidate, mode), run in history.items():
        python = ""
        packages: tuple[str, ...] = ()
        origins: tuple[tuple[str, str, bool], ...] = ()
        with contextlib.suppress(Untestable):
            environment = candidate.environment()
            python, packages = environment.python.version, environment.requirements
            origins = tuple(
                (p.name, p.source.url, p.source.flat) for p in environment.pins if p.source
            )
        log = run.log
        if len(log) > 2 * _LOG_END:
            log = f"{log[:_LOG_END]}\n[...]\n{log[-_LOG_END:]}"
        name = run_name(candidate, mode)
        records[name] = RunRecord(
            name=name,
            label=", ".join(filter(None, [candidate.label, mode.describe()])),
            python=python,
            packages=packages,
            origins=origins,
            arguments=(*probe.arguments, *candidate.arguments),
            log=log,
            trace=run.trace,
            failure=run.failure.cause if run.failure else None,
            models=run.models,
            deterministic=probe.deterministic or mode.deterministic,
            sources=by_name(script.texts_on(candidate), probe) if run.edited else {},
        )
    return tuple(records.values())


def by_name(sources: Mapping[Path, str], probe: Probe) -> dict[str, str]:
    """As the report names the user's files. A notebook is there as a script."""
    home = _home_of(probe)
    inside = (file for file in sources if file.is_relative_to(home))
    return {re.sub(r"(?i)\.ipynb$", ".py", str(f.relative_to(home))): sources[f] for f in inside}


def _home_of(probe: Probe) -> Path:
    return Path(probe.target).parent if probe.kind == "script" else probe.folder


def probe_record(history: History, probe: Probe) -> ProbeRecord:
    read = sorted({Path(path) for run in history.values() for path in run.inputs})
    home = _home_of(probe)
    code = [*probe.scripts, *(p for p in read if p.suffix == ".py" and p.is_relative_to(home))]
    sources = {}
    for file in list(dict.fromkeys(code))[:_MAX_SOURCES]:
        with contextlib.suppress(OSError, ValueError):
            sources[str(file.relative_to(home))] = file.read_text("utf-8", "replace")
    name = os.path.basename(probe.target) if probe.kind == "script" else probe.target
    if notebook := probe.notebook:
        del sources[name]
        sources[name := f"{Path(name).stem}.py"] = notebook.source
    others = (p for p in read if p not in code and p.is_relative_to(probe.folder) and p.is_file())
    return ProbeRecord(
        name=name,
        kind=probe.kind,
        sources=sources,
        inputs=tuple(str(path.relative_to(probe.folder)) for path in others),
        variables=probe.variables,
        max_steps=probe.max_steps,
        project=tuple(folder.name for folder in probe.project),
    )
