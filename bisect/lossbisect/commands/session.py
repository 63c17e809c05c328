"""From `Options` to the parts that the stages take, and from their result to the output folder."""

from __future__ import annotations

import contextlib
import functools
import platform
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from lossbisect.cache import Cache, disk_errors
from lossbisect.candidates.repository.source import repository_of
from lossbisect.candidates.sources import read_sources
from lossbisect.commands.minimal import open_scripts, wants_a_script
from lossbisect.commands.nearby import nearby_settings
from lossbisect.commands.options import Options, check_numbers, time_limit
from lossbisect.commands.requested import package_name, read_requested, with_project
from lossbisect.comparison.verdict import Overrides
from lossbisect.environments import uv
from lossbisect.environments.build import Builder
from lossbisect.environments.installed import find_installed
from lossbisect.environments.model import Candidate
from lossbisect.environments.resolve import Resolver, name_of
from lossbisect.environments.stack import Requested, StackChooser
from lossbisect.errors import (
    INTERRUPTED,
    Inconclusive,
    LossbisectError,
    NoShield,
    UsageError,
)
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.end_reader import EndReader
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Oracle, Prefetch
from lossbisect.investigation.pipeline import Stages
from lossbisect.investigation.records import probe_record, run_records
from lossbisect.investigation.spaces import Space
from lossbisect.investigation.stages.advise import Adviser
from lossbisect.investigation.stages.conclude import Conclusion
from lossbisect.investigation.stages.ends import patience_for
from lossbisect.investigation.stages.explain import Explainer
from lossbisect.investigation.stages.mend import Editor
from lossbisect.investigation.stages.reduce import Reducer
from lossbisect.investigation.stages.resolve import resolve
from lossbisect.progress import log
from lossbisect.quoting import quoted
from lossbisect.report import headlines
from lossbisect.report.conclusions import outcome_of
from lossbisect.report.edits import with_edits
from lossbisect.report.folder import check_writable, write_outcome
from lossbisect.report.manifest import own_files
from lossbisect.report.run_lines import RunLines
from lossbisect.report.scrub import scrub_result
from lossbisect.result import Change, Outcome, Result, Status, TimelineEntry
from lossbisect.runs.local import LocalExecutor
from lossbisect.runs.machine import this_machine, usable_cores
from lossbisect.runs.model import Executor
from lossbisect.runs.probe import Probe
from lossbisect.runs.runner import Runner
from lossbisect.runs.safety import with_safety
from lossbisect.symptoms import symptom_named
from lossbisect.symptoms.base import Symptom

_SKIPPING_ADVICE = ("--no-explain", "--no-advice")


class Session:
    """One command's set-up. A stage is given only the part of it that the stage needs."""

    def __init__(self, command: str, options: Options, cache: Cache, default_probe: str) -> None:
        check_numbers(options)
        limits = options.max_runs, time_limit(options)
        self.command, self.options = command, options
        self._notes: list[str] = []
        self.symptom = _symptom(options)
        package = package_name(options.package)
        probe = Probe.named(
            options.probe or (None if options.cmd is not None else default_probe),
            options.cmd,
            options.arguments,
            options.variables,
            options.max_steps,
            options.timeout,
            options.folder,
        )
        probe = replace(
            probe, deterministic=options.deterministic, allow_uploads=options.allow_uploads
        )
        self.probe = with_project(probe, package)
        nearby = (table.get("tool", {}).get("uv", {}) for table, _ in nearby_settings(probe))
        builder = Builder(cache, read_sources(nearby))
        requested = read_requested(options, self.probe, builder, self.note)
        chooser = StackChooser(Resolver(builder), builder.index, requested)
        self.catalog = Catalog(package, chooser, builder, self.note)
        self.reader = EndReader(self.catalog, options.repo, self.probe.folder)
        jobs = 1 if self.symptom.runs_alone else options.jobs
        executor_on = functools.partial(_executor, options, builder, self.probe, jobs)
        self.runner = Runner(builder, executor_on, self.probe, RunLines(self.symptom), *limits)
        if not self.symptom.reuses_stored_runs:
            self.runner.store.ignore_earlier()
        chooser.requested = replace(
            requested, gpu=next(iter(self.runner.executor.machine.gpus), None)
        )
        self.oracle = Oracle(self.runner, self.symptom.overrides, self.note, self._prefetch())
        self.explain = Explainer(builder, options.explain, options.seeds)
        advise = Adviser(self.catalog, _scrubbed, options.explain and options.advice)
        editor = Editor(builder, self.probe)
        self.scripts = open_scripts(options, builder, self.runner)
        # Of a few allowed runs, the job needs every one.
        reduce = Reducer(self.scripts, wants_a_script(options), options.max_runs is None)
        self.stages = Stages(self.reader, reduce, self.explain, advise, editor, self._announce)
        self._spaces: dict[tuple[str, str, Requested], Space] = {}

    def close(self) -> None:
        self.scripts.close()
        self.runner.close()

    def judge(self) -> Judge:
        """A new one, since a judge remembers its verdicts and a restart makes those void."""
        may_stop = self.symptom.stops_early and not self.options.full
        patience = patience_for(self.options.timeout) if may_stop else None
        return Judge(self.oracle, self.symptom, self.symptom.experiment, patience)

    def note(self, text: str | None) -> None:
        """Tell the user now, and again in the result."""
        if text and text not in self._notes:
            log.info("%s", text)
            self._notes.append(text)

    def space(self, good: str, bad: str) -> Space:
        """It is made anew only when a package has been added to what is requested."""
        key = good, bad, self.catalog.chooser.requested
        if key not in self._spaces:
            self._spaces[key] = resolve(self.reader, good, bad)
        return self._spaces[key]

    def carry_out(self, command: Callable[[], Outcome]) -> Outcome:
        """After Ctrl-C, what is known is written before the interrupt is passed on."""
        chooser, package, lasting_notes = self.catalog.chooser, self.catalog.package, [*self._notes]

        def install(lacking: str) -> bool:
            requested = chooser.requested
            if lacking in (package, *map(name_of, requested.beside([package]))):
                return False
            chooser.requested = replace(requested, declared=(*requested.declared, lacking))
            self._notes = [*lasting_notes]  # The rest describe environments that are given up.
            self.note(f"Added {lacking}, which the probe needs.")
            lasting_notes.append(self._notes[-1])
            return True

        outcome = self.oracle.replaying(command, install)
        if self.oracle.halted:
            log.info("%s", outcome.result.message)
            raise KeyboardInterrupt
        return outcome

    def plan(self, candidates: Sequence[Candidate], held: str, runs: int) -> Outcome:
        """The outcome of --dry-run."""
        labels = [candidate.label + " (yanked)" * candidate.yanked for candidate in candidates]
        shown = labels if len(labels) <= 300 else [*labels[:150], "...", *labels[-150:]]
        explaining = ", and some 10 to 60 more to explain each change" * self.options.explain
        message = f"Nothing was run. {len(labels)} candidates would take about {runs} runs"
        device = self.runner.executor.machine.device
        notes = (f"Candidates: {', '.join(shown)}", f"Held: {held}", f"Device: {device}")
        entries = tuple(TimelineEntry(c.label, "not run", None, c.yanked) for c in candidates)
        result = Result(self.command, "dry-run", f"{message}{explaining}.")
        return self.finish(Outcome(replace(result, timeline=entries, notes=notes)))

    def suggest_repo(self, conclusion: Conclusion) -> None:
        # Its metadata isn't worth installing torch on this machine.
        wanted = not self.reader.source and self.options.executor == "local"
        found = None if conclusion.answer is None else conclusion.changes[conclusion.answer]
        if not (wanted and found and found.names_a_release):
            return
        sites = self.catalog.builder.build(found.bad.environment()).sites
        installed = find_installed(sites, found.change.packages[0])
        if installed and repository_of(installed.metadata.read_text("utf-8", "replace")):
            self.note(f"To go on to the commit{self.again_with('repo', 'auto')}")

    def again_with(self, option: str, value: str) -> str:
        """The end of a sentence that gives this command with one more option."""
        words = list(self.options.invocation)
        if words[:1] != [self.command]:
            return f', set `{option}` to "{value}".'
        cut = words.index("--") if "--" in words else len(words)
        command = ["lossbisect", *words[:cut], f"--{option}", value, *words[cut:]]
        return f": {quoted(shlex.join(command))}"

    def report(self, conclusion: Conclusion, words: headlines.Words) -> Outcome:
        outcome = outcome_of(conclusion, self.command, self.symptom, *words)
        skipped = [word for word in self.options.invocation if word in _SKIPPING_ADVICE]
        if skipped and (self.command, conclusion.status) == ("run", "found"):
            step = f"To look for a fix, run the same command without {' and '.join(skipped)}."
            notes = (*outcome.result.notes, step)
            outcome = replace(outcome, result=replace(outcome.result, notes=notes, next_step=step))
        return self.finish(outcome)

    def finish(self, outcome: Outcome) -> Outcome:
        """Add what the runs left behind, and write the output folder."""
        history, machine = self.oracle.history(), self.runner.executor.machine
        notes = [*self._notes, *(note for run in history.values() for note in run.notes)]
        result = outcome.result
        if self.oracle.halted:
            known = result.message if result.changes else "No change had been found yet."
            result = replace(
                result, message=f"Interrupted. {known}", exit_code=INTERRUPTED, notes=()
            )
            notes.append(headlines.how_to_go_on(self.symptom))
            result = replace(result, next_step=notes[-1])
        elif self.oracle.out_of_runs:
            notes.append(f"{self.oracle.stopped_by}. {headlines.how_to_get_further(self.symptom)}")
            if result.status == "inconclusive":
                result = replace(result, next_step=notes[-1])
        device = machine.device
        if {kind for run in history.values() for kind in run.devices} == {
            "cpu"
        } and device != "cpu":
            notes.append(f"The probe computed on the CPU, although it was given {device}.")
            device = "cpu"
        elif self.probe.kind != "built-in" and 0 < (machine.gpus_per_run or 0) < len(machine.gpus):
            notes.append(
                f"Each run saw {machine.gpus_per_run} of the {len(machine.gpus)} GPUs, so a change "
                "that takes more of them can't show."
            )
        if device != "cpu" and history:
            notes.append(f"The runs were made on {device}.")
        result = replace(
            result,
            runs=self.runner.started + self.scripts.runs_started,
            reduced_runs=self.scripts.runs_started,
            notes=tuple(dict.fromkeys((*notes, *result.notes))),
            symptom=self.options.symptom,
            invocation=tuple(self.options.invocation),
            system={
                "platform": platform.platform(),
                "processor": machine.processor,
                "device": device,
                "threads": str(machine.threads),
                "lossbisect": version("lossbisect"),
            },
        )
        result = with_safety(result, [*history.values(), *self.runner.made])
        script = self.oracle.script
        runs, probe = run_records(history, self.probe, script), probe_record(history, self.probe)
        outcome = replace(outcome, result=result, runs=runs, probe=probe)
        outcome = with_edits(outcome, script, self.options.folder or Path.cwd(), self.options.out)
        if self.options.out is not None and not self.options.dry_run:
            write_outcome(outcome, self.options.out)
        return outcome

    def _announce(self, found: Finding) -> None:
        if found.verdict.is_open:
            log.info("%s", headlines.of_guess(found))
        elif self.options.explain and found.settled and not self.oracle.out_of_runs:
            log.info("%s", headlines.of_change(found, self.symptom) + " Finding out why.")

    def _prefetch(self) -> Prefetch:
        if self.symptom.runs_alone:
            return "nothing"
        has_spare_slots = self.options.jobs is not None or self.options.executor != "local"
        return "runs" if has_spare_slots else "environments"


def _symptom(options: Options) -> Symptom:
    overrides = Overrides(tuple(options.metrics), options.rtol, options.atol, options.exact)
    symptom = symptom_named(options.symptom)(overrides)
    given = {
        "--metric": options.metrics,
        "--exact": options.exact,
        "--atol": options.atol is not None,
        "--rtol": options.rtol is not None,
        "--seeds": options.seeds,
    }
    for flag in given:
        if given[flag] and flag not in symptom.options:
            raise UsageError(
                f"{flag} has no meaning with --symptom {symptom.name}.", "Leave it out."
            )
    return symptom


def _scrubbed(patch: str) -> str:
    result = Result("", "found", changes=(Change((), "", "", patch=patch),))
    return scrub_result(result).changes[0].patch


def _executor(
    options: Options, builder: Builder, probe: Probe, jobs: int | None, device: str | None
) -> Executor:
    hardware = device or options.device, options.threads
    if options.executor == "ray":
        from lossbisect.runs.cluster import connect

        gpus = options.gpus_per_run or 1
        return connect(builder, options.address, *hardware, gpus, jobs, own_files(options.out))
    if options.executor != "local":
        raise UsageError(f"--executor {options.executor} is not known.", "Give local or ray.")
    if options.address:
        raise UsageError("--address names a Ray cluster.", "Add --executor ray.")
    each = options.gpus_per_run or (1 if probe.kind == "built-in" else None)  # It uses only one.
    machine = this_machine(*hardware, each, jobs or 1)
    # Starting up takes one core and much of a short run, so a second run fits beside it. A
    # command may hold a port, and a GPU may be someone else's, so those wait to be asked.
    paired = machine.device == "cpu" and probe.kind != "command" and len(usable_cores()) > 1
    return LocalExecutor(builder, machine, jobs or (2 if paired else 1), options.prepare)


@contextlib.contextmanager
def open_session(
    command: str, options: Options, default_probe: str = "reward-model"
) -> Iterator[Session]:
    """On an error, the output folder gets an "error" result with the logs so far."""
    if options.out is not None and not options.dry_run:
        check_writable(options.out)
    cache = Cache()
    with disk_errors(cache.root), cache.in_use():
        session = Session(command, options, cache, default_probe)
        if options.out is not None and not options.dry_run:
            # Made later, it would alter a listing of the project, and so outdate these very runs.
            options.out.mkdir(parents=True, exist_ok=True)
        try:
            with contextlib.closing(session), disk_errors(cache.root):
                try:
                    yield session
                except KeyboardInterrupt:
                    uv.stop_all()
                    raise
                except NoShield as error:
                    typed = shlex.join(["lossbisect", *(options.invocation or ["..."])])
                    hint = f"{error.hint}\n    LOSSBISECT_ISOLATION=links {typed}"
                    raise NoShield(error.message, hint) from None
        except LossbisectError as error:
            error.runs = session.runner.started + session.scripts.runs_started
            status: Status = "inconclusive" if isinstance(error, Inconclusive) else "error"
            with contextlib.suppress(OSError, LossbisectError):  # The first error matters more.
                session.finish(Outcome(Result(command, status, str(error), error.exit_code)))
            raise
