"""`nightly accept`, and the committable file in which it moves baselines."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.commands.nightly.config import Check, Config, read_config
from lossbisect.commands.nightly.history import HISTORY, Entry, load_history, now, shown
from lossbisect.errors import SetupError, UsageError
from lossbisect.report.scrub import scrub_text

BASELINES_FORMAT = 1


@dataclass(frozen=True)
class Acceptance:
    package: str
    # The new baseline and the one before it, as `run` takes them. A branch is there as its hash.
    accepted: str
    previous: str
    # The configuration's `baseline` at the time. Once that is edited, this acceptance lapses.
    configured: str
    time: str
    reason: str


@dataclass(frozen=True)
class Baselines:
    checks: dict[str, Acceptance] = field(default_factory=dict)

    def of(self, check: Check) -> tuple[str, list[str]]:
        """The baseline in force, and a note if an acceptance has or had a say in it."""
        if (one := self.checks.get(check.name)) is None:
            return check.baseline, []
        accepted = f"{shown(one.accepted)}, accepted on {one.time[:10]}"
        package = canonicalize_name(check.options.package)
        if (one.package, one.configured) == (package, check.baseline):
            return one.accepted, [f"The baseline is {accepted}: {one.reason}"]
        lapsed = f"The configuration has been edited since {accepted}, so its own baseline holds."
        return check.baseline, [lapsed]


def baselines_path(config: Config) -> Path:
    """Two configurations in one folder don't share a file."""
    stem = "lossbisect" if config.path.name == "pyproject.toml" else config.path.stem
    return config.path.with_name(f"{stem}-baselines.json")


def load_baselines(path: Path) -> Baselines:
    if not os.path.lexists(path):
        return Baselines()
    try:
        return storage.load(path, Baselines, BASELINES_FORMAT)
    except storage.DamagedFile as error:
        hint = "Restore it from version control, or delete it to go back to the configuration's."
        raise storage.DamagedFile(error.message, hint) from error


def accept(
    check: str | None = None,
    *,
    reason: str,
    config: str | Path | None = None,
    out: str | Path | None = None,
) -> dict[str, Acceptance]:
    """Move a check's baseline to what its last night tested. None is each check that diverged.

    Returns the new acceptances by check. Raises `LossbisectError`.
    """
    if not reason.strip():
        raise UsageError("--reason is empty.", "Say why the new numbers are right.")
    reason = scrub_text(reason.strip())
    configured = read_config(config)
    wanted = configured.named([] if check is None else [check])
    history_path, path = Path(out or configured.default_out) / HISTORY, baselines_path(configured)
    history = load_history(history_path)
    # The lock lies in the cache, to leave nothing in the user's repository.
    with Cache().lock(f"baselines-{storage.digest(path.resolve())}"):
        baselines, moved, nights = load_baselines(path), {}, []
        for one in wanted:
            baseline, _ = baselines.of(one)
            for last in history.of(one, baseline)[-1:]:
                nights.append(last)
                passed = last.state == "same" and last.tested != baseline
                if last.tested and (last.diverged or (passed and check is not None)):
                    moved[one.name] = Acceptance(
                        last.package, last.tested, baseline, one.baseline, now(), reason
                    )
        if not moved:
            raise _nothing_to_accept(nights, history_path)
        try:
            merged = Baselines(dict(sorted((baselines.checks | moved).items())))
            storage.save(path, merged, BASELINES_FORMAT, indent=2)
        except OSError as error:
            raise SetupError(f"Can't write {path}: {error.strerror}.") from error
    return moved


def _nothing_to_accept(nights: list[Entry], history: Path) -> UsageError:
    if not nights:
        return UsageError(
            f"Nothing to accept: {history} has no night with the present baseline and settings.",
            "Run `lossbisect nightly` first, or give --out the folder that a night wrote.",
        )
    states = ", ".join(f"{night.check}: {night.state}" for night in nights)
    return UsageError(
        f"Nothing to accept: the last night found no divergence ({states}).",
        "Only what a night has compared can be accepted. Name a check to accept a newer version "
        "that agreed.",
    )
