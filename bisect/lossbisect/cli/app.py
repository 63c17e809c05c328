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

_GOOD = (
    "Where the results were right: a release such as 4.35.1, a git revision, a lock or "
    "requirements file, a file in git such as HEAD~1:uv.lock, or a date."
)
_BAD = "Where they are wrong, in the same way. `latest` is the newest release."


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
    """Your results changed after an upgrade. Find the release that did it, why, and what to do.

    \b
    Your script on the releases of transformers between two:
      lossbisect run --good 4.35.1 --bad 4.36.0 --probe train.py -- --lr 1e-5
    Two whole environments:
      lossbisect run --good old/uv.lock --bad uv.lock --probe train.py
    A built-in example, which needs no script:
      lossbisect run --good 4.35.1 --bad 4.36.0
    """


@app.command()
@probing
def run(
    options: Options,
    good: Annotated[str, Option(metavar="X", help=_GOOD)],
    bad: Annotated[str, Option(metavar="Y", help=_BAD)],
) -> "Outcome":
    """Find the first bad release, why it is bad, and what to do.

    It installs each version that it tries in an environment of its own, and runs your script there.
    Whatever follows `--` goes to the script.

    It exits 0 if it found the change, 3 if nothing changed, 4 if the answer is open, and 2 or 5
    after an error.
    """
    from lossbisect.commands.run import run

    return run(good, bad, options)


@app.command()
@probing
def scan(
    options: Options,
    first: Annotated[str, Option("--from", metavar="X", help="The first release or git revision.")],
    last: Annotated[str, Option("--to", metavar="Y", help="The last, or `latest`.")],
) -> "Outcome":
    """Run every release in a range, and list each change.

    Whatever follows `--` goes to the script.
    """
    from lossbisect.commands.scan import scan

    return scan(first, last, options)


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that a command wrote.")],
    zipped: Annotated[bool, Option("--zip", help="Also make a zip to attach to an issue.")] = False,
    private: Annotated[
        bool, Option("--private", help="Add your script, its logs and its printed text to the zip.")
    ] = False,
) -> None:
    """Print an earlier answer, and write its reports again."""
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
