"""From the proved functions to their fewest hunks, and to a patch file that is itself tested."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.repository.git import GitFailed, run_git
from lossbisect.environments.build import Builder
from lossbisect.evidence import shown
from lossbisect.explanation import hunks
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding

# Patches that are run while hunks are left out.
BUDGET = 16


def with_patch(
    builder: Builder, scrub: Callable[[str], str], tester: CureTester, found: Finding
) -> Finding:
    if not (found.proof and found.proof.patch and found.proof.bad):
        return found
    root = found.proof.bad.root
    before = _texts(root, found.proof.patch)
    # The proof's files were read with universal newlines.
    whole = {
        file: text.replace("\n", "\r\n") if "\r\n" in before[file] else text
        for file, text in found.proof.patch.items()
    }

    def cure(files: hunks.Files) -> bool:
        return tester.trial(tester.patched(files)).outcome == "good"

    kept, minimal = hunks.fewest(before, hunks.hunks_between(before, whole), cure, BUDGET)
    # What is tested is what will be written, and nothing is written with a secret in it.
    text = scrub(hunks.patch_file(before, hunks.applied(before, kept)))
    files = _apply(builder.cache, text, root)
    trial = tester.trial(tester.patched(files)) if files else None
    if trial is None or trial.outcome != "good":
        blocked = trial.blocked if trial else None
        cause = blocked.failure.cause if blocked else "the file didn't pass its own test"
        return found.advising(shown("no advice", what="A patch", cause=cause))
    lines = _joined(hunk.place for hunk in kept if before[hunk.file])
    minimal = minimal and not tester.judge.oracle.out_of_runs
    why = shown("patch", trial.covered, how=trial.how, release=found.bad.label, minimal=minimal)
    return found.changed(lines=lines, patch=text).advising(why)


def _apply(cache: Cache, patch: str, root: Path) -> dict[str, str] | None:
    """The files that a patch makes of clean copies of those under `root`. None if it won't fit."""
    names = re.findall(r"(?m)^\+\+\+ b/(.+)\n@@ ", patch)
    with cache.draft() as draft:
        for name, text in _texts(root, names).items():
            if text:
                storage.write_atomically(draft / name, text)
        storage.write_atomically(draft / "fix.patch", patch)
        try:
            # In a repository of its own, since inside another git would pass the files by.
            run_git(draft, "init", "--quiet", configured=False)
            run_git(draft, "apply", "--whitespace=nowarn", "fix.patch", configured=False)
        except GitFailed:
            return None
        return _texts(draft, names)


def _texts(root: Path, names: Iterable[str]) -> dict[str, str]:
    """Empty for a file that isn't there."""
    paths = {name: root / name for name in names}
    return {name: p.read_bytes().decode() if p.is_file() else "" for name, p in paths.items()}


def _joined(places: Iterable[str]) -> tuple[str, ...]:
    """With neighbouring ranges of lines as one."""
    joined: list[tuple[str, int, int]] = []
    for place in places:
        file, _, span = place.rpartition(":")
        first, last = map(int, span.split("-"))
        if joined and joined[-1][0] == file and first <= joined[-1][2] + 1:
            first = joined.pop()[1]
        joined.append((file, first, last))
    return tuple(f"{file}:{first}-{last}" for file, first, last in joined)
