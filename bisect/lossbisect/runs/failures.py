"""The real cause of a failed run, and whether it would happen again."""

from __future__ import annotations

import re
import signal
from dataclasses import replace
from typing import Literal

from lossbisect.errors import SetupError
from lossbisect.runs.advice import advise, missing_distribution
from lossbisect.runs.model import OUT_OF_MEMORY, Failure
from lossbisect.runs.tracebacks import Origin, Raised, exceptions_in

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
_IMPORT_WRAPPER = re.compile("Failed to import|Could not import")
_LASTING = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "TypeError")


def diagnose(code: int, log: str, built_in: bool) -> Failure:
    ending = _without_folders(log[-20_000:])
    last_line = next((line.strip() for line in reversed(ending.splitlines()) if line.strip()), "")
    if re.search(r"No space left on device|Disk quota exceeded", ending):
        raise SetupError(
            "The disk filled up while the probe ran. All that a run writes, checkpoints too, is "
            "kept in a scratch folder until it ends.",
            "Set TMPDIR to a folder on a local disk with more room, or have the script save less. "
            "Then run the same command. It resumes.",
        )
    if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        cause = "it was killed, probably for lack of memory"
        return Failure("passing", cause, origin=Origin(OUT_OF_MEMORY))
    if code == 125:
        return Failure("skipped", last_line.removeprefix("cannot run: ")[:500] or "it exited 125")
    if code == 2 and built_in:
        return Failure("usage", last_line.removeprefix("error: ")[:1000])
    if code > 0 and (chain := exceptions_in(log)) and _ended_the_run(chain[-1], code):
        return _of_exception(code, chain, ending)
    how = f"it died of signal {-code}" if code < 0 else f"it exited {code}"
    cause = f"{how}: {last_line[:300]}" if last_line else how
    origin = Origin(f"signal {-code}") if code < 0 else Origin(f"exit {code}", last_line[:400])
    if _PASSING.search(last_line):
        return _passing(cause, origin)
    return Failure("crash", cause, advise(code, cause, ending), missing_distribution(cause), origin)


def _ended_the_run(last: Raised, code: int) -> bool:
    """Python exits 1 after a traceback. Any other exception that output follows was handled."""
    first_line, _, rest = last.text.partition("\n")
    runs_on = bool(first_line.strip() and rest.strip())
    return not runs_on or bool(last.tests) or (code == 1 and bool(last.frames))


def _of_exception(code: int, chain: list[Raised], ending: str) -> Failure:
    # A wrapper such as "Failed to import ... (look up to see its traceback)" hides the cause.
    while chain[1:] and chain[-2].is_cause and _IMPORT_WRAPPER.search(chain[-1].origin.message):
        chain = chain[:-1]
    error = chain[-1]
    origin = error.origin
    cause = _without_folders(f"{error.name}: {origin.message}")[:400].rstrip(": ")
    # A fault in the code is one even where a handler for the network's errors runs into it.
    related = [error] if error.name in _LASTING else chain
    if any(_PASSING.search(f"{one.name}: {one.origin.message}") for one in related):
        return _passing(cause, origin)
    needed = missing_distribution(f"{error.name}: {error.text.strip()}")
    # These may be about the user's own files, which can appear without anything else changing.
    lasting = error.name in _LASTING and not re.search("No module named|cannot open shared", cause)
    kind: Literal["lasting", "crash"] = "lasting" if lasting else "crash"
    return Failure(kind, cause, advise(code, cause, ending), needed, origin)


def _passing(cause: str, origin: Origin) -> Failure:
    """Of the failures that may not happen again, only a lack of memory can be searched for."""
    if re.search(f"{_OUT_OF_MEMORY}|signal: Killed", cause, re.IGNORECASE):
        return Failure("passing", cause, origin=replace(origin, what=OUT_OF_MEMORY))
    return Failure("passing", cause)


def _without_folders(text: str) -> str:
    return re.sub(r"/[^\s'\"(]*/site-packages/", "", text)
