"""The commands. Each imports its part of the library only when it is called."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from lossbisect.cli import cache, checks, nightly
from lossbisect.cli.shared import probing
from lossbisect.commands.options import Options

if TYPE_CHECKING:
    from lossbisect.result import Outcome

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.add_typer(checks.app)
app.add_typer(nightly.app, name="nightly")
app.add_typer(cache.app, name="cache")

_END = "Give a release, a git revision, a lock file, HEAD~1:uv.lock or a date."


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("lossbisect", version("lossbisect"))
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the release, commit and function that moved your training loss.

    \b
    lossbisect run --good 4.35.1 --bad 4.36.0
    lossbisect run --good 4.35.1 --bad 4.36.0 --probe train.py -- --lr 1e-5
    """


@app.command()
@probing
def run(
    options: Options,
    good: Annotated[str, Option(metavar="X", help=f"Where all was well. {_END}")],
    bad: Annotated[str, Option(metavar="Y", help="Where it went wrong, in the same way.")],
) -> "Outcome":
    """Find what made Y differ from X.

    Whatever follows `--` goes to the script.
    """
    from lossbisect.commands.run import run

    return run(good, bad, options)


@app.command()
@probing
def scan(
    options: Options,
    first: Annotated[str, Option("--from", metavar="X", help="A release or a git revision.")],
    last: Annotated[str, Option("--to", metavar="Y", help="Another, or `latest`.")],
) -> "Outcome":
    """Find every change from X to Y, by running every release.

    Whatever follows `--` goes to the script.
    """
    from lossbisect.commands.scan import scan

    return scan(first, last, options)


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="An output folder.")],
    zipped: Annotated[bool, Option("--zip", help="Also pack what may be published.")] = False,
    private: Annotated[
        bool, Option("--private", help="Add your script, its logs and its printed text to the zip.")
    ] = False,
) -> None:
    """Draw an output folder's reports again from its stored data."""
    from rich.console import Console

    from lossbisect.errors import UsageError
    from lossbisect.report.folder import redraw, to_read_before_sharing, zip_bundle
    from lossbisect.report.terminal import print_outcome

    if private and not zipped:
        raise UsageError("--private says what goes in the zip.", "Add --zip.")
    print_outcome(redraw(folder), Console())
    if not zipped:
        return
    bundle = zip_bundle(folder, private=private)
    if private:
        print("\nThe zip holds your own files, and scrubbing can miss a secret. Read these first:")
        print(*(f"  - {line}" for line in to_read_before_sharing(bundle)), sep="\n")
    else:
        print("\nThe zip leaves out your script, arguments and logs. --private adds them.")
    print(f"\n{bundle}")
