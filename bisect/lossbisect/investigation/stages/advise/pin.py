"""A requirement that avoids a change, and what has to move with it."""

from __future__ import annotations

from dataclasses import replace

from packaging.version import Version

from lossbisect.environments.model import Candidate, Pin
from lossbisect.evidence import shown
from lossbisect.investigation.finding import Finding


def with_pin(found: Finding, good: Candidate, onward: bool = False) -> Finding:
    """`good` was run. `onward` says that so was the newest release, with the same result."""
    ours, theirs = (
        {pin.name: pin for pin in side.environment().pins} for side in (good, found.bad)
    )
    guilty = found.change.packages
    if not all(name in ours for name in guilty):  # A commit, Python, or a package that was absent.
        return found

    def bound(pin: Pin) -> str:
        other = theirs.get(pin.name)
        if pin.url or other is None or other.url:
            return pin.requirement
        if onward:
            return f"{pin.name}>={pin.version}"
        # A bound never resolves to a yanked release, and only neighbours leave none untried.
        before = Version(pin.version) < Version(other.version) and found.blames_its_package
        return f"{pin.name}<{other.version}" if before and not good.yanked else pin.requirement

    moved = [n for n in ours if n in theirs and n not in guilty and ours[n] != theirs[n]]
    pins = [bound(ours[name]) for name in guilty]
    # With an open end, the resolver has to move those as the release that it picks needs.
    along = [] if onward else [ours[name].requirement for name in moved]
    ran = [f"{name} {ours[name].version}" for name in guilty]
    others = tuple(one for one in found.advice if one.claim != "pin")
    pinned = replace(found, advice=others).changed(pin=" ".join(pins))
    return pinned.advising(shown("pin", requirements=[*pins, *along], ran=ran))
