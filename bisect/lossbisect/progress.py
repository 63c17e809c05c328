"""Progress goes to the `lossbisect` logger. The command line shows it on stderr."""

import logging

log = logging.getLogger("lossbisect")
log.addHandler(logging.NullHandler())
