"""A run as it is asked for, and as it is stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from lossbisect.environments.model import Environment
from lossbisect.runs.machine import Machine
from lossbisect.runs.probe import Probe
from lossbisect.trace import Trace

RUN_FORMAT = 1


@dataclass(frozen=True)
class Mode:
    """The experiment that the recorder performs. The default is the probe as it is."""

    # Move each weight by one ulp, to see how far rounding alone carries.
    nudge: bool = False
    # Compute everything in float64.
    wide: bool = False
    # Record the dtype of each operation.
    operations: bool = False
    # Line the random streams up.
    align: bool = False
    # Shift every seed by this much.
    seed: int = 0
    # Record fingerprints around this step, and the functions that run.
    inspect: int = 0
    # Ask a built-in probe to keep its whole gradients.
    tensors: bool = False
    # Distinguishes otherwise equal runs.
    repeat: int = 0

    def describe(self) -> str:
        words = {
            "nudged": self.nudge,
            "float64": self.wide,
            "operations": self.operations,
            "aligned": self.align,
            f"seed {self.seed}": self.seed,
            "inspected": self.inspect,
            f"repeat {self.repeat}": self.repeat,
        }
        return ", ".join(word for word, applies in words.items() if applies)


PLAIN = Mode()


@dataclass(frozen=True)
class Task:
    environment: Environment
    probe: Probe
    # The packages whose imported files are checked, and whether one of them has to be imported.
    packages: tuple[str, ...]
    must_import: bool
    mode: Mode
    # Stop once the probe goes past this step. See the recorder's settings for `patience`.
    horizon: int | None = None
    patience: float = 0.0


@dataclass(frozen=True)
class Failure:
    # "lasting" is a fault in the code, which would happen again. No other kind is cached.
    kind: Literal["install", "lasting", "crash", "skipped", "passing", "timeout", "usage"]
    cause: str
    hint: str = ""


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
    # The step after which a horizon stopped it. None if it went as far as the probe may go.
    stopped_at: int | None = None
    seconds: float = 0.0
    peak_memory: int = 0
    notes: tuple[str, ...] = ()
    # How the user's files were shielded from it.
    isolation: str = ""
    # The files and variables that it read, with their signatures. It is valid while they hold.
    inputs: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)
    # Of the packages under test: the files imported, and (file, line, name) of the code called.
    imported: tuple[str, ...] = ()
    executed: tuple[tuple[str, int, str], ...] = ()
    # Module class to operation to dtypes.
    operations: dict[str, dict[str, str]] = field(default_factory=dict)
    draws: Draws = Draws()
    # Holds log.txt, artifacts/ and fingerprints.jsonl. Set on loading.
    folder: Path | None = None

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

    def execute(self, task: Task, folder: Path, alone: bool = False) -> Run:
        """Build the environment, run the probe and leave its files in `folder`.

        Raises `Untestable` if the environment can't be built. `alone` asks for all the memory.
        """

    def close(self) -> None:
        """End whatever is still running."""
