"""Whom to charge with a confirmed change: the package, what moved with it, or the stack."""

from __future__ import annotations

from dataclasses import replace

from lossbisect.candidates.index import Release
from lossbisect.environments.model import Candidate
from lossbisect.environments.resolve import name_of
from lossbisect.environments.stack import ReleaseOnStack, Stack
from lossbisect.errors import Untestable
from lossbisect.evidence import shown
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Line, Space
from lossbisect.investigation.spaces.commits import CommitRange
from lossbisect.investigation.spaces.releases import NoStack, ReleaseRange
from lossbisect.investigation.stages.bisect import bisect
from lossbisect.investigation.stages.commits import against_its_parent, inside
from lossbisect.investigation.stages.confirm import confirm
from lossbisect.progress import log


def attribute(judge: Judge, space: Space, line: Line, found: Finding) -> list[Finding]:
    """A change between two of the line's candidates, as narrow and sure as it can be made."""
    if isinstance(space, CommitRange) and found.status == "found":
        return inside(found, against_its_parent(judge, space.commits, found, space.path)) or [found]
    if not isinstance(space, ReleaseRange):
        return [found]
    stack = line.stacks[found.bad]
    found = replace(found, one_release=_release_of(found.good) == _release_of(found.bad))
    if line.stacks[found.good] != stack and not found.one_release:
        return [replace(found, settled=False).adding(shown("no shared stack"))]
    found = check_dependencies(judge, found, stack)
    if found.change.untested and found.settled and not found.is_rounding:
        return _on_their_own_stack(judge, space.catalog, found)
    return [found]


def check_dependencies(judge: Judge, found: Finding, stack: Stack) -> Finding:
    """Check that the package is guilty, and not the stack under it or what it forced along."""
    found, change = replace(found, stack=stack), found.change
    if not (found.is_change and change.moved_with) or change.untested:
        return found
    if found.one_release:
        return _on_two_stacks(found, stack)
    (package,) = change.packages
    before, after = found.good.environment(), found.bad.environment()
    if found.is_rounding or before.layer or after.layer:
        return found
    # Either release may also run with the other's dependencies, which tells the two apart.
    for side, own, other in ((found.good, before, after), (found.bad, after, before)):
        try:
            crossed = stack.holding(other).environment(f"{package}=={own.versions[package]}")
        except Untestable:
            continue
        if not (moved := own.differences(crossed)):
            continue
        label = f"{side.label} with the other side's {', '.join(moved[:3])}"
        control = replace(side, label=label, source=crossed)
        pair = (control, found.bad) if side is found.good else (found.good, control)
        verdict = judge.compare_fresh(*pair)
        if verdict.blocked:
            what = f"Whether {', '.join(moved)} is the cause"
            found = found.adding(verdict.blocked.leaving_open(what))
        elif verdict.agrees:
            why = shown("dependencies guilty", package=package, version=side.label, moved=moved)
            return found.changed(packages=moved, moved_with=(package,)).adding(why)
        elif verdict.relation == "diverged" and not crossed.differences(other)[1:]:
            return found.adding(shown("dependencies cleared", moved=moved))
    return found


def _on_two_stacks(found: Finding, stack: Stack) -> Finding:
    (package,), moved = found.change.packages, found.change.moved_with
    asked = {"python", "torch", "numpy", *map(name_of, stack.recipe.requirements)} - {"setuptools"}
    named = tuple(name for name in moved if name in asked) or moved
    versions = (side.environment().versions for side in (found.good, found.bad))
    good, bad = (
        ", ".join(f"{name} {v.get(name, 'absent')}" for name in named[:4]) for v in versions
    )
    return found.changed(
        packages=named,
        moved_with=tuple(name for name in moved if name not in named),
        last_good=f"{found.good.label} with {good}",
        first_bad=f"{found.bad.label} with {bad}",
    ).adding(shown("stack guilty", package=package, version=found.good.label))


def _on_their_own_stack(judge: Judge, catalog: Catalog, found: Finding) -> list[Finding]:
    """A second search. A stack chosen for a wide range can be too young for some of it."""
    what = "Whether the untested releases run on a stack of their own day"
    try:
        near = ReleaseRange(catalog, _release_of(found.good), _release_of(found.bad))
        line = near.planned()
        if not line.ends[1].environment().differences(found.bad.environment()):
            return [found]
    except (NoStack, Untestable) as error:
        return [found.adding(shown("failed", what=what, cause=error.message))]
    log.info("Trying %s to %s on %s", found.good.label, found.bad.label, near.held())
    ends = judge.compare(*line.ends)
    if ends.relation != "diverged":
        return [found.adding(ends.blocked.leaving_open(what)) if ends.blocked else found]
    again = judge.targeting(ends)
    findings = confirm(again, line, bisect(again, line))
    findings = [one for one in findings if one.verdict.relation == "diverged"]
    untested = sum(len(one.change.untested) for one in findings)
    if not findings or untested >= len(found.change.untested):
        return [found]
    assert found.stack
    return [
        replace(
            check_dependencies(judge, one, near.stack).adding(
                shown("own stack", stack=near.held())
            ),
            arrives_at=found.stack.with_release(catalog.package, _release_of(one.bad)),
        )
        for one in findings
    ]


def _release_of(candidate: Candidate) -> Release:
    assert isinstance(candidate.source, ReleaseOnStack)
    return candidate.source.release
