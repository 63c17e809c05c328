"""One check on one night: same, a new divergence, a known one, or no answer."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lossbisect.commands.nightly.config import Check
from lossbisect.commands.nightly.history import Entry, State, now, shown, standing
from lossbisect.commands.nightly.newest import newest_or_rerun
from lossbisect.commands.options import Options
from lossbisect.commands.run import run
from lossbisect.errors import OUR_BUG, LossbisectError, Unsaved
from lossbisect.progress import log
from lossbisect.report.folder import load_outcome, write_outcome
from lossbisect.report.scrub import scrub_result, scrub_text
from lossbisect.result import Change, Outcome, Result

# Inside a check's folder: the comparison with the version that was last reported.
SINCE_REPORTED = "since-reported"


@dataclass(frozen=True)
class Checked:
    entry: Entry
    # Scrubbed, with the entry's message and exit code.
    result: Result


def check_tonight(
    check: Check,
    baseline: str,
    earlier: Sequence[Entry],
    out: Path,
    allow_known: bool,
    notes: Sequence[str] = (),
) -> Checked:
    """`earlier` are this check's nights with this baseline. A failure is returned, not raised."""
    started, tested = time.monotonic(), None
    options = replace(check.options, out=out, invocation=("nightly", "--check", check.name))
    state: State
    try:
        newest = newest_or_rerun(baseline, check.follow, options)
        if isinstance(newest, Outcome):
            state, result, tested = "same", newest.result, baseline
        else:
            tested = newest
            state, result = _compared(check, baseline, newest, standing(earlier), out)
    except Exception as error:
        state, result = "error", _failed(error, check, options)
    codes = {"same": 0, "new": 1, "known": 0 if allow_known else 1, "inconclusive": 4}
    code = codes.get(state, result.exit_code)
    result = _scrubbed(replace(result, exit_code=code, notes=(*notes, *result.notes)), check)
    margins = [change.margin for change in _beyond_rounding(result) if change.margin is not None]
    hardware = (result.system.get(part) for part in ("processor", "device"))
    entry = Entry(
        check=check.name,
        time=now(),
        state=state,
        message=result.message,
        exit_code=code,
        package=canonicalize_name(check.options.package),
        baseline=baseline,
        tested=tested,
        settings=check.settings,
        changes=_identities(result),
        margin=max(margins, default=None),
        hardware=", ".join(filter(None, hardware)),
        runs=result.runs,
        seconds=round(time.monotonic() - started, 1),
    )
    return Checked(entry, result)


def _compared(
    check: Check, baseline: str, newest: str, reported: Sequence[Entry], out: Path
) -> tuple[State, Result]:
    result = _run(check, baseline, newest, out)
    # A search that couldn't pin its change down has still seen the two ends differ.
    if not _beyond_rounding(result):
        return ("inconclusive" if _undecided(result) else "same"), result
    if not reported:
        return "new", result
    known = {identity for entry in reported for identity in entry.changes}
    fresh = [name for name in _identities(_scrubbed(result, check)) if name not in known]
    if fresh:
        lead = f"Not reported before: {'; '.join(fresh)}."
        position = next(
            (n for n, change in enumerate(result.changes) if _identity(change) in fresh),
            result.answer,
        )
        return "new", replace(result, answer=position, message=f"{lead} {result.message}")
    last = reported[0].tested
    if last and last != newest:
        # A long run is stopped once it diverges, so a known change can hide one at a later step.
        try:
            further = _run(check, last, newest, out / SINCE_REPORTED)
        except LossbisectError as error:
            further = Result("run", "inconclusive", error.message)
        result = replace(result, runs=result.runs + further.runs)
        if _beyond_rounding(further):
            return "new", replace(
                result,
                message=f"A further change since {shown(last)}. {further.message}",
                changes=(*result.changes, *further.changes),
                answer=len(result.changes) + (further.answer or 0),
                notes=(f"Its report is in {SINCE_REPORTED}/.", *result.notes),
            )
        if _undecided(further):
            doubt = f"More may have changed since {shown(last)}: {further.message}"
            return "new", replace(result, message=f"{result.message} {doubt}")
    return "known", replace(result, message=f"Since {reported[-1].time[:10]}. {result.message}")


def _run(check: Check, good: str, bad: str, out: Path) -> Result:
    words = ("run", "--good", good, "--bad", bad, *check.words)
    return run(good, bad, replace(check.options, out=out, invocation=words)).result


def _beyond_rounding(result: Result) -> list[Change]:
    return [change for change in result.changes if change.kind != "rounding"]


def _undecided(result: Result) -> bool:
    return result.status == "inconclusive" and not result.changes


def _identities(result: Result) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_identity, _beyond_rounding(result))))


def _identity(change: Change) -> str:
    """What a pre-release brought in is the same change when the release itself has it."""
    where = change.first_bad
    with contextlib.suppress(InvalidVersion):
        if change.commit is None and Version(where).is_prerelease:
            where = Version(where).base_version
    return f"{', '.join(change.packages)} {where}"


def _scrubbed(result: Result, check: Check) -> Result:
    """The check's own words tell the scrubber which of its variables and arguments are secret."""
    return scrub_result(replace(result, invocation=check.words))


def _failed(error: Exception, check: Check, options: Options) -> Result:
    if isinstance(error, LossbisectError):
        found = f"{error.outcome.result.message}\n" if isinstance(error, Unsaved) else ""
        result = Result("nightly", "error", f"{found}{error}", error.exit_code, error.runs)
    else:
        message = f"This is a bug in lossbisect. Please report it: {error!r}"
        result = Result("nightly", "error", message, OUR_BUG)
        log.error("%s", scrub_text(traceback.format_exc(), check.words))
    result = replace(_scrubbed(result, check), invocation=tuple(options.invocation))
    assert options.out is not None
    # The folder has this error and its logs already, or else it still shows an earlier night.
    with contextlib.suppress(LossbisectError):
        if (stored := load_outcome(options.out).result).message == result.message:
            return stored
    try:
        write_outcome(Outcome(result), options.out)
    except Exception as second:  # Whatever broke the check may break its report too.
        log.warning("The report of %s wasn't written: %s", check.name, type(second).__name__)
    return result
