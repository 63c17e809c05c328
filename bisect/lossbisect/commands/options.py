"""What every command can be told. Each field is a command-line option."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lossbisect.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Options:
    package: str = "transformers"
    # A built-in probe's name or a script's path. None takes the command's own default.
    probe: str | None = None
    cmd: str | None = None
    arguments: Sequence[str] = ()
    # --with and --with-file.
    requirements: Sequence[str] = ()
    requirement_files: Sequence[Path] = ()
    build: Sequence[str] = ()
    # --env.
    variables: Mapping[str, str] = field(default_factory=dict)
    max_steps: int | None = None
    max_runs: int | None = None
    timeout: float | None = None
    seeds: int | None = None
    repo: str | None = None
    python: str | None = None
    base: str | None = None
    device: str = "auto"
    gpus_per_run: int = 1
    threads: int | None = None
    jobs: int | None = None
    executor: str = "local"
    address: str | None = None
    metrics: Sequence[str] = ()
    rtol: float | None = None
    atol: float | None = None
    exact: bool = False
    explain: bool = True
    # Never stop a run early.
    full: bool = False
    dry_run: bool = False
    # Where the output folder goes. None writes nothing.
    out: Path | None = None
    # The folder that the probe's relative paths start from. None is the working directory.
    folder: Path | None = None
    # The command line, for the report.
    invocation: Sequence[str] = ()
    # What got worse: "numbers", "failure", "time" or "memory".
    symptom: str = "numbers"
    # Look for a fix, a setting and a patch. It takes `explain`.
    advice: bool = True
    deterministic: bool = False
    # Fetch what the command will need, and search nothing.
    prepare: bool = False
    # Let runs write to the hub, to trackers and to other servers.
    allow_uploads: bool = False

    def __post_init__(self) -> None:
        """Wherever a path is taken, a string is too."""
        for name in ("out", "folder"):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(path))
        object.__setattr__(
            self, "requirement_files", [Path(p) for p in self.requirement_files] or ()
        )


def check_numbers(options: Options) -> None:
    least = {"max_steps": 1, "max_runs": 1, "jobs": 1, "threads": 1, "gpus_per_run": 1, "seeds": 2}
    for name, minimum in least.items():
        if (value := getattr(options, name)) is not None and value < minimum:
            raise UsageError(f"--{name.replace('_', '-')} takes a number from {minimum} up.")
    if options.timeout is not None and not options.timeout > 0:
        raise UsageError("--timeout takes a number of seconds above 0.")
