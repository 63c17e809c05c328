"""One candidate under other arguments, on another device, or with other variables."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from lossbisect.commands.bench import Bench
from lossbisect.commands.compare.grid import Setting, named
from lossbisect.environments.model import Candidate
from lossbisect.environments.resolve import name_of
from lossbisect.errors import SetupError, Untestable
from lossbisect.runs.model import Failure, Run
from lossbisect.runs.runner import Job, Runner

# A device, and variables.
_Place = tuple[str, Setting]


def held_candidate(bench: Bench) -> Candidate:
    """The stack that --with and --with-file describe. Its label is empty."""
    named = [name_of(requirement) for requirement in bench.chooser.requested.requirements]
    asked = bench.package != "transformers" and bench.package not in named
    try:
        stack = bench.chooser.for_requirements([bench.package] * asked, None)
        environment = stack.environment()
    except Untestable as error:
        raise SetupError(
            f"The packages won't install: {error.message}",
            error.hint or "Hold other versions with --with or --python.",
        ) from error
    bench.note(f"Held for every run: {stack.describe()}.")
    names = dict.fromkeys((bench.package, *named))
    return Candidate("", lambda: environment, tuple(n for n in names if n in environment.versions))


class Variants:
    """Makes variants, and runs each in its place. The bench's runner keeps the books for all."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._home: _Place = (bench.options.device, ())
        self._runners: dict[_Place, Runner | Failure] = {self._home: bench.runner}
        self._made: dict[tuple[Candidate, frozenset[tuple[str, str]], Setting], Candidate] = {}
        self._origins: dict[Candidate, tuple[Candidate, Setting, _Place]] = {}

    def of(self, candidate: Candidate, setting: Setting, variables: Setting = ()) -> Candidate:
        """`candidate`, which may be a variant already, with these settings over its own."""
        base, earlier, _ = self._origins.get(candidate, (candidate, (), None))
        merged = dict((*earlier, *setting))
        key = base, frozenset(merged.items()), variables
        if key not in self._made:
            device, arguments = self._home[0], list(base.arguments)
            for name, value in merged.items():
                if name == "device" and re.fullmatch(r"cpu|cuda(:\d+)?", value):
                    device = value
                    if not self._probe_takes_device():
                        continue
                    value = value.partition(":")[0]  # A run sees only its own GPU.
                arguments += [f"--{name}={value}"] if value[0] == "-" else [f"--{name}", value]
            label = ", ".join(filter(None, [base.label, named((*merged.items(), *variables))]))
            variant = self._made[key] = replace(base, label=label, arguments=tuple(arguments))
            self._origins[variant] = base, tuple(merged.items()), (device, variables)
        return self._made[key]

    def start(self, jobs: Iterable[Job]) -> None:
        # Runs elsewhere wait to be asked for: another executor would double the load.
        self.bench.runner.start([job for job in jobs if self._place(job) == self._home])

    def run(self, job: Job) -> Run:
        runner, books = self._runner(self._place(job)), self.bench.runner
        if runner is books:
            return books.run(job)
        if isinstance(runner, Failure):
            run = Run(failure=runner)
        else:
            runner.started = before = books.started
            try:
                run = runner.run(job)
            finally:
                books.started += runner.started - before
        books.history[job.candidate, job.mode] = run
        return run

    def close(self) -> None:
        for runner in self._runners.values():
            if isinstance(runner, Runner) and runner is not self.bench.runner:
                runner.close()

    def _place(self, job: Job) -> _Place:
        # The explainer derives candidates of its own, which keep the label as their start.
        known = (v for v in self._origins if v.label == job.candidate.label.partition(" mix ")[0])
        variant = job.candidate if job.candidate in self._origins else next(known, None)
        return self._origins[variant][2] if variant else self._home

    def _runner(self, place: _Place) -> Runner | Failure:
        if place not in self._runners:
            bench, (device, variables) = self.bench, place
            merged: Mapping[str, str] = {**bench.options.variables, **dict(variables)}
            options = replace(bench.options, device=device, variables=merged)
            try:
                other = Bench(bench.command, options, bench.cache, bench.probe.target)
                self._runners[place] = other.runner
            except SetupError as error:
                self._runners[place] = Failure("skipped", error.message, error.hint)
        return self._runners[place]

    def _probe_takes_device(self) -> bool:
        return any(b"--device" in script.read_bytes() for script in self.bench.probe.scripts)


@contextlib.contextmanager
def open_variants(bench: Bench) -> Iterator[Variants]:
    with contextlib.closing(Variants(bench)) as variants:
        yield variants
