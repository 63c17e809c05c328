"""`nightly`: every check in turn, then the night's verdict and its files."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from lossbisect.commands.nightly import views
from lossbisect.commands.nightly.baselines import baselines_path, load_baselines
from lossbisect.commands.nightly.checking import Checked, check_tonight, entry_for
from lossbisect.commands.nightly.config import Check, read_config
from lossbisect.commands.nightly.history import (
    HISTORY,
    Entry,
    History,
    now,
    recover_history,
    save_history,
)
from lossbisect.errors import OUR_BUG, SetupError
from lossbisect.progress import log
from lossbisect.report import manifest
from lossbisect.report.folder import check_writable
from lossbisect.report.scrub import scrub_result
from lossbisect.result import Result, Status

# The gravest first. Our own bug outranks all, so that it never passes for a finding.
_EXIT_CODES = (OUR_BUG, 1, 2, 5, 4, 0)
_OURS = manifest.Manifest("nightly")


@dataclass(frozen=True)
class Night:
    result: Result
    checks: tuple[Entry, ...]
    out: Path


def nightly(
    config: str | Path | None = None,
    *,
    checks: Sequence[str] = (),
    allow_known: bool = False,
    out: str | Path | None = None,
    device: str = "auto",
    jobs: int | None = None,
    invocation: Sequence[str] = (),
) -> Night:
    """Compare each check's newest version with its baseline, and bisect what diverges.

    A check that fails is part of the night. `LossbisectError` is for the configuration, the
    baselines file and the output folder.
    """
    configured = read_config(config)
    wanted = configured.named(checks)
    out = Path(out or configured.default_out)
    with _alone_in(out):
        _publish(out, _unfinished(wanted))
        baselines = load_baselines(baselines_path(configured))
        history, notes = recover_history(out / HISTORY)
        done = []
        for check in wanted:
            log.info("Checking %s", check.name)
            baseline, about_it = baselines.of(check)
            check = replace(check, options=replace(check.options, device=device, jobs=jobs))
            earlier, folder = history.of(check, baseline), out / views.folder_of(check.name)
            done.append(check_tonight(check, baseline, earlier, folder, allow_known, about_it))
        entries = tuple(one.entry for one in done)
        result = scrub_result(replace(_verdict(done, notes), invocation=tuple(invocation)))
        history = History((*history.entries, *entries))
        texts = _texts(result, entries) | {"trend.html": views.trend(result, entries, history)}
        try:
            _publish(out, texts)
        except OSError:
            log.error("%s", views.plain_text(result, entries))  # No file will have it.
            raise
        _append_step_summary(texts["summary.md"])
        # Last, so that a night that was cut short can't make a divergence known unreported.
        save_history(out / HISTORY, history)
    return Night(result, entries, out)


def _texts(result: Result, entries: Sequence[Entry]) -> dict[str, str]:
    return {
        "result.json": views.result_json(result, entries) + "\n",
        "summary.md": views.summary(result, entries),
        "junit.xml": views.junit(entries),
    }


def _unfinished(checks: Sequence[Check]) -> dict[str, str]:
    """What a night that is killed leaves behind, in place of the last one's verdict."""
    result = Result("nightly", "inconclusive", f"The night of {now()} hasn't finished.", 4)
    return _texts(result, [entry_for(one, one.baseline, "inconclusive", result) for one in checks])


def _verdict(done: Sequence[Checked], notes: Sequence[str]) -> Result:
    def gravity(one: Checked) -> tuple[int, bool, bool]:
        entry = one.entry
        return _EXIT_CODES.index(entry.exit_code), entry.state != "new", not entry.diverged

    worst = min(done, key=gravity)
    state = worst.entry.state
    status: Status = "diverged" if state == "new" or state == "known" else state
    before = sum(len(one.result.changes) for one in done[: done.index(worst)])
    counts = Counter(one.entry.state for one in sorted(done, key=gravity))
    tally = ", ".join(f"{count} {views.WORDS[state]}" for state, count in counts.items())
    return Result(
        "nightly",
        status,
        f"{len(done)} check{'s' * (len(done) > 1)}: {tally}.",
        worst.entry.exit_code,
        runs=sum(one.result.runs for one in done),
        answer=before + (worst.result.answer or 0) if worst.entry.diverged else None,
        changes=tuple(change for one in done for change in one.result.changes),
        notes=(*notes, *(f"{one.entry.check}: {n}" for one in done for n in one.result.notes)),
        system=next((one.result.system for one in done if one.result.system), {}),
    )


@contextlib.contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    """Nights take turns, since each needs to know what the one before it reported."""
    check_writable(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / ".lossbisect.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for the night that is running in %s", out)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise SetupError(
            f"Can't write results to {out}: {error.strerror or error}.",
            "Make room there or give another --out. Finished runs are cached.",
        ) from error


def _publish(out: Path, texts: dict[str, str]) -> None:
    present = manifest.read_manifest(out)
    if present.files and present.findings != _OURS.findings:
        present = manifest.move_aside(out, present)
    manifest.publish(out, present, _OURS, {name: text.encode() for name, text in texts.items()})


def _append_step_summary(summary: str) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            # One unbuffered append stays whole beside another process's.
            with open(path, "ab", buffering=0) as file:
                file.write(f"\n{summary}".encode())
        except OSError as error:
            log.warning("Can't add to GITHUB_STEP_SUMMARY: %s.", error.strerror)
