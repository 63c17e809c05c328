"""A run as it is asked for, and as it is stored."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol

from lossbisect.environments.model import Environment
from lossbisect.runs.machine import Machine
from lossbisect.runs.probe import Probe
from lossbisect.runs.text import Text
from lossbisect.runs.tracebacks import Origin
from lossbisect.trace import Trace

RUN_FORMAT = 1
OUT_OF_MEMORY = "out of memory"


@dataclass(frozen=True)
class Mode:
    """The experiment that the recorder performs. The default is the probe as it is."""

    # Move each weight by one ulp, to see how far rounding alone carries. Each number is a sample.
    perturb: int = 0
    # Compute everything in this dtype: "float64" or "float32".
    precision: str = ""
    # With `precision`: leave the weights and the optimizer as they are, to need no more memory.
    passes_only: bool = False
    # Record the dtype of each operation.
    operations: bool = False
    # Line the random streams up.
    align: bool = False
    # Shift every seed by this much.
    seed: int = 0
    # Record fingerprints around this step, and the functions that run.
    inspect: int = 0
    # Write the probe's calls into libraries as a draft of the minimal script.
    calls: bool = False
    # Ask a built-in probe to keep its whole gradients.
    tensors: bool = False
    # Distinguishes otherwise equal runs.
    repeat: int = 0
    # Leave the recorder out, to see whether it is what makes a run fail.
    bare: bool = False
    # Ask torch and its libraries for repeatable kernels.
    deterministic: bool = False
    # Record no numbers, but the "failure", the "time" or the "memory".
    measure: str = ""
    # The candidate whose repeats this one takes turns with, so that no other pair's will do.
    beside: str = ""
    # Arguments to add to the user's calls, as the recorder's `arguments` takes them.
    setting: str = ""

    @property
    def is_costed(self) -> bool:
        return self.measure in ("time", "memory")

    def describe(self) -> str:
        words = {
            f"perturbed {self.perturb}": self.perturb,
            self.precision: self.precision,
            "passes only": self.passes_only,
            "operations": self.operations,
            "aligned": self.align,
            "with the setting": self.setting,
            "deterministic": self.deterministic,
            f"seed {self.seed}": self.seed,
            "inspected": self.inspect,
            "calls recorded": self.calls,
            f"repeat {self.repeat}": self.repeat,
        }
        return ", ".join(word for word, applies in words.items() if applies)


PLAIN = Mode()


@dataclass(frozen=True)
class Experiment:
    """How a candidate is run, and how far."""

    mode: Mode = PLAIN
    # Stop once the probe goes past this step. See the recorder's settings for `patience`.
    steps: int | None = None
    patience: float = 0.0

    def but(self, **mode: Any) -> Experiment:
        return replace(self, mode=replace(self.mode, **mode))

    def until(self, step: int | None) -> Experiment:
        return replace(self, steps=min(filter(None, (step, self.steps)), default=None))

    def trace_of(self, run: Run) -> Trace:
        assert run.trace is not None
        # A printed step number says nothing of how far the probe was let run.
        return run.trace.until(self.steps) if run.trace.source == "recorded" else run.trace


WHOLE = Experiment()


@dataclass(frozen=True)
class Task:
    environment: Environment
    probe: Probe
    # The packages whose imported files are checked, and whether one of them has to be imported.
    packages: tuple[str, ...]
    must_import: bool
    experiment: Experiment


@dataclass(frozen=True)
class Failure:
    # "lasting" is a fault in the code, which would happen again. No other kind is cached.
    # "spent" is a run that the budget didn't allow, and "ours" one that the recorder broke.
    kind: Literal[
        "install", "lasting", "crash", "skipped", "passing", "timeout", "usage", "spent", "ours"
    ]
    cause: str
    hint: str = ""
    # The distribution that it lacked, where there is no doubt which.
    missing: str | None = None
    # For a probe that failed by itself, and not through the network or a busy machine.
    origin: Origin | None = None

    @property
    def out_of_memory(self) -> bool:
        return self.origin is not None and self.origin.what == OUT_OF_MEMORY

    def is_like(self, other: Failure) -> bool:
        if self.out_of_memory and other.out_of_memory:  # It strikes wherever it strikes.
            return True
        return bool(self.origin and other.origin and self.origin.is_like(other.origin))


@dataclass(frozen=True)
class Draws:
    """The random numbers that a run asked for."""

    history: tuple[int, ...] = ()
    # How many each line of the probe led to, as in {"`head = Linear(8, 1)` (train.py:14)": 9}.
    by_line: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    trace: Trace | None = None
    failure: Failure | None = None
    # The step after which its experiment stopped it. None if it went as far as the probe may go.
    stopped_at: int | None = None
    seconds: float = 0.0
    # The part of that which went into compiling Python files, as only the first runs have to.
    seconds_compiling: float = 0.0
    # The average, from the end of the first step on.
    seconds_per_step: float = 0.0
    peak_memory: int = 0
    notes: tuple[str, ...] = ()
    # How the user's files were shielded from it.
    isolation: str = ""
    # The folders that it could really write to, although the user didn't share them.
    unprotected: tuple[str, ...] = ()
    # The uploads that it tried, which didn't happen.
    held_back: tuple[str, ...] = ()
    # The files that it read and an earlier run had made, in a folder that runs share.
    left_over: tuple[str, ...] = ()
    # The files and variables that it read, with their signatures. It is valid while they hold.
    inputs: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)
    # Of the packages under test: the files imported, and (file, line, name) of the code called.
    imported: tuple[str, ...] = ()
    executed: tuple[tuple[str, int, str], ...] = ()
    # In an inspected run, `executed` is in order, and these are most of the lines that ran.
    lines: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # There too: (file, line, name, result) of the functions that only returned True or False.
    answers: tuple[tuple[str, int, str, bool], ...] = ()
    # How many functions of each of those packages were called.
    calls: dict[str, int] = field(default_factory=dict)
    # Module class or function to operation to dtype to how often.
    operations: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    draws: Draws = Draws()
    text: Text = Text()  # noqa: RUF009
    # What tells whether it did any work: the programs that it didn't wait for, the project's
    # files that it read, and whether it got as far as an optimizer.
    left_running: tuple[str, ...] = ()
    read_state: tuple[str, ...] = ()
    made_an_optimizer: bool = False
    # (file, line, name) of the package's functions, and the time or memory that each took.
    profile: tuple[tuple[str, int, str, float], ...] = ()
    # Under pytest: whether each test "passed", "failed" or was "skipped".
    tests: dict[str, str] = field(default_factory=dict)
    # The lines of the user's files that it ran with a setting written in.
    edited: tuple[tuple[str, int], ...] = ()
    # Whether the recorder's hooks in torch were at work.
    used_torch: bool = False
    # The kinds of device that its tensors were on, such as "cuda".
    devices: tuple[str, ...] = ()
    # Holds log.txt, artifacts/ and fingerprints.jsonl. Set on loading.
    folder: Path | None = None

    @property
    def seconds_when_compiled(self) -> float:
        return self.seconds - self.seconds_compiling

    def seconds_between(self, step: int, last: int | None) -> float:
        steps = self.trace.training_steps if self.trace else 0
        return self.seconds_per_step * (min(steps, last or steps) - step)

    def skipping(self, sought: Failure | None) -> Failure | None:
        """Why its success says nothing of a failure: it didn't run a test that fails there."""
        tests = sought.origin.tests if sought and sought.origin and not self.failure else ()
        skipped = [name for name in tests if "::" in name and self.tests.get(name) != "passed"]
        return Failure("skipped", f"pytest skipped {skipped[0]}") if skipped else None

    @property
    def log(self) -> str:
        file = self.folder / "log.txt" if self.folder else None
        return file.read_text("utf-8", "replace") if file and file.exists() else ""


class Executor(Protocol):
    """Where runs happen."""

    @property
    def machine(self) -> Machine: ...

    @property
    def slots(self) -> int:
        """How many runs it takes at once."""

    def prepare(self, environment: Environment) -> None:
        """Get ready for a run that may be asked for."""

    def execute(self, task: Task, folder: Path, alone: bool = False) -> Run:
        """Build the environment, run the probe and leave its files in `folder`.

        Raises `Untestable` if the environment can't be built. `alone` asks for all the memory.
        """

    def close(self) -> None:
        """End whatever is still running."""
