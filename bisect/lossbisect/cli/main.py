"""The program's entry: the one place where errors become messages and exit codes."""

import ctypes
import errno
import logging
import os
import signal
import sys
import traceback
from dataclasses import replace
from typing import NoReturn

import typer

from lossbisect.cli.app import app
from lossbisect.cli.shared import Invocation
from lossbisect.errors import INTERRUPTED, OUR_BUG, LossbisectError, SetupError, Unsaved
from lossbisect.progress import log

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main() -> NoReturn:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, signal.default_int_handler)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed, as by `>&-`.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    _end_process_with(OUR_BUG)
    code = execute(sys.argv[1:])
    _end_process_with(code)
    sys.exit(code)


def _end_process_with(code: int) -> None:
    """However the process ends, until this is called again.

    Exit 1 means "diverged". Python exits 1 if handling an error fails, and so does numpy's
    OpenBLAS under a memory cap, where no Python code can catch it.
    """
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(code), None)


def execute(words: list[str]) -> int:
    """Run a command line, and return its exit code."""
    invocation = Invocation(words)
    progress = logging.StreamHandler(sys.stderr)
    progress.setFormatter(_WithoutSecrets(words))
    log.addHandler(progress)
    log.setLevel(logging.DEBUG if os.environ.get("LOSSBISECT_DEBUG") else logging.INFO)
    try:
        code = _run_command(invocation)
        sys.stdout.flush()
        return code
    except (BrokenPipeError, SystemExit):  # Rich turns the first into an exit 1.
        _discard_stdout()
        return 128 + signal.SIGPIPE
    except OSError as error:
        _discard_stdout()
        log.error("error: Can't write to stdout: %s.", error.strerror)
        return SetupError.exit_code
    finally:
        log.removeHandler(progress)


def _run_command(invocation: Invocation) -> int:
    try:
        command = typer.main.get_command(app)
        with command.make_context(
            "lossbisect", invocation.own or ["--help"], obj=invocation
        ) as context:
            command.invoke(context)
        return 0
    except typer.Exit as ending:
        return ending.exit_code
    except Unsaved as error:
        return _show_unsaved(invocation, error)
    except LossbisectError as error:
        return _fail(invocation, str(error), error.exit_code, error.runs)
    except (KeyboardInterrupt, typer.Abort):
        log.error("\nInterrupted. The same command again carries on from here.")
        return INTERRUPTED
    except MemoryError as error:
        traceback.clear_frames(error.__traceback__)  # Reporting it takes memory too.
        message = "lossbisect ran out of memory.\nAllow it more, or give it smaller files."
        return _fail(invocation, message, SetupError.exit_code)
    except BrokenPipeError:
        raise
    except Exception as error:
        # Typer doesn't export the base class of its usage errors.
        if hasattr(error, "format_message"):
            return _fail(invocation, f"{error.format_message()}\nTry --help.", 2)
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            place = error.filename or "stdout or a file"
            message = f"Can't write to {place}: {error.strerror}.\nMake room, and run it again."
            return _fail(invocation, message, SetupError.exit_code)
        log.exception("")
        return _fail(
            invocation, f"This is a bug in lossbisect. Please report it: {error!r}", OUR_BUG
        )


def _discard_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_unsaved(invocation: Invocation, error: Unsaved) -> int:
    from lossbisect.cli.output import print_answer

    log.error("error: %s", error)
    result = error.outcome.result
    result = replace(result, exit_code=error.exit_code, notes=(*result.notes, error.message))
    print_answer(replace(error.outcome, result=result), "--json" in invocation.own)
    return error.exit_code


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
