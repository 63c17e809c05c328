"""What every command can be told. The command line and nightly's keys are made from this list."""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, get_args

from lossbisect.errors import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True)
class Flag:
    """How a field of `Options` is typed. A switch that is on by default is typed as --no-NAME."""

    help: str
    metavar: str = ""
    # Where it isn't the field's own, with dashes.
    name: str = ""
    # The smallest number that it takes.
    least: int | None = None
    # False for what belongs to one invocation or one machine, and not to a nightly check.
    in_checks: bool = True


@dataclass(frozen=True, kw_only=True)
class Options:
    package: Annotated[str, Flag("The package whose versions are tried.", "NAME")] = "transformers"
    # None takes the command's own default.
    probe: Annotated[
        str | None,
        Flag(
            "Your script or notebook. Or a built-in one: reward-model, gradients or logits.",
            "SCRIPT",
        ),
    ] = None
    cmd: Annotated[str | None, Flag("A shell command to run in place of a script.", "COMMAND")] = (
        None
    )
    symptom: Annotated[
        str,
        Flag(
            "What went wrong: other numbers or text, a crash or hang, more time or more memory.",
            "numbers|failure|time|memory",
        ),
    ] = "numbers"
    requirements: Annotated[
        Sequence[str],
        Flag("Install this in every environment, as in torch==2.1.2. Repeatable.", "REQ", "with"),
    ] = ()
    requirement_files: Annotated[
        Sequence[Path], Flag("The same, for each package in a file.", "FILE", "with-file")
    ] = ()
    build: Annotated[
        Sequence[str],
        Flag("Compile this package if it has no wheel, against the torch in use.", "NAME"),
    ] = ()
    variables: Annotated[
        Mapping[str, str], Flag("Set an environment variable for the script.", "NAME=VALUE", "env")
    ] = field(default_factory=dict)
    max_steps: Annotated[
        int | None, Flag("Stop the script after N training steps.", "N", least=1)
    ] = None
    max_runs: Annotated[
        int | None, Flag("Stop after N runs. The same command carries on.", "N", least=1)
    ] = None
    max_time: Annotated[
        str | None,
        Flag("Stop after this long, as in 90m. The same command carries on.", "DURATION"),
    ] = None
    timeout: Annotated[float | None, Flag("End a run that takes longer than this.", "SECONDS")] = (
        None
    )
    full: Annotated[bool, Flag("Run the script to its end even once a difference shows.")] = False
    seeds: Annotated[
        int | None, Flag("Try N seeds, to tell worse results from different ones.", "N", least=2)
    ] = None
    repo: Annotated[
        str | None,
        Flag("Also find the commit, in this git repository. `auto` looks it up.", "URL_OR_PATH"),
    ] = None
    python: Annotated[str | None, Flag("The Python to run the script on.", "VERSION")] = None
    base: Annotated[
        str | None, Flag("Borrow torch and other packages from this installed Python.", "PYTHON")
    ] = None
    device: Annotated[str, Flag("Where runs happen.", "auto|cpu|cuda[:N]", in_checks=False)] = (
        "auto"
    )
    gpus_per_run: Annotated[
        int | None, Flag("Give each run N GPUs. By default it sees them all.", "N", least=1)
    ] = None
    threads: Annotated[int | None, Flag("How many CPU threads each run gets.", "N", least=1)] = None
    jobs: Annotated[
        int | None,
        Flag("Make N runs at once, some ahead of being needed.", "N", least=1, in_checks=False),
    ] = None
    executor: Annotated[
        str, Flag("Run on this machine, or on Ray.", "local|ray", in_checks=False)
    ] = "local"
    address: Annotated[
        str | None, Flag("The Ray cluster to use.", "HOST:PORT", in_checks=False)
    ] = None
    metrics: Annotated[
        Sequence[str], Flag("Compare only this metric. Repeatable.", "NAME", "metric")
    ] = ()
    rtol: Annotated[
        float | None,
        Flag(
            "Count a relative difference up to X as no change. By default, rounding is measured.",
            "X",
        ),
    ] = None
    atol: Annotated[float | None, Flag("The same, for an absolute difference.", "X")] = None
    exact: Annotated[bool, Flag("Count any difference, even rounding.")] = False
    explain: Annotated[bool, Flag("Only name the release or commit, which is quicker.")] = True
    advice: Annotated[bool, Flag("Find the cause, but try no fix, setting or patch.")] = True
    reduce: Annotated[bool, Flag("Make no minimal script, and search on the job alone.")] = True
    deterministic: Annotated[bool, Flag("Ask torch for repeatable kernels.")] = False
    allow_uploads: Annotated[
        bool, Flag("Let runs upload to the hub and to trackers such as W&B.")
    ] = False
    prepare: Annotated[
        bool, Flag("Download all that the command needs, to run it offline.", in_checks=False)
    ] = False
    dry_run: Annotated[bool, Flag("Show the plan, and run nothing.", in_checks=False)] = False
    # From Python, None writes nothing.
    out: Annotated[
        Path | None, Flag("The output folder. [default: under results/]", "DIR", in_checks=False)
    ] = None
    # What follows `--`.
    arguments: Sequence[str] = ()
    # The folder that the probe's relative paths start from. None is the working directory.
    folder: Path | None = None
    # The command line, for the report.
    invocation: Sequence[str] = ()

    def __post_init__(self) -> None:
        """Wherever a path is taken, a string is too."""
        for name in ("out", "folder"):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, Path(path))
        object.__setattr__(
            self, "requirement_files", [Path(p) for p in self.requirement_files] or ()
        )


# For each field that has a flag: its name as typed after the dashes, its type, and the flag.
FLAGS: dict[str, tuple[str, Any, Flag]] = {
    one.name: (flag.name or one.name.replace("_", "-"), get_args(one.type)[0], flag)
    for one in fields(Options)
    for flag in getattr(one.type, "__metadata__", ())
}


def seconds_in(text: str, bare: str) -> float | None:
    """Of a duration such as 90m or 1h30m. `bare` is the unit of a number alone."""
    part, text = r"(\d{1,9}(?:\.\d+)?) ?([smhdw]) ?", text.strip().lower()
    if re.fullmatch(r"[\d.]+", text):
        text += bare
    if not re.fullmatch(f"(?:{part})+", text):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


def time_limit(options: Options) -> float | None:
    if options.max_time is None:
        return None
    if not (seconds := seconds_in(str(options.max_time), bare="s")):
        raise UsageError(
            f"Can't use --max-time {options.max_time}.", "Give a time such as 90m or 2h."
        )
    return min(seconds, threading.TIMEOUT_MAX / 2)


def check_numbers(options: Options) -> None:
    for attribute, (name, _, flag) in FLAGS.items():
        value = getattr(options, attribute)
        if flag.least is not None and value is not None and value < flag.least:
            raise UsageError(f"--{name} takes a number from {flag.least} up.")
    if options.timeout is not None and not options.timeout > 0:
        raise UsageError("--timeout takes a number of seconds above 0.")
