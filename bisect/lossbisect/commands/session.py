"""From `Options` to the parts that the stages take, and from their result to the output folder."""

from __future__ import annotations

import contextlib
import functools
import platform
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version

from lossbisect import progress
from lossbisect.cache import Cache, disk_errors
from lossbisect.candidates.repository.source import repository_of
from lossbisect.candidates.sources import read_sources
from lossbisect.commands.options import Options, check_numbers
from lossbisect.commands.requested import package_name, read_requested, with_project
from lossbisect.comparison.symptoms import criterion_for
from lossbisect.comparison.verdict import Overrides
from lossbisect.environments import uv
from lossbisect.environments.build import Builder
from lossbisect.environments.installed import find_installed
from lossbisect.environments.model import Candidate
from lossbisect.environments.resolve import Resolver, name_of
from lossbisect.environments.stack import StackChooser
from lossbisect.errors import (
    INTERRUPTED,
    Inconclusive,
    Lacking,
    LossbisectError,
    NoShield,
    UsageError,
)
from lossbisect.investigation.advise import advised
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.check_ends import first_look
from lossbisect.investigation.conclude import main_of
from lossbisect.investigation.ends import End, Ends
from lossbisect.investigation.explain import Explainer
from lossbisect.investigation.finding import Finding, choose_answer
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.likeness import Likeness
from lossbisect.investigation.oracle import Blocked, Oracle
from lossbisect.investigation.records import probe_record, run_records
from lossbisect.investigation.resolve import space_between
from lossbisect.investigation.spaces import Line, Space
from lossbisect.progress import log
from lossbisect.quoting import quoted
from lossbisect.report import headlines
from lossbisect.report.folder import check_writable, write_outcome
from lossbisect.report.manifest import own_files
from lossbisect.result import GradientRow, Outcome, Result, Status, Table, TimelineEntry
from lossbisect.runs.local import LocalExecutor
from lossbisect.runs.machine import this_machine, usable_cores
from lossbisect.runs.model import Executor
from lossbisect.runs.probe import Probe
from lossbisect.runs.runner import Runner
from lossbisect.runs.safety import with_safety


class Session:
    """One command's set-up. A stage is given only the part of it that the stage needs."""

    def __init__(self, command: str, options: Options, cache: Cache, default_probe: str) -> None:
        check_numbers(options)
        self.command, self.options = command, options
        self._notes: list[str] = []
        self._interrupted = False
        self.overrides = Overrides(
            tuple(options.metrics), options.rtol, options.atol, options.exact
        )
        self._criterion, self.experiment = criterion_for(options.symptom, self.overrides)
        if options.seeds and options.symptom != "numbers":
            raise UsageError(f"--seeds has no meaning with --symptom {options.symptom}.")
        package, builder = package_name(options.package), Builder(cache, read_sources())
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
        requested = read_requested(options, self.probe, builder, self.note)
        chooser = StackChooser(Resolver(builder), builder.index, requested)
        self.catalog = Catalog(package, chooser, builder, self.note)
        self.ends = Ends(self.catalog, options.repo, self.probe.folder)
        executor_on = functools.partial(_executor, options, builder, self.probe)
        self.runner = Runner(builder, executor_on, self.probe, options.max_runs)
        if self.experiment.mode.is_costed:  # They depend on the state of the machine.
            self.runner.store.ignore_earlier()
        chooser.requested = replace(
            requested, gpu=next(iter(self.runner.executor.machine.gpus), None)
        )
        spare = options.jobs is not None or options.executor != "local"
        self.oracle = Oracle(self.runner, self.overrides, self.note, guessing=spare)
        self._likeness = Likeness(builder, self.oracle)
        self.explain = Explainer(builder, self.overrides.metrics, options.explain, options.seeds)

    def note(self, text: str | None) -> None:
        """Tell the user now, and again in the result."""
        if text and text not in self._notes:
            log.info("%s", text)
            self._notes.append(text)

    def search(
        self, ends: tuple[End, End], command: Callable[[Session, Space], Outcome]
    ) -> Outcome:
        """The space is made anew only when a package has been added to what is requested."""
        between = functools.cache(lambda requested: space_between(self.ends, *ends))
        return self.carry_out(lambda: command(self, between(self.catalog.chooser.requested)))

    def carry_out(self, investigate: Callable[[], Outcome]) -> Outcome:
        """Start over for a stale run or a lacking package. After Ctrl-C, write what is known."""
        chooser = self.catalog.chooser
        while True:
            noted = len(self._notes)
            try:
                return self.oracle.until_sound(investigate)
            except Lacking as error:
                requested = chooser.requested
                if (
                    error.package in map(name_of, requested.beside([self.catalog.package]))
                    or error.package == self.catalog.package
                ):
                    raise
                del self._notes[noted:]  # They describe environments that are now given up.
                self.note(f"Added {error.package}, which the probe needs.")
                chooser.requested = replace(
                    requested, declared=(*requested.declared, error.package)
                )
                self.oracle.history.clear()
            except KeyboardInterrupt:
                uv.stop_all()
                if not self.oracle.history:
                    raise
                self.runner.halt()
                self._interrupted = True
                # With no more runs to be had, the search goes over the finished ones and ends.
                with contextlib.suppress(LossbisectError):
                    with progress.silenced():
                        known = investigate().result
                    log.info("%s", known.message)
                raise

    def judge(self, ends: Sequence[Candidate]) -> Judge:
        """One whose runs go as far as a first look at these ends suggests."""
        judge = Judge(self.oracle, self._criterion, self.experiment)
        if self.options.executor == "local":  # A hint isn't worth installing torch on this machine.
            judge = replace(judge, alike=self._likeness)
        if self.options.full or not judge.on_numbers:
            return judge
        return replace(judge, experiment=first_look(self.oracle, ends, self.options.timeout))

    def look_at(self, space: Space) -> tuple[Judge, Line]:
        """Run the space's ends, and settle the line of candidates between them."""
        log.info("Starting on %s, holding %s", self.runner.executor.machine.device, space.held())
        judge = self.judge(space.planned().ends)
        line = space.tried(self.oracle, judge.experiment)
        if len(set(line.stacks.values())) == 1:
            self.note(f"Held for every candidate: {space.held()}.")
        return judge, line

    def give_up(self, blocked: Blocked, message: str = headlines.SPENT) -> Outcome:
        """For an end that gave no numbers: an error, unless --max-runs is why."""
        if not blocked.spent:
            raise blocked.error()
        return self.finish(Result(self.command, "inconclusive", message, 4))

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
        return self.finish(replace(result, timeline=entries, notes=notes))

    def advise(
        self, judge: Judge, by_release: Sequence[Finding], findings: Sequence[Finding]
    ) -> list[Finding]:
        """The findings, with advice on the releases of the answer and of the main change."""
        results = list(findings)
        if not (self.options.explain and self.options.advice) or self.oracle.halted:
            return results
        sources = probe_record(self.oracle.history, self.probe).sources
        sources = {} if self.probe.kind == "built-in" else sources
        leading = [choose_answer(findings, judge.sought), main_of(findings)]
        releases = {(one.change.packages, one.change.first_bad): one for one in by_release}
        for position in (n for n in leading if n is not None):
            own = results[position]
            if found := releases.pop((own.change.packages, own.change.first_bad), None):
                release, runs = own.change.first_bad, self.runner.started
                log.info("Looking for what to do about %s, after %d runs", release, runs)
                results[position] = own.advised_as(advised(self.catalog, judge, found, sources))
        return results

    def suggest_repo(self, found: Finding) -> None:
        # Its metadata isn't worth installing torch on this machine.
        wanted = not self.ends.source and self.options.executor == "local"
        if not (wanted and found.status == "found" and found.blames_its_package):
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

    def finish(
        self, result: Result, tables: Sequence[Table] = (), gradients: Sequence[GradientRow] = ()
    ) -> Outcome:
        """Add what the runs left behind, and write the output folder."""
        history, machine = self.oracle.history, self.runner.executor.machine
        notes = [*self._notes, *(note for run in history.values() for note in run.notes)]
        if self._interrupted:
            known = result.message if result.changes else "No change had been found yet."
            result = replace(
                result, message=f"Interrupted. {known}", exit_code=INTERRUPTED, notes=()
            )
            notes.append(headlines.CARRIES_ON)
        elif self.oracle.spent and result.message != headlines.SPENT:
            notes.append(headlines.SPENT)
        if self.experiment.mode.is_costed:
            afresh = headlines.CARRIES_ON, headlines.STARTS_AFRESH
            notes = [note.replace(*afresh) for note in (*notes, *result.notes)]
            result = replace(result, message=result.message.replace(*afresh), notes=())
        device = machine.device
        if {kind for run in history.values() for kind in run.devices} == {"cpu"} and machine.gpus:
            notes.append(f"The probe computed on the CPU, although it was given {device}.")
            device = "cpu"
        result = replace(
            result,
            runs=self.runner.started,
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
        result = with_safety(result, history.values())
        records = run_records(history, self.probe), probe_record(history, self.probe)
        outcome = Outcome(result, tuple(tables), tuple(gradients), *records)
        if self.options.out is not None and not self.options.dry_run:
            write_outcome(outcome, self.options.out)
        return outcome


def _executor(options: Options, builder: Builder, probe: Probe, device: str | None) -> Executor:
    jobs = 1 if options.symptom == "time" else options.jobs
    hardware = device or options.device, options.threads, options.gpus_per_run
    if options.executor == "ray":
        from lossbisect.runs.cluster import connect

        return connect(builder, options.address, *hardware, jobs, own_files(options.out))
    if options.executor != "local":
        raise UsageError(f"--executor {options.executor} is not known.", "Give local or ray.")
    if options.address:
        raise UsageError("--address names a Ray cluster.", "Add --executor ray.")
    machine = this_machine(*hardware)
    # Starting up takes one core and much of a short run, so a second run fits beside it. A
    # command may hold a port, and a GPU may be someone else's, so those wait to be asked.
    paired = not machine.gpus and probe.kind != "command" and len(usable_cores()) > 1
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
            with contextlib.closing(session.runner), disk_errors(cache.root):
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
            error.runs = session.runner.started
            status: Status = "inconclusive" if isinstance(error, Inconclusive) else "error"
            with contextlib.suppress(OSError, LossbisectError):  # The first error matters more.
                session.finish(Result(command, status, str(error), error.exit_code))
            raise
