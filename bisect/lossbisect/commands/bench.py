"""The workbench: everything that a command needs in order to run probes, set up from `Options`."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from lossbisect.cache import Cache, disk_errors
from lossbisect.candidates.index import Index
from lossbisect.candidates.sources import read_sources
from lossbisect.commands.options import Options, check_numbers
from lossbisect.commands.records import probe_record, run_records
from lossbisect.commands.requested import package_name, read_requested
from lossbisect.comparison.judge import Judge
from lossbisect.comparison.traces import CantRun, Traces
from lossbisect.comparison.verdict import Overrides
from lossbisect.environments import uv
from lossbisect.environments.build import Builder
from lossbisect.environments.resolve import Resolver
from lossbisect.environments.stack import StackChooser
from lossbisect.errors import Inconclusive, LossbisectError, SetupError, UsageError
from lossbisect.explanation.explain import Explainer
from lossbisect.progress import log
from lossbisect.report.folder import check_writable, write_outcome
from lossbisect.report.manifest import own_files
from lossbisect.result import GradientRow, Outcome, Result, Status, Table
from lossbisect.runs.local import LocalExecutor
from lossbisect.runs.machine import this_machine, usable_cores
from lossbisect.runs.model import Executor
from lossbisect.runs.probe import Probe
from lossbisect.runs.runner import Runner


class Bench:
    def __init__(self, command: str, options: Options, cache: Cache, default_probe: str) -> None:
        check_numbers(options)
        self.command = command
        self.options = options
        self.cache = cache
        self.package = package_name(options.package)
        self.notes: list[str] = []
        self.overrides = Overrides(
            tuple(options.metrics), options.rtol, options.atol, options.exact
        )
        self.probe = Probe.named(
            options.probe or (None if options.cmd is not None else default_probe),
            options.cmd,
            options.arguments,
            options.variables,
            options.max_steps,
            options.timeout,
            options.folder,
        )
        self.builder = Builder(cache, read_sources())
        self.index = Index(self.builder.sources, cache)
        requested = read_requested(options, self.probe, self.index, self.note)
        self.chooser = StackChooser(Resolver(self.builder), self.index, requested)
        self.runner = Runner(self.builder, self._executor(), self.probe, options.max_runs)
        self.explainer = Explainer(self.builder, self.runner.executor.slots)

    def note(self, text: str | None) -> None:
        """Tell the user now, and again in the result."""
        if text and text not in self.notes:
            log.info("%s", text)
            self.notes.append(text)

    def judge(self) -> Judge:
        return Judge(Traces(self.runner), self.overrides)

    def finish(
        self, result: Result, tables: Sequence[Table] = (), gradients: Sequence[GradientRow] = ()
    ) -> Outcome:
        """Add what the runs left behind, and write the output folder."""
        history = self.runner.history
        machine = self.runner.executor.machine
        notes = (*self.notes, *(note for run in history.values() for note in run.notes))
        shields = sorted({run.isolation for run in history.values()} - {""})
        result = replace(
            result,
            runs=self.runner.started,
            notes=tuple(dict.fromkeys((*notes, *result.notes))),
            invocation=tuple(self.options.invocation),
            system={
                "platform": platform.platform(),
                "processor": machine.processor,
                "device": machine.device,
                "threads": str(machine.threads),
                "lossbisect": version("lossbisect"),
                **({"isolation": ", ".join(shields)} if shields else {}),
            },
        )
        outcome = Outcome(
            result,
            tuple(tables),
            tuple(gradients),
            run_records(history, self.probe),
            probe_record(history, self.probe),
        )
        if self.options.out is not None and not self.options.dry_run:
            write_outcome(outcome, self.options.out)
        return outcome

    def _executor(self) -> Executor:
        options = self.options
        if options.executor == "ray":
            from lossbisect.runs.cluster import connect

            hardware = options.device, options.threads, options.gpus_per_run
            return connect(
                self.builder, options.address, *hardware, options.jobs, own_files(options.out)
            )
        if options.executor != "local":
            raise UsageError(f"--executor {options.executor} is not known.", "Give local or ray.")
        if options.address:
            raise UsageError("--address names a Ray cluster.", "Add --executor ray.")
        machine = this_machine(options.device, options.threads, options.gpus_per_run)
        # Starting up takes one core and much of a short run, so a second run fits beside it. A
        # command may hold a port, and a GPU may be someone else's, so those wait to be asked.
        paired = not machine.gpus and self.probe.kind != "command" and len(usable_cores()) > 1
        return LocalExecutor(self.builder, machine, options.jobs or (2 if paired else 1))


@contextlib.contextmanager
def open_bench(
    command: str, options: Options, default_probe: str = "reward-model"
) -> Iterator[Bench]:
    """On an error, the output folder gets an "error" result with the logs so far."""
    if options.out is not None and not options.dry_run:
        check_writable(options.out)
    cache = Cache()
    with _as_errors(cache.root), cache.in_use():
        bench = Bench(command, options, cache, default_probe)
        try:
            with contextlib.closing(bench.runner), _as_errors(cache.root):
                yield bench
        except LossbisectError as error:
            error.runs = bench.runner.started
            with contextlib.suppress(OSError, LossbisectError):
                status: Status = "inconclusive" if isinstance(error, Inconclusive) else "error"
                bench.finish(Result(command, status, str(error), error.exit_code))
            raise


@contextlib.contextmanager
def _as_errors(cache: Path) -> Iterator[None]:
    try:
        with disk_errors(cache):
            yield
    except CantRun as error:
        failure = error.failure
        verb = "install" if failure.kind == "install" else "run"
        kind = UsageError if failure.kind == "usage" else SetupError
        raise kind(
            f"{error.candidate.label} won't {verb}: {failure.cause}",
            failure.hint
            or "Other versions, held with --with or --python, may do better. "
            "Each run's log is under runs/ in the output folder.",
        ) from error
    except KeyboardInterrupt:
        uv.stop_all()
        raise
