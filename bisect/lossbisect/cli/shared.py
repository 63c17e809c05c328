"""The options that the probing commands share, declared once."""

import contextlib
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from lossbisect.commands.options import Options
from lossbisect.errors import UsageError

if TYPE_CHECKING:
    from lossbisect.result import Outcome


def _many(*names: str, metavar: str, help: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


def _declared(
    package: Annotated[
        str, Option(metavar="NAME", help="The package whose versions are tried.")
    ] = "transformers",
    probe: Annotated[
        str | None,
        Option(
            metavar="NAME_OR_SCRIPT",
            help="Your script or notebook; or reward-model, gradients or logits.",
        ),
    ] = None,
    cmd: Annotated[
        str | None, Option(metavar="COMMAND", help="A shell command to run in place of a script.")
    ] = None,
    symptom: Annotated[
        str, Option(metavar="numbers|failure|time|memory", help="What got worse.")
    ] = "numbers",
    requirements: Annotated[
        list[str] | None,
        _many(
            "--with",
            metavar="REQ",
            help="Install this in every environment, as in torch==2.1.2. Repeatable.",
        ),
    ] = None,
    requirement_files: Annotated[
        list[Path] | None,
        _many("--with-file", metavar="FILE", help="The same, for each package in a file."),
    ] = None,
    build: Annotated[
        list[str] | None,
        _many(metavar="NAME", help="Allow this package to be compiled, against the torch in use."),
    ] = None,
    variables: Annotated[
        list[str] | None,
        _many("--env", metavar="NAME=VALUE", help="Set an environment variable for the script."),
    ] = None,
    max_steps: Annotated[
        int | None, Option(metavar="N", help="Stop the script after N training steps.")
    ] = None,
    max_runs: Annotated[
        int | None, Option(metavar="N", help="Stop after N runs. The same command carries on.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="End a run that takes longer than this.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Never stop a run early.")] = False,
    seeds: Annotated[
        int | None,
        Option(metavar="N", help="Try N seeds, to tell worse results from different ones."),
    ] = None,
    repo: Annotated[
        str | None,
        Option(
            metavar="URL_OR_PATH",
            help="Go on to the commit in this repository. `auto` looks it up.",
        ),
    ] = None,
    python: Annotated[
        str | None, Option(metavar="VERSION", help="The Python to run the script on.")
    ] = None,
    base: Annotated[
        str | None,
        Option(metavar="PYTHON", help="Use the torch and other packages that this Python has."),
    ] = None,
    device: Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="Where runs happen.")] = "auto",
    gpus_per_run: Annotated[int, Option(metavar="N", help="How many GPUs each run gets.")] = 1,
    threads: Annotated[
        int | None, Option(metavar="N", help="How many CPU threads each run gets.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", help="Make N runs at once, some of them on a guess.")
    ] = None,
    executor: Annotated[
        str, Option(metavar="local|ray", help="Run on this machine, or on Ray.")
    ] = "local",
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The Ray cluster to use.")
    ] = None,
    metrics: Annotated[
        list[str] | None,
        _many("--metric", metavar="NAME", help="Compare only this metric. Repeatable."),
    ] = None,
    rtol: Annotated[
        float | None,
        Option(
            metavar="X", help="Allow this relative difference, in place of the measured tolerance."
        ),
    ] = None,
    atol: Annotated[
        float | None, Option(metavar="X", help="Allow this absolute difference.")
    ] = None,
    exact: Annotated[bool, Option("--exact", help="Count any difference, even rounding.")] = False,
    no_explain: Annotated[
        bool, Option("--no-explain", help="Name the release or commit, and skip why.")
    ] = False,
    no_advice: Annotated[
        bool, Option("--no-advice", help="Explain, but look for no fix, setting or patch.")
    ] = False,
    deterministic: Annotated[
        bool, Option("--deterministic", help="Ask torch for repeatable kernels.")
    ] = False,
    allow_uploads: Annotated[
        bool, Option("--allow-uploads", help="Let every run write to the hub and to trackers.")
    ] = False,
    prepare: Annotated[
        bool, Option("--prepare", help="Download all that the command needs, to run it offline.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and run nothing.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The output folder. [default: under results/]")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print result.json.")] = False,
) -> None:
    """Only its signature is used."""


class Invocation:
    """The command line as it was typed, split at `--`."""

    def __init__(self, words: list[str]) -> None:
        cut = words.index("--") if "--" in words else len(words)
        self.words = words
        self.own = words[:cut]
        self.probe_arguments = words[cut + 1 :]


def probing(command: Callable[..., "Outcome"]) -> Callable[..., None]:
    """Give a command the shared options as its `options`, and print the outcome that it returns."""
    shared = inspect.signature(_declared).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]

    @functools.wraps(command)
    def wrapper(context: typer.Context, **given: Any) -> None:
        from lossbisect.cli.output import show

        invocation: Invocation = context.obj
        values = {name: given.pop(name) for name in shared}
        as_json, explain = values.pop("as_json"), not values.pop("no_explain")
        values["advice"] = not values.pop("no_advice")
        values["variables"] = dict(map(_assignment, values["variables"] or ()))
        options = Options(
            **{name: value for name, value in values.items() if value is not None},
            explain=explain,
            arguments=invocation.probe_arguments,
            invocation=invocation.words,
        )
        default = _default_out(command.__name__, options, given)
        try:
            outcome = command(options=replace(options, out=options.out or default), **given)
        finally:
            # A folder that the user didn't ask for stays out of their `git status`.
            with contextlib.suppress(OSError):
                if options.out is None:
                    with (default / ".gitignore").open("x") as file:
                        file.write("*\n")
        show(outcome, options.out or default, as_json)

    kind = inspect.Parameter.KEYWORD_ONLY
    context = inspect.Parameter("context", kind, annotation=typer.Context)
    parameters = [context, *(p.replace(kind=kind) for p in (*own, *shared.values()))]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    del wrapper.__wrapped__
    return wrapper


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UsageError(f"--env {name!r} sets nothing.", "Write it as --env NAME=VALUE.")
    return name, value


def _default_out(command: str, options: Options, given: dict[str, Any]) -> Path:
    named = [
        value.rstrip("/").rpartition("/")[2] for value in given.values() if isinstance(value, str)
    ]
    probe = [Path(options.probe).stem] if options.probe else []
    name = re.sub(r"[^\w.]+", "-", "-".join([command, *probe, *named]), flags=re.ASCII)
    return Path("results") / name[:100]
