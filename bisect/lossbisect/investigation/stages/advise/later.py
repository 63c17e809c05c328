"""Whether a later release undoes a change: run the newest, and then bisect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lossbisect.candidates.index import Release
from lossbisect.environments.model import Candidate
from lossbisect.environments.source_builds import SLACK
from lossbisect.environments.stack import Stack
from lossbisect.evidence import shown
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.stages.advise.pin import with_pin
from lossbisect.runs.model import Failure
from lossbisect.search.bisection import Outcome, bisect

WHAT = "Whether a later release undoes it"


def with_later_releases(catalog: Catalog, tester: CureTester, found: Finding) -> Finding:
    releases = catalog.chooser.index.releases(tester.package) if found.stack else ()
    known = {release.version: release for release in releases}
    good, bad = (known.get(side.label) for side in (found.good, found.bad))
    if not (found.stack and good and bad and good.number < bad.number):
        return found
    later = [
        r for r in releases if r.number > bad.number and not r.yanked and not r.number.is_prerelease
    ]
    ready = [r for r in later if not catalog.chooser.index.must_wait(tester.package, r)]
    if later and not ready:
        cause = "your waiting period for new uploads rules them out"
        return found.advising(shown("no advice", what=WHAT, cause=cause))
    if not later:
        return found.advising(shown("nothing newer", package=tester.package, release=bad.version))
    stack = found.stack.holding(found.bad.environment())
    line = [found.bad, *(_on(stack, tester.package, release) for release in ready)]
    advised = _searched(tester, found, line)
    failure = _obstacle(tester, line[-1])
    if tester.judge.oracle.out_of_runs:  # A release that wasn't run has passed for untestable.
        return found.advising(shown("no advice", what=WHAT, cause="no more runs were allowed"))
    if failure:
        return advised.advising(
            shown("newest won't run", newest=line[-1].label, cause=failure.cause)
        )
    return advised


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


def _searched(tester: CureTester, found: Finding, line: Sequence[Candidate]) -> Finding:
    """`line` is the bad release and all the later ones."""
    bad, newest = line[0], line[-1]
    newest_runs = not _obstacle(tester, newest)

    def has_moved(release: Candidate) -> bool | None:
        # If the newest doesn't run, one bisection finds a change or else the last that does.
        if not newest_runs and _obstacle(tester, release):
            return True
        return _differ(tester, bad, release)

    if (moved := has_moved(newest)) is False:
        return found.advising(shown("still there", newest=newest.label))
    last, first = _first(line, has_moved) if moved else (0, len(line) - 1)
    if _obstacle(tester, line[first]):
        there = shown("still there", newest=line[last].label, following=line[first].label)
        return found.advising(there)
    if undone := _undone(tester, found, line[first], newest):
        return undone
    # That release changes something else, or mends a part. The newest may still be good.
    if newest_runs and _differ(tester, found.good, newest) is False:
        rest = line[first:] if line[first] != newest else line
        _, index = _first(rest, lambda release: _differ(tester, found.good, release) is False)
        if undone := _undone(tester, found, rest[index], newest):
            return undone
    return found.advising(shown("like neither", release=line[first].label))


def _undone(
    tester: CureTester, found: Finding, release: Candidate, newest: Candidate
) -> Finding | None:
    trial = tester.trial(release)
    if trial.outcome != "good":
        return None
    latest = tester.trial(newest)
    onward = latest.outcome == "good"
    also_ran = release != newest and not _obstacle(tester, newest)
    facts = {"release": release.label, "newest": also_ran and newest.label}
    why = shown("undone", trial.covered, how=trial.how, onward=onward and latest.how, **facts)
    return with_pin(found.changed(undone_in=release.label).advising(why), release, onward)


def _obstacle(tester: CureTester, candidate: Candidate) -> Failure | None:
    """Why it can't be tested. To fail as the bad release does is no obstacle."""
    judge = tester.short_runs
    (run,) = judge.oracle.observe([candidate], judge.experiment)
    known = judge.target.failure if judge.target else None
    return None if run.failure and known and known.is_like(run.failure) else run.failure


def _differ(tester: CureTester, first: Candidate, second: Candidate) -> bool | None:
    """Short runs may show a difference, and only whole ones that there is none."""
    early = tester.short_runs.differ(first, second)
    return tester.judge.differ(first, second) if early is False else early
