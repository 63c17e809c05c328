"""The answer goes to stdout, and progress to stderr."""

from pathlib import Path

import typer
from rich.console import Console

from lossbisect.progress import log
from lossbisect.report.folder import result_json
from lossbisect.report.terminal import print_outcome
from lossbisect.result import Outcome


def print_answer(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        print(result_json(outcome.result))
    else:
        print_outcome(outcome, Console())


def show(outcome: Outcome, out: Path | None, as_json: bool) -> None:
    """Print an outcome, and end with its exit code."""
    log.info("")  # It sets the answer off from the progress.
    print_answer(outcome, as_json)
    if out is not None and outcome.result.status != "dry-run":
        issue = " For an issue, paste report.md." if outcome.result.answer is not None else ""
        log.info("\nThe evidence is in %s.%s", out / "report.html", issue)
    raise typer.Exit(outcome.result.exit_code)
