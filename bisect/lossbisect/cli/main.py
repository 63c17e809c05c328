"""The program's entry: the one place where errors become messages and exit codes."""

import logging
import os
import signal
import sys
from typing import NoReturn

import typer

from lossbisect.cli.app import app
from lossbisect.cli.shared import Invocation
from lossbisect.errors import INTERRUPTED, OUR_BUG, LossbisectError
from lossbisect.progress import log


def main() -> NoReturn:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    sys.exit(execute(sys.argv[1:]))


def execute(words: list[str]) -> int:
    """Run a command line, and return its exit code."""
    invocation = Invocation(words)
    progress = logging.StreamHandler(sys.stderr)
    progress.setFormatter(_WithoutSecrets(words))
    log.addHandler(progress)
    log.setLevel(logging.DEBUG if os.environ.get("LOSSBISECT_DEBUG") else logging.INFO)
    try:
        command = typer.main.get_command(app)
        with command.make_context(
            "lossbisect", invocation.own or ["--help"], obj=invocation
        ) as context:
            command.invoke(context)
        return 0
    except typer.Exit as ending:
        return ending.exit_code
    except LossbisectError as error:
        return _fail(invocation, str(error), error.exit_code, error.runs)
    except (KeyboardInterrupt, typer.Abort):
        print("\nInterrupted. The same command again carries on from here.", file=sys.stderr)
        return INTERRUPTED
    except (BrokenPipeError, SystemExit):  # Rich turns the first into an exit 1.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        # Typer doesn't export the base class of its usage errors.
        if hasattr(error, "format_message"):
            return _fail(invocation, f"{error.format_message()}\nTry --help.", 2)
        log.exception("")
        return _fail(
            invocation, f"This is a bug in lossbisect. Please report it: {error!r}", OUR_BUG
        )
    finally:
        log.removeHandler(progress)


class _WithoutSecrets(logging.Formatter):
    """A failure quotes the probe's own words, and stderr often ends up in a public CI log."""

    def __init__(self, words: list[str]) -> None:
        super().__init__()
        self._words = words

    def format(self, record: logging.LogRecord) -> str:
        from lossbisect.report.scrub import scrub_text

        return scrub_text(super().format(record), self._words, identity=False)


def _fail(invocation: Invocation, message: str, code: int, runs: int = 0) -> int:
    log.error("error: %s", message)
    if "--json" in invocation.own:
        from lossbisect.report.folder import result_json
        from lossbisect.result import Result

        words = tuple(invocation.words)
        print(result_json(Result(words[0], "error", message, code, runs, invocation=words)))
    return code
