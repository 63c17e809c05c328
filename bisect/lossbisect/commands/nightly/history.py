"""history.json: what each check found on each night."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lossbisect import storage
from lossbisect.commands.nightly.config import Check

HISTORY = "history.json"
HISTORY_FORMAT = 1

# "new" and "known" are both divergences.
State = Literal["same", "new", "known", "inconclusive", "error"]


@dataclass(frozen=True)
class Entry:
    """One check on one night. Its text is scrubbed."""

    check: str
    # In UTC, as 2025-01-31T03:17:00Z.
    time: str
    state: State
    message: str
    exit_code: int
    package: str
    # Both as `run` takes them, with their prefixes. `tested` is None if it was never learnt.
    baseline: str
    tested: str | None
    # `Check.settings`.
    settings: str
    # Each change beyond rounding, as its packages and where it came in.
    changes: tuple[str, ...] = ()
    # The largest difference over the tolerance among them.
    margin: float | None = None
    hardware: str = ""
    runs: int = 0
    seconds: float = 0.0
    # For a divergence, digests of the user's code and of what the tested version gave.
    script: str = ""
    results: str = ""

    @property
    def diverged(self) -> bool:
        return self.state in ("new", "known")


@dataclass(frozen=True)
class History:
    # Oldest first.
    entries: tuple[Entry, ...] = ()

    def of(self, check: Check, baseline: str) -> list[Entry]:
        """The nights on which this check asked what it asks now."""
        asked = check.name, check.settings, baseline
        return [one for one in self.entries if (one.check, one.settings, one.baseline) == asked]


def standing(entries: Sequence[Entry], script: str) -> list[Entry]:
    """The divergences reported since the last clean night or edit of the script, latest first."""
    recent = itertools.takewhile(
        lambda entry: entry.state != "same" and entry.script in ("", script), reversed(entries)
    )
    return [entry for entry in recent if entry.diverged]


def shown(end: str | None) -> str:
    kind, _, text = (end or ":?").partition(":")
    is_hash = kind == "git" and len(text) in (40, 64) and text.isalnum()
    return text[:10] if is_hash else text


def load_history(path: Path) -> History:
    return storage.load(path, History, HISTORY_FORMAT) if os.path.lexists(path) else History()


def recover_history(path: Path) -> tuple[History, list[str]]:
    """The history and no notes, or an empty one after a damaged file has been moved aside."""
    try:
        return load_history(path), []
    except storage.DamagedFile:
        names = (path.with_suffix(f".damaged-{n}.json") for n in itertools.count(1))
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        note = f"{path.name} was damaged, and is kept as {kept.name}. Any divergence counts as new."
        return History(), [note]


def save_history(path: Path, history: History) -> None:
    storage.save(path, history, HISTORY_FORMAT, indent=1)


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
