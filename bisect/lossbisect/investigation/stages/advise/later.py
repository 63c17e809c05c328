"""What upgrading does: run the newest release, and then bisect. Only what was run is said."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from lossbisect.candidates.index import Release
from lossbisect.environments.model import Candidate
from lossbisect.environments.source_builds import SLACK
from lossbisect.environments.stack import Stack
from lossbisect.errors import Untestable
from lossbisect.evidence import shown
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.stages.advise.gap import Gap
from lossbisect.investigation.stages.advise.pin import with_pin
from lossbisect.progress import log
from lossbisect.runs.model import Failure
from lossbisect.search.bisection import Outcome, bisect

WHAT = "Whether a later release undoes it"


def with_later_releases(catalog: Catalog, gap: Gap, found: Finding) -> Finding:
    tester, stack = gap.tester, gap.closing.stack
    releases = catalog.chooser.index.releases(tester.package) if stack else ()
    known = {release.version: release for release in releases}
    # The user is at the bad end, which may lie well past the last change.
    sides = gap.good, gap.ends.line.ends[1]
    good, bad = (known.get(side.environment().versions.get(tester.package, "")) for side in sides)
    if not (stack and good and bad and good.number < bad.number):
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
    stack = stack.holding(gap.bad.environment())
    line = [gap.bad, *(_on(stack, tester.package, release) for release in ready)]
    advised = _searched(gap, tester, found, line)
    failure = _obstacle(tester, line[-1])
    if failure and (anew := _on_its_stack(catalog, gap, advised, line[-1], ready[-1])):
        advised, failure = anew, None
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


def _on_its_stack(
    catalog: Catalog, gap: Gap, found: Finding, failed: Candidate, newest: Release
) -> Finding | None:
    """The newest release on the stack of its own day, beside the change's two sides on that.

    No requirement follows from it, since the user's own stack wasn't tried.
    """
    judge, package, chooser = gap.tester.judge, gap.tester.package, catalog.chooser
    versions = (side.environment().versions[package] for side in (gap.good, gap.bad))
    sides = [release for v in versions if (release := chooser.index.release(package, v))]
    try:
        stack = chooser.for_release(package, newest, *sides)
        good, bad, last = (stack.with_release(package, one) for one in (*sides, newest))
        with contextlib.suppress(Untestable):
            if not last.environment().differences(failed.environment()):
                return None
    except Untestable:
        return None
    log.info("Trying %s again, with the packages of its own day", newest.version)
    if _obstacle(gap.tester, last) or (verdict := judge.compare(good, bad)).relation != "diverged":
        return None
    tester = CureTester(judge.targeting(verdict), good, bad, package)
    there = _searched(None, tester, replace(found, advice=()), [bad, last]).advice
    return found.advising(shown("newer stack", stack=stack.describe(), advice=there))


def _first(
    line: Sequence[Candidate], holds: Callable[[Candidate], bool | None], likely: Sequence[int] = ()
) -> tuple[int, int]:
    """The last for which it fails and the first for which it holds, as it does at the end."""

    def relate(_: int, index: int, *__: object) -> Outcome:
        answer = holds(line[index])
        return "untestable" if answer is None else "differ" if answer else "agree"

    boundary = bisect(len(line), relate, likely, first_only=True)[0].found[0]
    return boundary.last_good, boundary.first_bad


def _searched(
    gap: Gap | None, tester: CureTester, found: Finding, line: Sequence[Candidate]
) -> Finding:
    """`line` is the bad release and all those after the user's."""
    following = None
    if _obstacle(tester, line[-1]):
        failing = tester.guide.first_to_fail(line) if tester.guide else []
        last, first = _first(line, lambda release: bool(_obstacle(tester, release)), failing)
        line, following = line[: last + 1], line[first].label
    bad, newest = line[0], line[-1]
    if newest == bad:
        return found
    outcome, guide = tester.trial(newest).outcome, tester.guide
    likely = guide.changes(line, first_only=True) if guide and outcome != "bad" else []
    if outcome == "good":
        _, index = _first(line, lambda release: _is_good(tester, release), likely)
        return _reached(gap, tester, found, line[index], newest, is_last=following is None)
    if likely:  # A slow job is run on an earlier release only if that cures the guide's script.
        release = line[likely[0]] if tester.is_likely_cure(line[likely[0]]) else newest
        return _reached(gap, tester, found, release, newest, is_last=False)
    if (moved := _differ(tester, bad, newest)) is False and _differ(tester, tester.good, newest):
        return found.advising(shown("still there", newest=newest.label, following=following))
    # The first release that differs from the bad one may be good, or nearer than the newest.
    # That isn't worth its runs where all that has moved since is slight beside the change.
    worth_finding = moved and outcome != "bad"
    first = _first(line, lambda one: _differ(tester, bad, one))[1] if worth_finding else -1
    return _reached(gap, tester, found, line[first], newest, is_last=False)


def _reached(
    gap: Gap | None,
    tester: CureTester,
    found: Finding,
    release: Candidate,
    newest: Candidate,
    is_last: bool,
) -> Finding:
    """What these two releases give, and a pin for the first if that is the good result."""
    trials = {one: tester.cure(one) for one in (release, newest)}
    for one, trial in trials.items():
        if trial.outcome == "good":
            facts = {"release": one.label, "how": trial.how, "results": trial.results}
            found = found.advising(shown("undone", trial.covered, **facts))
            found = found.changed(undone_in=found.change.undone_in or one.label)
        else:
            judge, good = tester.judge, tester.good
            gaps = judge.try_evaluate(judge.symptom.gaps, (good, tester.bad, one))
            if one != newest and gaps and math.isclose(gaps.before, gaps.after, rel_tol=0.1):
                continue  # A release on the way that is as far off as the bad one is no news.
            verdict = judge.quick_compare(good, one)
            labels = {"release": one.label, "good": good.label, "bad": tester.bad.label}
            found = found.advising(shown("as measured", None, verdict=verdict, gaps=gaps, **labels))
    cures = [one for one, trial in trials.items() if trial.is_cure]
    if not (gap and cures):
        return found
    return with_pin(gap, found, cures[0], ">=" if is_last and newest in cures else "==")


def _is_good(tester: CureTester, release: Candidate) -> bool | None:
    return None if _obstacle(tester, release) else tester.trial(release).outcome == "good"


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
