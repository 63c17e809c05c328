"""Progress goes to the `lossbisect` logger. The command line shows it on stderr."""

import contextlib
import logging
from collections.abc import Iterator

log = logging.getLogger("lossbisect")
log.addHandler(logging.NullHandler())


@contextlib.contextmanager
def silenced(wanted: bool) -> Iterator[None]:
    before, log.disabled = log.disabled, log.disabled or wanted
    try:
        yield
    finally:
        log.disabled = before
