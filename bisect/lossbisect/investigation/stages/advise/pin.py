"""A requirement that gives the good end's results, and what has to move with it."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from packaging.version import Version

from lossbisect.environments.model import Candidate, Pin
from lossbisect.evidence import shown
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.stages.advise.gap import Gap


def with_good_pin(catalog: Catalog, gap: Gap, found: Finding) -> Finding:
    """For the last release that was seen to be good, or for one as good if that is yanked."""
    first, good = gap.opening, gap.good
    if good.yanked and first.stack and first.blames_its_package:
        (package,) = first.change.packages
        releases = catalog.chooser.index.releases(package)
        offered = (r for r in releases if not (r.yanked or r.number.is_prerelease))
        older = [r for r in offered if r.number < Version(good.label)]
        for other in (
            *(first.stack.with_release(package, r) for r in older[-1:]),
            gap.ends.line.ends[0],
        ):
            if not other.yanked and gap.tester.cure(other).is_cure:
                return with_pin(gap, found, other)
    # A bound must leave no release untried, admit no bad one, and resolve to the one that ran.
    bounds = first is gap.changes[0] and first.names_a_release and not good.yanked
    return with_pin(gap, found, good, "<" if bounds else "==")


def with_pin(
    gap: Gap, found: Finding, good: Candidate, sign: Literal["==", "<", ">="] = "=="
) -> Finding:
    """`good` was run. For ">=", so was the newest release, with the same result."""
    ours, theirs, following = (
        {pin.name: pin for pin in side.environment().pins}
        for side in (good, gap.bad, gap.opening.bad)
    )
    guilty = found.change.packages
    if not all(name in ours for name in guilty):  # A commit, Python, or a package that was absent.
        return found

    def bound(pin: Pin) -> str:
        other = following.get(pin.name)
        if pin.url or other is None or other.url or Version(pin.version).is_prerelease:
            return pin.requirement
        if sign == "<" and Version(pin.version) < Version(other.version):
            return f"{pin.name}<{other.version}"
        return f"{pin.name}>={pin.version}" if sign == ">=" else pin.requirement

    accused = {name for one in gap.changes for name in one.change.packages}
    # With an open end, the resolver has to move these as the release that it picks needs.
    moved = set() if sign == ">=" else {n for n in ours if theirs.get(n, ours[n]) != ours[n]}
    along = [pin.requirement for name, pin in ours.items() if name in (moved | accused) - {*guilty}]
    pins = [bound(ours[name]) for name in guilty]
    ran = [f"{name} {ours[name].version}" for name in guilty]
    others = tuple(one for one in found.advice if one.claim != "pin")
    pinned = replace(found, advice=others).changed(pin=" ".join(pins))
    return pinned.advising(shown("pin", requirements=[*pins, *along], ran=ran, yanked=good.yanked))
