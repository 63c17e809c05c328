"""From two whole environments to the packages, and then the releases, that make them differ."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import astuple, replace

from lossbisect.candidates.index import Release, between
from lossbisect.environments.model import Environment
from lossbisect.errors import Untestable
from lossbisect.evidence import shown
from lossbisect.investigation.finding import Finding, finding, obstacle_in
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Line
from lossbisect.investigation.spaces.packages import Packages
from lossbisect.investigation.stages.attribute import check_dependencies
from lossbisect.investigation.stages.bisect import bisect
from lossbisect.investigation.stages.confirm import confirm
from lossbisect.progress import log
from lossbisect.quoting import listed
from lossbisect.search.subsets import Culprits, Effect, smallest_cause

_TRIED_ALONE = 2


def guilty_packages(judge: Judge, space: Packages) -> list[Finding]:
    """Find a smallest guilty set, then the next, until the bad environment's numbers result."""
    log.info("%d packages differ. Finding out which of them matter", len(space.factors))
    findings: list[Finding] = []
    base: frozenset[str] = frozenset()
    while judge.differ(space.blend(base), space.bad):
        found, taken = _one_cause(judge, space, base)
        findings += found
        if taken == base:
            break
        base = taken
    return findings


def _one_cause(
    judge: Judge, space: Packages, base: frozenset[str]
) -> tuple[list[Finding], frozenset[str]]:
    """A cause of what remains between `base` and the bad environment, and the next base."""
    start = space.blend(base)
    left = judge.quick_compare(start, space.bad)
    short_runs = judge.shortened(start, left.step)

    def diverges(taken: frozenset[str]) -> bool | None:
        if not judge.oracle.out_of_runs:
            with contextlib.suppress(Untestable):
                differs = short_runs.differ(start, space.blend(base | taken))
                state = {True: "bad", False: "good", None: "can't be told"}[differs]
                log.info("With the bad side's %s: %s.", listed(sorted(taken), 4), state)
                return differs
        return None

    others = [name for name in space.factors if name not in base]
    alone = (name for name in _likeliest(short_runs, space, others) if diverges(frozenset([name])))
    culprits = (
        Culprits((name,)) if (name := next(alone, None)) else smallest_cause(others, diverges)
    )
    chosen = _without_bystanders(space, base, frozenset(sum(astuple(culprits), ())), diverges)
    taken = space.blends.moved(base | chosen)
    enabling = frozenset(culprits.enabling if culprits.needed else ())
    if enabling and diverges(enabling) is False:
        # They are there only so that the rest can run, and belong on both sides.
        base = space.blends.moved(base | enabling)
    moved = taken - base
    guilty = sorted(
        name
        for name in moved
        if name not in enabling and not _forced(space, name, moved, chosen, base)
    )
    good, bad = space.blend(base), space.blend(taken)
    verdict = judge.compare_fresh(good, bad)
    if judge.oracle.out_of_runs or not verdict.differs:
        rest = finding(start, space.bad, left, judge.experiment, None)
        if judge.oracle.out_of_runs:  # The packages that are left to tell apart.
            rest = rest.changed(packages=tuple(sorted(moved)), untested=tuple(sorted(moved)))
        return [replace(rest, settled=False)], frozenset(space.factors)
    whole = finding(good, bad, verdict, judge.experiment, None).changed(
        packages=tuple(guilty), moved_with=tuple(sorted((moved | enabling) - set(guilty)))
    )
    for name in sorted(space.guessed.intersection(guilty)):
        space.catalog.note(f"One of the files doesn't give {name}'s version, so that is a guess.")
    if len(guilty) > 1 and len(culprits.needed) < len(guilty):
        whole = whole.changed(untested=tuple(guilty))
        return [whole.adding(shown("inseparable packages"))], taken
    return _to_releases(judge, space, whole, base), taken


def _likeliest(judge: Judge, space: Packages, names: Sequence[str]) -> list[str]:
    """The few whose code the bad environment runs the most of, when there are many."""
    if len(names) <= 2 * _TRIED_ALONE:
        return []
    run = judge.oracle.observe([space.bad], judge.experiment.but(inspect=1))[0]
    ran = [name for name in names if run.calls.get(name)]
    ran.sort(key=lambda name: (name != space.catalog.package, -run.calls[name]))
    return ran[:_TRIED_ALONE]


def _without_bystanders(
    space: Packages, base: frozenset[str], chosen: frozenset[str], diverges: Effect[str]
) -> frozenset[str]:
    """What a chosen package forced along may be guilty without it."""

    def moves_alone(name: str) -> bool:
        with contextlib.suppress(Untestable):
            return chosen.isdisjoint(space.blends.moved(base | {name}))
        return False

    free = frozenset(filter(moves_alone, space.blends.moved(base | chosen) - base - chosen))
    if len(free) > 1 and diverges(free) is False:
        return chosen
    for name in space.factors:
        moved = space.blends.moved(base | chosen) - base
        for dropped in sorted(chosen) if name in moved - chosen else ():
            other = chosen - {dropped} | {name}
            with contextlib.suppress(Untestable):
                if space.blends.moved(base | other) - base < moved and diverges(other):
                    chosen = other
                    break
    return chosen


def _forced(
    space: Packages, name: str, moved: frozenset[str], chosen: frozenset[str], base: frozenset[str]
) -> bool:
    """Whether it moved only because of a package that requires it."""
    users = space.blends.users_of(name) & moved
    if name not in chosen or not users:
        return bool(users)
    with contextlib.suppress(Untestable):
        return not users.isdisjoint(space.blends.moved(base | {name}))
    return True


def _to_releases(
    judge: Judge, space: Packages, whole: Finding, base: frozenset[str]
) -> list[Finding]:
    guilty = whole.change.packages
    before, after = whole.good.environment(), whole.bad.environment()
    if len(guilty) > 1:
        good, bad = (
            ", ".join(f"{n} {e.versions.get(n, 'absent')}" for n in guilty) for e in (before, after)
        )
        return [whole.changed(last_good=good, first_bad=bad).adding(shown("packages together"))]
    (package,) = guilty
    first, last = (_release(space, package, side) for side in (before, after))
    labels = [side.versions.get(package, "not installed") for side in (before, after)]
    ends = [
        replace(c, label=label) for c, label in zip((whole.good, whole.bad), labels, strict=True)
    ]
    whole = whole.changed(last_good=labels[0], first_bad=labels[1])
    if first is None or last is None:
        return [whole]
    log.info("%s makes the difference. Searching its releases", package)
    stack = space.blends.stack(base, varying=package)
    inner = between(space.catalog.chooser.index.releases(package), first, last)[1:-1]
    line = Line([ends[0], *(stack.with_release(package, r) for r in inner), ends[1]], package)
    findings = confirm(judge, line, bisect(judge, line))
    if obstacle_in(findings):
        return [replace(whole, settled=False)]
    return [check_dependencies(judge, found, stack) for found in findings]


def _release(space: Packages, package: str, environment: Environment) -> Release | None:
    pin = next((pin for pin in environment.pins if pin.name == package and not pin.url), None)
    return space.catalog.chooser.index.release(package, pin.version) if pin else None
