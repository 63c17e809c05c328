"""From what a finished probe left in its scratch folder to a `Run`."""

from __future__ import annotations

import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect import storage
from lossbisect.environments.build import Virtualenv
from lossbisect.environments.installed import Installed
from lossbisect.readers.names import is_measure, words_of
from lossbisect.runs import inputs
from lossbisect.runs.costs import measured
from lossbisect.runs.failures import diagnose
from lossbisect.runs.isolation.held_back import with_held_back
from lossbisect.runs.journal import Journal
from lossbisect.runs.model import Draws, Failure, Run, Task
from lossbisect.runs.process import MAX_KEPT, Exit
from lossbisect.runs.proof import check_imports, relative_to
from lossbisect.runs.text import STDERR, STDOUT, Text, section_of
from lossbisect.runs.tracebacks import Origin, frames_in
from lossbisect.runs.written import Written, find_written, read_written, written_trace
from lossbisect.trace import Series, Trace
from lossbisect_probes.shield.ways import Shield

SILENT = Failure(
    "usage",
    "the probe gave no number and no steady text to compare",
    'Have it call backward(), print its output or lines such as "step 1 loss: 0.693", or call '
    'lossbisect_probes.log("name", value). For a crash, time or memory, give --symptom.',
)


@dataclass(frozen=True)
class Setting:
    """One run's folders, and the code under test in them."""

    scratch: Path
    virtualenv: Virtualenv
    probes: Path
    # Where installed code lies, in the order of sys.path.
    roots: tuple[Path, ...]
    packages: dict[str, Installed]
    patched: Path | None
    shield: Shield

    @property
    def mirror(self) -> str:
        return self.shield.mirror


def collect(
    task: Task, setting: Setting, ending: Exit, journal: Journal, folder: Path, started: float
) -> Run:
    text = ending.log.replace(setting.mirror, "")
    storage.write_atomically(folder / "log.txt", text)
    originals = {
        top: {path.removeprefix(setting.mirror) for path in paths}
        for top, paths in journal.imported.items()
    }
    imported = check_imports(setting.packages, originals, setting.patched)
    stopped = journal.stopped or ending.ended_by == "enough"
    trace, words = _results(task, setting, ending, journal, started, complete=not stopped)
    failure = None
    if ending.ended_by == "timeout":
        cause = f"it timed out after {task.probe.timeout:g} s"
        failure = Failure("timeout", cause, origin=Origin("timeout", frames=frames_in(text)))
    elif ending.code and not stopped:
        failure = diagnose(ending.code, text, task.probe.kind == "built-in")
        if failure.origin and journal.tests:  # pytest's own summary cuts long names short.
            failed = sorted(name for name, how in journal.tests.items() if how == "failed")
            failure = replace(failure, origin=replace(failure.origin, tests=tuple(failed)))
    elif journal.tests and not stopped and "passed" not in journal.tests.values():
        failure = Failure("skipped", "pytest skipped every test")
    elif trace is None:
        failure = SILENT
    elif task.must_import and not imported:
        failure = Failure(
            "usage",
            f"the probe never imported {' or '.join(task.packages)} from its environment",
            "Name the package that varies with --package. In --cmd, start Python as `python`.",
        )
    steps = trace.training_steps if trace else 0
    early = journal.stopped and task.experiment.steps is not None and steps != task.probe.max_steps
    draws = sorted(journal.draws.items())
    executed = [(relative_to(setting.roots, f), line, name) for f, line, name in journal.executed]
    tops = Counter(file.partition("/")[0].removesuffix(".py") for file, _, _ in executed)
    run = Run(
        trace=None if failure or not trace else trace.until(task.probe.max_steps),
        failure=failure,
        stopped_at=steps if early and steps else None,
        seconds_compiling=journal.seconds_compiling,
        seconds_per_step=journal.seconds_per_step,
        notes=tuple(journal.notes),
        isolation=setting.shield.kind,
        unprotected=tuple(map(str, setting.shield.unprotected)),
        inputs=_sign_inputs(task, setting, journal, started),
        variables=inputs.sign_variables(journal.variables, os.environ),
        models=inputs.hub_models(journal.files),
        imported=imported,
        executed=tuple(executed),
        lines={relative_to(setting.roots, f): tuple(sorted(n)) for f, n in journal.lines.items()},
        answers=tuple(
            (relative_to(setting.roots, file), line, name, answer)
            for file, line, name, answer in sorted(journal.answers)
        ),
        calls={name: sum(tops[m] for m in one.modules) for name, one in setting.packages.items()},
        operations=journal.operations,
        text=words,
        left_running=ending.left_running,
        read_state=_state_read(task, setting, journal),
        made_an_optimizer=journal.training,
        profile=tuple(
            (relative_to(setting.roots, file), line, name, rise)
            for (file, line, name), rise in journal.profile.items()
        ),
        tests=journal.tests,
        edited=tuple(sorted(journal.edited)),
        used_torch=journal.used_torch,
        devices=tuple(sorted(journal.devices)),
        draws=Draws(
            tuple(history for _, (history, _) in draws),
            {line: count for _, (_, drawn) in draws for line, count in drawn.items()},
        ),
    )
    under_test = [module for package in setting.packages.values() for module in package.modules]
    return with_held_back(run, setting.scratch, text, under_test)


def _results(
    task: Task, setting: Setting, ending: Exit, journal: Journal, started: float, complete: bool
) -> tuple[Trace | None, Text]:
    if measure := task.experiment.mode.measure:
        return measured(measure, ending, journal), Text()
    # A run that was stopped leaves its files half written.
    finished = complete and not ending.code
    files = find_written(setting.shield, started, journal, task.probe) if finished else []
    trace = journal.trace(ending.printed, complete) or written_trace(files)
    if trace:
        trace = replace(trace, series=tuple(s for s in trace.series if not _is_a_version(s, task)))
    words = _text(task, setting, ending, journal, files)
    if trace is None and (words.lines or words.unread):
        trace = Trace((), "printed", journal.dtypes, complete)
    return trace and replace(trace, dtypes=journal.dtypes), words


def _is_a_version(series: Series, task: Task) -> bool:
    """As in `print("toy:", toy.__version__)`. The text still has it."""
    versions = {task.environment.versions.get(name, "") for name in task.packages}
    numbers = {float(version) for version in versions if re.fullmatch(r"\d+\.\d+", version)}
    printed = series.resolution and not is_measure(words_of(series.metric))
    return bool(printed) and set(series.values) <= numbers


def _text(
    task: Task, setting: Setting, ending: Exit, journal: Journal, files: list[Written]
) -> Text:
    streams = dict(zip((STDOUT, STDERR), ending.streams, strict=True))
    texts, unread = read_written(files)
    texts = {name: data.decode("utf-8", "replace") for name, data in streams.items()} | texts
    places = {setting.mirror: ""} if setting.mirror else {}
    places |= {str(root): "SITE-PACKAGES" for root in setting.roots}
    places |= {str(setting.virtualenv.folder): "VIRTUAL_ENV", str(setting.scratch): "SCRATCH"}
    places[setting.virtualenv.folder.name] = "VIRTUAL_ENV"
    return Text(
        tuple(section_of(name, text, journal.authors, places) for name, text in texts.items()),
        tuple(unread),
        versions=tuple(task.environment.versions.items()),
        cut=tuple(name for name, data in streams.items() if len(data) >= MAX_KEPT),
        mingled=len(journal.authors.processes) > 1,
    )


def _state_read(task: Task, setting: Setting, journal: Journal) -> tuple[str, ...]:
    """The project's files that it read, but for code. One of them may be a checkpoint."""
    read = (Path(path.removeprefix(setting.mirror)) for path in sorted(journal.held))
    own = (path for path in read if path.is_relative_to(task.probe.folder))
    data = (path for path in own if path.suffix not in (".py", ".pyc", ".ipynb"))
    return tuple(str(path.relative_to(task.probe.folder)) for path in data)[:20]


def _sign_inputs(task: Task, setting: Setting, journal: Journal, started: float) -> dict[str, str]:
    first_use = {path.removeprefix(setting.mirror): how for path, how in journal.files.items()}
    first_use = {str(path): "read" for path in task.probe.named_paths()} | first_use
    outside = {
        path
        for path, how in first_use.items()
        if how in ("read", "listed") and not path.startswith(str(setting.scratch))
    }
    own = f"{task.probe.folder}{os.sep}"
    signatures = inputs.sign_files(outside, own)
    for path in signatures:
        if path.startswith(own) and os.path.isfile(path) and started < os.path.getctime(path):
            signatures[path] = "changed while the probe ran"
    return signatures
