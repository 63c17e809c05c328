"""`compare`, `repeat` and `doctor`. Each imports its part of the library only when it is called."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from lossbisect.cli.shared import probing
from lossbisect.commands.options import Options

if TYPE_CHECKING:
    from lossbisect.result import Outcome

app = typer.Typer(rich_markup_mode=None)


@app.command()
@probing
def compare(
    options: Options,
    a: Annotated[str | None, Argument(metavar="[A]", help="The reference.")] = None,
    b: Annotated[str | None, Argument(metavar="[B]", help="What is compared with it.")] = None,
    vary: Annotated[
        list[str] | None,
        Option(metavar="NAME=a,b", help="Run with --NAME a, and compare --NAME b with it."),
    ] = None,
    across: Annotated[
        list[str] | None, Option(metavar="NAME=a,b", help="Compare once for each of these values.")
    ] = None,
    keep_tensors: Annotated[
        bool, Option("--keep-tensors", help="Leave large gradients in the cache for next time.")
    ] = False,
) -> "Outcome":
    """Tell whether two versions, logs or settings agree.

    A and B are releases, git revisions, environment files, stored runs or logs. With --vary, one
    version is run with several values of an argument. Whatever follows `--` goes to the script.
    """
    from lossbisect.commands.compare import compare
    from lossbisect.commands.compare.grid import read_axes

    varied, conditions = read_axes("--vary", vary or ()), read_axes("--across", across or ())
    return compare(a, b, options, vary=varied, across=conditions, keep_tensors=keep_tensors)


@app.command()
@probing
def repeat(
    options: Options,
    times: Annotated[int, Option(metavar="N", help="How many times to run it.")] = 3,
) -> "Outcome":
    """Tell whether a script repeats exactly, and if not, why.

    Whatever follows `--` goes to the script.
    """
    from lossbisect.commands.repeat import repeat

    return repeat(options, times=times)


@app.command()
def doctor(
    requirements: Annotated[
        list[str] | None, Option("--with", metavar="REQ", help="Check this torch against the GPU.")
    ] = None,
    files: Annotated[
        list[Path] | None,
        Option("--with-file", metavar="FILE", help="Check the torch in this file."),
    ] = None,
    base: Annotated[str | None, Option(metavar="PYTHON", help="Check this Python's torch.")] = None,
    python: Annotated[str | None, Option(metavar="VERSION", help="The Python to check.")] = None,
    package: Annotated[
        str, Option(metavar="NAME", help="The package to look up in the index.")
    ] = "transformers",
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check this machine: GPU, Pythons, package index and disk."""
    import json

    from lossbisect.commands.doctor import doctor
    from lossbisect.storage import to_plain

    options = Options(
        package=package,
        requirements=requirements or (),
        requirement_files=files or (),
        base=base,
        python=python,
    )
    found = doctor(options)
    if as_json:
        print(json.dumps({"format": 1, "command": "doctor", **to_plain(found)}, indent=2))
        return
    for name, fact in found.facts.items():
        print(f"{name.capitalize() + ':':<11}{fact}")
    for warning in found.warnings:
        print(f"warning: {warning}")
