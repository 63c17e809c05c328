"""The two ways in which a built-in probe declines to run."""

from __future__ import annotations

import sys
from typing import Callable


class BadInput(Exception):
    """Arguments or data that no release could use."""


class CannotRun(Exception):
    """A sound request that this release, model or machine can't meet."""


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except BadInput as error:
        print("error:", *str(error).split(), file=sys.stderr)
        sys.exit(2)
    except CannotRun as error:
        print("cannot run:", *str(error).split(), file=sys.stderr)
        sys.exit(125)
