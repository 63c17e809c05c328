"""The program's entry: the one place where errors become messages and exit codes."""

import json
import logging
import os
import signal
import sys
import traceback
from typing import NoReturn

import typer

from lossbisect.cli.app import app
from lossbisect.cli.shared import Invocation
from lossbisect.errors import LossbisectError

OUR_BUG = 70
INTERRUPTED = 130


def main() -> NoReturn:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    sys.exit(execute(sys.argv[1:]))


def execute(words: list[str]) -> int:
    """Run a command line, and return its exit code."""
    invocation = Invocation(words)
    progress = logging.StreamHandler(sys.stderr)
    logger = logging.getLogger("lossbisect")
    logger.addHandler(progress)
    logger.setLevel(logging.DEBUG if os.environ.get("LOSSBISECT_DEBUG") else logging.INFO)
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
        return _fail(invocation, str(error), error.exit_code)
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
        traceback.print_exc()
        return _fail(
            invocation, f"This is a bug in lossbisect. Please report it: {error!r}", OUR_BUG
        )
    finally:
        logger.removeHandler(progress)


def _fail(invocation: Invocation, message: str, code: int) -> int:
    from lossbisect.candidates.sources import without_credentials
    from lossbisect.result import RESULT_FORMAT

    message = without_credentials(message)
    print(f"error: {message}", file=sys.stderr)
    if "--json" in invocation.own:
        result = {"format": RESULT_FORMAT, "command": invocation.own[0], "status": "error"}
        details = {"message": message, "exit_code": code, "answer": None, "changes": []}
        print(json.dumps(result | details, indent=2))
    return code
