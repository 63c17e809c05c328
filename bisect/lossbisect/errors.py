"""The failures that a user can act on. Any other exception is our own bug."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lossbisect.result import Outcome

OUR_BUG = 70
INTERRUPTED = 130


class LossbisectError(Exception):
    """A cause, and a hint that names the way out."""

    exit_code = 5
    # The probe processes that were started before it.
    runs = 0

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class UsageError(LossbisectError):
    """Bad usage or bad input."""

    exit_code = 2


class SetupError(LossbisectError):
    """Trouble outside the probe's numbers: the index, the disk, the device, a broken end."""


class Unsaved(SetupError):
    """The output folder couldn't be written. `outcome` is what had been found."""

    def __init__(self, error: LossbisectError, outcome: "Outcome") -> None:
        super().__init__(error.message, error.hint)
        self.outcome = outcome


class Untestable(SetupError):
    """One candidate can't be installed, built or run. A search steps around it."""


class Lacking(SetupError):
    """An end needs a well-known package that wasn't asked for."""

    package = ""


class NoShield(SetupError):
    """Nothing here can protect the user's files, and they haven't asked to do without."""


class Breach(SetupError):
    """A run met the shield over the user's files, or got past it. No further run may start."""


class Inconclusive(Breach):
    """One run fed another, so they show neither a change nor that there is none."""

    exit_code = 4
