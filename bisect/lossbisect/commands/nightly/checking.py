"""One check on one night: same, a new divergence, a known one, or no answer."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lossbisect.commands.nightly.config import Check
from lossbisect.commands.nightly.history import Entry, State, now, shown, standing
from lossbisect.commands.nightly.newest import newest_or_rerun
from lossbisect.commands.options import Options
from lossbisect.commands.run import run
from lossbisect.comparison.metrics import TEXT
from lossbisect.errors import OUR_BUG, LossbisectError, Unsaved
from lossbisect.progress import log
from lossbisect.report.folder import load_outcome, write_outcome
from lossbisect.report.scrub import scrub_result, scrub_text
from lossbisect.result import Change, Outcome, Result
from lossbisect.storage import digest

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
    started, tested, script, results = time.monotonic(), None, "", ""
    options = replace(check.options, out=out, invocation=("nightly", "--check", check.name))
    state: State
    notes = list(notes)
    try:
        newest = newest_or_rerun(baseline, check.follow, options, notes.append)
        if isinstance(newest, Outcome):
            state, result, tested = "same", newest.result, baseline
        else:
            tested = newest
            outcome = _run(check, baseline, newest, out)
            result = outcome.result
            # A search that couldn't pin its change down has still seen the two ends differ.
            if _counted(result, check):
                script, results = _digests(outcome)
                reported = standing(earlier, script)
                state, result = _new_or_known(check, result, newest, results, reported, out)
            else:
                state = "inconclusive" if _undecided(result) else "same"
    except Exception as error:
        state, result = "error", _failed(error, check, options)
    codes = {"same": 0, "new": 1, "known": 0 if allow_known else 1, "inconclusive": 4}
    code = codes.get(state, result.exit_code)
    result = _scrubbed(replace(result, exit_code=code, notes=(*notes, *result.notes)), check)
    changes = _counted(result, check)
    hardware = (result.system.get(part) for part in ("processor", "device"))
    entry = replace(
        entry_for(check, baseline, state, result),
        tested=tested,
        changes=tuple(dict.fromkeys(map(_identity, changes))),
        margin=max((one.margin for one in changes if one.margin is not None), default=None),
        hardware=", ".join(filter(None, hardware)),
        runs=result.runs,
        seconds=round(time.monotonic() - started, 1),
        script=script,
        results=results,
    )
    return Checked(entry, result)


def entry_for(check: Check, baseline: str, state: State, result: Result) -> Entry:
    package = canonicalize_name(check.options.package)
    said = state, result.message, result.exit_code
    return Entry(check.name, now(), *said, package, baseline, None, check.settings)


def _new_or_known(
    check: Check, result: Result, newest: str, results: str, reported: Sequence[Entry], out: Path
) -> tuple[State, Result]:
    if not reported:
        return "new", result
    known = {identity for entry in reported for identity in entry.changes}
    scrubbed = _scrubbed(result, check)
    changes = _counted(scrubbed, check)
    gone = known - set(map(_identity, changes))
    if fresh := [c for c in changes if _identity(c) not in known and not _stands_in(c, gone)]:
        lead = f"Not reported before: {'; '.join(dict.fromkeys(map(_identity, fresh)))}."
        answer = scrubbed.changes.index(fresh[0])
        return "new", replace(result, answer=answer, message=f"{lead} {result.message}")
    last = reported[0].tested
    if last and last != newest:
        # A long run is stopped once it diverges, so a known change can hide one at a later step.
        try:
            further = _run(check, last, newest, out / SINCE_REPORTED).result
        except LossbisectError as error:
            # A version that has been deleted is still known by what it gave.
            seen = any(entry.results == results or entry.tested == newest for entry in reported)
            further = Result("run", "no-change" if seen else "inconclusive", error.message)
        result = replace(result, runs=result.runs + further.runs)
        if _counted(further, check):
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


def _run(check: Check, good: str, bad: str, out: Path) -> Outcome:
    words = ("run", "--good", good, "--bad", bad, *check.words)
    return run(good, bad, replace(check.options, out=out, invocation=words), edit=False)


def _digests(outcome: Outcome) -> tuple[str, str]:
    """Of the user's code, and of the results that the last change leads to."""
    values = [curve.bad for table in outcome.tables[-1:] for curve in table.curves]
    last = outcome.result.changes[-1]
    # For text, the values only count the words that differ. The evidence quotes them.
    said = last.evidence[:1] if last.metric == TEXT else last.failure
    return digest(outcome.probe and outcome.probe.sources), digest(repr(values), said)


def _counted(result: Result, check: Check) -> list[Change]:
    """Rounding passes, unless the check says itself how near is near enough."""
    options = check.options
    strict = options.exact or options.rtol is not None or options.atol is not None
    return [change for change in result.changes if strict or change.kind != "rounding"]


def _undecided(result: Result) -> bool:
    return result.status == "inconclusive" and not result.changes


def _identity(change: Change) -> str:
    """What a pre-release brought in is the same change when the release itself has it."""
    where = change.first_bad
    with contextlib.suppress(InvalidVersion):
        if change.commit is None and Version(where).is_prerelease:
            where = Version(where).base_version
    return f"{', '.join(change.packages)} {where}"


def _stands_in(change: Change, gone: Collection[str]) -> bool:
    """Once the release that brought a change is deleted, the next one seems to bring it."""
    for identity in gone:
        packages, _, where = identity.rpartition(" ")
        with contextlib.suppress(InvalidVersion):
            between = Version(change.last_good) < Version(where) < Version(change.first_bad)
            if between and packages == ", ".join(change.packages):
                return True
    return False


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
