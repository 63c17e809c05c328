"""The fourth stage: a boundary's two sides face to face, and whether their package is to blame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate, Environment
from lossbisect.environments.resolve import name_of
from lossbisect.environments.stack import Stack
from lossbisect.errors import Untestable
from lossbisect.evidence import shown
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.search.bisection import Boundary


def confirmed(
    judge: Judge,
    candidates: Sequence[Candidate],
    package: str | None,
    boundary: Boundary,
    anchor: int,
) -> Finding:
    """The search compared each side with the anchor. An accusation needs them face to face."""
    good, bad = candidates[boundary.last_good], candidates[boundary.first_bad]
    untested = [candidates[index].label for index in boundary.untested]
    verdict, screened = judge.confirm(good, bad), judge.screen(candidates[anchor], bad)
    assert isinstance(screened, Verdict)
    if isinstance(verdict, Verdict) and verdict.relation in ("diverged", "rounding"):
        return finding(good, bad, verdict, judge.experiment, package, untested)
    found = finding(candidates[anchor], bad, screened, judge.experiment, package, untested)
    if isinstance(verdict, Blocked):
        why = shown("failed", what="The boundary", cause=verdict.failure.cause)
        return replace(found, settled=False).changed(last_good=good.label).adding(why)
    if verdict.relation == "same" and screened.against == "tolerance" and not screened.noisy:
        drift = shown("drift", since=candidates[anchor].label)
        return found.changed(last_good=good.label).adding(drift)
    between = tuple(candidate.label for candidate in candidates[anchor + 1 : boundary.first_bad])
    return replace(found, settled=False).changed(untested=between)


def attributed(found: Finding, judge: Judge, stack: Stack) -> Finding:
    """Check that the package is guilty, and not the stack under it or what it forced along."""
    found, change = replace(found, stack=stack), found.change
    if not change.moved_with or change.untested:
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
        control = _on(side, crossed, f"{side.label} with the other side's {', '.join(moved[:3])}")
        pair = (control, found.bad) if side is found.good else (found.good, control)
        verdict = judge.confirm(*pair)
        if isinstance(verdict, Blocked):
            what = f"Whether {', '.join(moved)} is the cause"
            found = found.adding(shown("failed", what=what, cause=verdict.failure.cause))
        elif verdict.agrees:
            why = shown("dependencies guilty", package=package, version=side.label, moved=moved)
            return found.changed(packages=moved, moved_with=(package,)).adding(why)
        elif verdict.relation == "diverged" and not crossed.differences(other)[1:]:
            return found.adding(shown("dependencies cleared", moved=moved))
    return found


def _on(candidate: Candidate, environment: Environment, label: str) -> Candidate:
    return replace(candidate, label=label, source=environment)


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


def with_undoing(findings: Sequence[Finding], judge: Judge) -> list[Finding]:
    """Mark each change whose old numbers a later one brings back."""
    marked = list(findings)
    real = [n for n, found in enumerate(findings) if not found.is_rounding]
    for position, later in enumerate(real):
        for earlier in reversed(real[:position]):
            if judge.agree(findings[earlier].good, findings[later].bad):
                undoer, undone = (marked[n].change.first_bad for n in (later, earlier))
                marked[later] = marked[later].changed(undoes=undone)
                if marked[earlier].change.undone_in is None:
                    marked[earlier] = marked[earlier].changed(undone_in=undoer)
                break
    return marked
