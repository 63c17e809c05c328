"""Whether a later release undoes a change, judged by that change's own evidence.

After an unrelated change no release gives the good numbers any more. From there on, the measure
is that release with the change's patch applied.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lossbisect.candidates.index import Release
from lossbisect.environments.model import Candidate
from lossbisect.environments.source_builds import SLACK
from lossbisect.environments.stack import Stack
from lossbisect.evidence import shown
from lossbisect.investigation.advise import patch
from lossbisect.investigation.advise.pin import with_pin
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.trials import Cures, root_of
from lossbisect.runs.model import Failure
from lossbisect.search.bisection import Outcome, bisect

# The search steps over this many unrelated changes.
MOST_OTHER_CHANGES = 3


class _Spent(Exception):
    """No more runs are to be had."""


def with_later_releases(catalog: Catalog, cures: Cures, found: Finding) -> Finding:
    releases = catalog.chooser.index.releases(cures.package) if found.stack else ()
    known = {release.version: release for release in releases}
    good, bad = (known.get(side.label) for side in (found.good, found.bad))
    if not (found.stack and good and bad and good.number < bad.number):
        return found
    later = [
        r for r in releases if r.number > bad.number and not r.yanked and not r.number.is_prerelease
    ]
    ready = [r for r in later if not catalog.chooser.index.must_wait(cures.package, r)]
    if later and not ready:
        what = "Whether a later release undoes it"
        cause = "your waiting period for new uploads rules them out"
        return found.advising(shown("no advice", what=what, cause=cause))
    if not later:
        return found.advising(shown("nothing newer", package=cures.package, release=bad.version))
    stack = found.stack.holding(found.bad.environment())
    line = [found.bad, *(_on(stack, cures.package, release) for release in ready)]
    try:
        return _Later(catalog, cures, found, line[-1]).searched(line)
    except _Spent:
        what = "Whether a later release undoes it"
        return found.advising(shown("no advice", what=what, cause="no more runs were allowed"))


def _on(stack: Stack, package: str, release: Release) -> Candidate:
    """What the release forces to move may be as young as it is. All else stays."""
    day = stack.recipe.as_of
    day = max(day, release.uploaded + SLACK) if day and release.uploaded else day
    return replace(stack, recipe=replace(stack.recipe, as_of=day)).with_release(package, release)


def _first(line: Sequence[Candidate], holds: Callable[[Candidate], bool | None]) -> tuple[int, int]:
    """The last for which it fails and the first for which it holds, as it does at the end."""

    def relate(_: int, index: int, *__: object) -> Outcome:
        answer = holds(line[index])
        return "untestable" if answer is None else "differ" if answer else "agree"

    boundary = bisect(len(line), relate, first_only=True)[0].found[0]
    return boundary.last_good, boundary.first_bad


class _Later:
    def __init__(self, catalog: Catalog, cures: Cures, found: Finding, newest: Candidate) -> None:
        self._newest = newest
        self._builder, self._cures, self._found = catalog.builder, cures, found
        self._brief: Judge = cures.brief

    def searched(self, line: Sequence[Candidate]) -> Finding:
        found = self._followed(line)
        if failure := self._obstacle(line[-1]):
            return found.advising(
                shown("newest won't run", newest=line[-1].label, cause=failure.cause)
            )
        return found

    def _followed(self, line: Sequence[Candidate]) -> Finding:
        found, newest, reference = self._found, line[-1], self._found.good
        # If the newest doesn't run, one bisection finds a change or else the last that does.
        runs = not self._obstacle(newest)

        def unlike(anchor: Candidate, one: Candidate) -> bool | None:
            return True if not runs and self._obstacle(one) else self._differ(anchor, one)

        for _ in range(MOST_OTHER_CHANGES + 1):
            anchor = line[0]
            if (moved := unlike(anchor, newest)) is False:
                return found.advising(shown("still there", newest=newest.label))
            if moved is None:
                break
            last, index = _first(line, partial(unlike, anchor))
            if self._obstacle(line[index]):
                there = shown("still there", newest=line[last].label, following=line[index].label)
                return found.advising(there)
            release, line = line[index], line[index:]
            if undone := self._undone(reference, anchor, release):
                return undone
            mended = self._moved_by_the_patch(release)
            if mended is None:
                if self._moved_by_the_patch(release, "--reverse"):
                    why = shown("lines are back", release=release.label)
                    return found.changed(undone_in=release.label).advising(why)
                break
            reference = mended
        return self._at_the_end(line)

    def _at_the_end(self, line: Sequence[Candidate]) -> Finding:
        """The trail is lost at the line's start, but the newest release may speak for itself."""
        if self._obstacle(line[-1]):
            line = line[: _first(line, lambda one: bool(self._obstacle(one)))[0] + 1]
        found, good, newest = self._found, self._found.good, line[-1]
        if len(line) > 1 and self._differ(good, newest) is False:
            _, index = _first(line, lambda one: _negated(self._differ(good, one)))
            if undone := self._undone(good, found.bad, line[index]):
                return undone
        if self._moved_by_the_patch(newest):
            return found.advising(shown("lines still there", newest=newest.label))
        return found.advising(shown("trail lost", release=line[0].label, newest=newest.label))

    def _undone(
        self, reference: Candidate, before: Candidate, release: Candidate
    ) -> Finding | None:
        trial = replace(self._cures, good=reference, bad=before).trial(release)
        if trial.outcome == "spent":
            raise _Spent
        if trial.outcome != "good":
            return None
        found = self._found.changed(undone_in=release.label)
        if reference != found.good:
            return found.advising(
                shown("undone beside others", trial.covered, release=release.label)
            )
        newest = self._newest
        latest = self._cures.trial(newest)
        onward = latest.outcome == "good"
        others = release is not newest and not self._obstacle(newest)
        facts: dict[str, object] = {"release": release.label, "newest": others and newest.label}
        facts |= {"onward": onward and latest.how}
        found = found.advising(shown("undone", trial.covered, how=trial.how, **facts))
        return with_pin(found, release, onward)

    def _moved_by_the_patch(self, release: Candidate, *options: str) -> Candidate | None:
        """The release with the patch, if that fits and makes a difference."""
        text, root = self._found.change.patch, root_of(self._builder, release, self._cures.package)
        files = text and root and patch.apply(self._builder.cache, text, root, "-C1", *options)
        mended = replace(self._cures, bad=release).patched(files) if files else None
        return mended if mended and self._differ(release, mended) else None

    def _obstacle(self, candidate: Candidate) -> Failure | None:
        (run,) = self._brief.oracle.observe([candidate], self._brief.experiment)
        if run.failure and run.failure.kind == "spent":
            raise _Spent
        known = self._found.verdict.failure
        return None if run.failure and known and known.is_like(run.failure) else run.failure

    def _differ(self, first: Candidate, second: Candidate) -> bool | None:
        """Short runs may show a difference, and only whole ones that there is none."""
        for judge in (self._brief, self._cures.judge):
            verdict = judge.screen(first, second)
            if isinstance(verdict, Blocked) and verdict.spent:
                raise _Spent
            if isinstance(verdict, Blocked) or verdict.relation == "unsure":
                return None
            if not verdict.agrees_for(judge.sought):
                return True
        return False


def _negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer
