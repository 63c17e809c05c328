"""The real cause of a failed run, and whether it would happen again."""

from __future__ import annotations

import re
import signal
from dataclasses import replace

from lossbisect.errors import SetupError
from lossbisect.runs.advice import advise, missing_distribution
from lossbisect.runs.model import OUT_OF_MEMORY, Failure
from lossbisect.runs.tracebacks import ECHOES, origin_of

_EXCEPTION = re.compile(
    r"^(?:\[rank\d+\]: )?((?:\w+\.)*\w*(?:Error|Exception|NotAvailable|NotFound|Timeout))"
    r"(?::[ \t]*(.*))?$",
    re.MULTILINE,
)
_OUT_OF_MEMORY = r"out of memory|MemoryError|(Cannot|can't) allocate memory|_STATUS_ALLOC_FAILED"
_BUSY_MACHINE = (
    r"EADDRINUSE|Address already in use|Too many open files|temporarily unavailable"
    r"|busy or unavailable|killed by signal: Killed"
)
_NETWORK = (
    r"Connection ?Error|Connection (reset|refused|aborted|broken)|couldn't connect|name resolution"
    r"|Max retries exceeded|timed out|\bhttpx2?\.(Connect|Read|Write|RemoteProtocol|Proxy)Error"
    r"|ConnectError|Consistency check failed|CAS service error"
    # The word alone is also the name of many an argument.
    r"|Timeout(Error|Exception|Expired)?(:|$)|(socket|operation|collective|wait|with) timeout"
)
# As requests words them, as httpx does, and as the hub's client does for its own rate limit.
_BUSY_SERVER = (
    r"\b(408|429|5\d\d) (Client|Server) Error|(Client|Server) error '(408|429|5\d\d) "
    r"|429 Too Many Requests|HTTP Error (408|429|5\d\d)|Please check your connection"
)
_PASSING = re.compile(
    "|".join([_OUT_OF_MEMORY, _BUSY_MACHINE, _NETWORK, _BUSY_SERVER]), re.IGNORECASE
)
_LASTING = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "TypeError")


def diagnose(code: int, log: str, built_in: bool) -> Failure:
    failure = _cause(code, log, built_in)
    if re.search(_OUT_OF_MEMORY + "|lack of memory|signal: Killed", failure.cause, re.IGNORECASE):
        return replace(failure, origin=replace(origin_of("exit", log), what=OUT_OF_MEMORY))
    if failure.kind in ("crash", "lasting"):
        origin = origin_of(f"signal {-code}" if code < 0 else f"exit {code}", log)
        cause = f"{origin.what}: {origin.message}" if origin.tests else failure.cause
        return replace(failure, cause=cause, origin=origin)
    return failure


def _cause(code: int, log: str, built_in: bool) -> Failure:
    ending = re.sub(r"/[^\s'\"(]*/site-packages/", "", log[-20_000:])
    last_line = next((line.strip() for line in reversed(ending.splitlines()) if line.strip()), "")
    if re.search(r"No space left on device|Disk quota exceeded", ending):
        raise SetupError(
            "The disk filled up while the probe ran.",
            "Free some space (`lossbisect cache prune`), then run the same command. It resumes.",
        )
    if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return Failure("passing", "it was killed, probably for lack of memory")
    if code == 125:
        return Failure("skipped", last_line.removeprefix("cannot run: ")[:500] or "it exited 125")
    if code == 2 and built_in:
        return Failure("usage", last_line.removeprefix("error: ")[:1000])
    raised = [m for m in _EXCEPTION.finditer(ending) if not m[1].endswith(ECHOES)]
    if code < 0 or not raised:
        how = f"it died of signal {-code}" if code < 0 else f"it exited {code}"
        cause = f"{how}: {last_line[:300]}" if last_line else how
        if _PASSING.search(last_line):
            return Failure("passing", cause)
        return Failure("crash", cause, advise(code, cause, ending), missing_distribution(cause))
    # A wrapper such as "Failed to import ... (look up to see its traceback)" hides the cause.
    while len(raised) > 1 and "direct cause" in ending[raised[-2].end() : raised[-1].start()]:
        if not re.search(r"Failed to import|Could not import", raised[-1][0]):
            break
        raised.pop()
    error = raised[-1]
    following = (line.strip() for line in ending[error.end() :].splitlines())
    cause = f"{error[1]}: {error[2] or next(filter(None, following), '')}"[:400].rstrip(": ")
    if any(_PASSING.search(match[0]) for match in raised):
        return Failure("passing", cause)
    needed = missing_distribution(f"{error[1]}: {ending[error.end(1) + 1 :].strip()}")
    missing = "No module named" in cause
    # These may be about the user's own files, which can appear without anything else changing.
    lasting = error[1] in _LASTING and not missing and "cannot open shared" not in cause
    return Failure("lasting" if lasting else "crash", cause, advise(code, cause, ending), needed)
