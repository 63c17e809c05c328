"""From the proved functions to their fewest hunks, and to a patch file that is itself tested."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.repository.git import GitFailed, run_git
from lossbisect.environments.build import Builder
from lossbisect.environments.model import Candidate
from lossbisect.evidence import shown
from lossbisect.explanation import hunks
from lossbisect.explanation.functions.contract import Patch
from lossbisect.investigation.cures import CureTester, root_of, traced
from lossbisect.investigation.finding import Finding
from lossbisect.readers.python import BYTE_ORDER_MARK, decoded, encoded

# Patches that are run while hunks are left out.
BUDGET = 16


def with_patch(
    builder: Builder, scrub: Callable[[str], str], tester: CureTester, found: Finding
) -> Finding:
    if not (found.proof and found.proof.patch and found.proof.difference):
        return found
    root = found.proof.difference.bad.root
    before = _texts(root, found.proof.patch)
    whole = {file: _in_the_form_of(before[file], text) for file, text in found.proof.patch.items()}
    restored = tester.patched(Patch(found.proof.patch, "the proved code restored"))
    if tester.cure(restored, proving=False).results == "changed":
        cause = "restoring that code doesn't bring the good side's results back"
        return found.advising(shown("no advice", what="A patch", cause=cause))

    def cure(files: hunks.Files) -> bool:
        count = len(hunks.hunks_between(before, files))
        fewer = tester.patched(Patch(files, f"{count} of the patch's {len(every)} hunks"))
        return tester.is_likely_cure(fewer)

    every = hunks.hunks_between(before, whole)
    kept, minimal = hunks.fewest(before, every, cure, BUDGET)
    # What is tested is what will be written, and nothing is written with a secret in it.
    text = scrub(hunks.patch_file(before, hunks.applied(before, kept)))
    files = _apply(builder.cache, text, root)
    trial = tester.cure(tester.patched(Patch(files, "fix.patch"))) if files else None
    if tester.guide and not (trial and trial.is_cure):  # The job needs more than the script does.
        return with_patch(builder, scrub, tester.unguided(), found)
    if trial is None or not trial.is_cure:
        blocked = trial.blocked if trial else None
        cause = blocked.failure.cause if blocked else "the file didn't pass its own test"
        return found.advising(shown("no advice", what="A patch", cause=cause))
    lines = _joined(hunk.place for hunk in kept if before[hunk.file])
    # A hunk that the guide's script needs, the job may not.
    minimal = minimal and not (tester.judge.oracle.out_of_runs or (tester.guide and len(kept) > 1))
    facts = {"release": found.bad.label, "how": trial.how, "results": trial.results}
    why = shown("patch", trial.covered, minimal=minimal, **facts)
    return found.changed(lines=lines, patch=text).advising(why)


def with_patch_on(builder: Builder, tester: CureTester, end: Candidate, found: Finding) -> Finding:
    """The user is at the bad end, and wants to know whether the same file helps there."""
    root = root_of(builder, end, tester.package) if found.change.patch else None
    if root is None:
        return found
    files = _apply(builder.cache, found.change.patch, root)
    if files is None:
        return found.advising(shown("patch falls short", end=end.label, applies=False))
    patched = traced(end, tester.package).patched(f"{end.label} with fix.patch", files)
    trial = tester.cure(patched)
    if trial.outcome == "good":
        facts = {"end": end.label, "how": trial.how, "results": trial.results}
        return found.advising(shown("patch holds", trial.covered, **facts))
    if trial.blocked:
        return found
    return found.advising(shown("patch falls short", end=end.label, applies=True))


def _in_the_form_of(original: str, text: str) -> str:
    """The proof's files were read with universal newlines, and without a byte-order mark."""
    text = text.replace("\n", "\r\n") if "\r\n" in original else text
    return BYTE_ORDER_MARK + text if original.startswith(BYTE_ORDER_MARK) else text


def _apply(cache: Cache, patch: str, root: Path) -> dict[str, str] | None:
    """The files that a patch makes of clean copies of those under `root`. None if it won't fit."""
    names = re.findall(r"(?m)^\+\+\+ b/(.+)\n@@ ", patch)
    with cache.draft() as draft:
        for name, text in _texts(root, names).items():
            if text:
                storage.write_atomically(draft / name, encoded(text))
        storage.write_atomically(draft / "fix.patch", hunks.patch_bytes(patch))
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
    return {name: decoded(p.read_bytes()) if p.is_file() else "" for name, p in paths.items()}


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
