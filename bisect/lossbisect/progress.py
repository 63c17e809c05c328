"""Progress goes to the `lossbisect` logger. The command line shows it on stderr."""

import contextlib
import logging
from collections.abc import Iterator

log = logging.getLogger("lossbisect")
log.addHandler(logging.NullHandler())


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before
