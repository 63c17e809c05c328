"""Find the release, commit and function that moved a training loss.

import lossbisect

outcome = lossbisect.run("4.35.1", "4.36.0", lossbisect.Options(probe="train.py"))
print(outcome.result.message)
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lossbisect.commands.compare import compare
    from lossbisect.commands.nightly.night import nightly
    from lossbisect.commands.options import Options
    from lossbisect.commands.repeat import repeat
    from lossbisect.commands.run import run
    from lossbisect.commands.scan import scan
    from lossbisect.errors import LossbisectError, SetupError, UsageError
    from lossbisect.report.folder import load_outcome
    from lossbisect.result import Change, Outcome, Result

__all__ = [
    "Change",
    "LossbisectError",
    "Options",
    "Outcome",
    "Result",
    "SetupError",
    "UsageError",
    "compare",
    "load_outcome",
    "nightly",
    "repeat",
    "run",
    "scan",
]

# Imported on first use, so that `--help` doesn't wait for the whole pipeline.
_HOMES = {
    "commands.compare": ("compare",),
    "commands.nightly.night": ("nightly",),
    "commands.repeat": ("repeat",),
    "commands.options": ("Options",),
    "commands.run": ("run",),
    "commands.scan": ("scan",),
    "errors": ("LossbisectError", "SetupError", "UsageError"),
    "report.folder": ("load_outcome",),
    "result": ("Change", "Outcome", "Result"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"lossbisect.{module}"), name)
        raise AttributeError(f"module 'lossbisect' has no attribute {name!r}")
