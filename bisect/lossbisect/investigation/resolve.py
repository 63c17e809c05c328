"""The first stage: from the words given for the two ends to the space between them."""

from __future__ import annotations

from lossbisect.candidates.index import Release
from lossbisect.investigation.ends import End, Ends, Revision
from lossbisect.investigation.spaces import Space
from lossbisect.investigation.spaces.commits import CommitRange, Commits
from lossbisect.investigation.spaces.packages import Packages
from lossbisect.investigation.spaces.releases import ReleaseRange


def space_between(ends: Ends, first: End, last: End) -> Space:
    """This is the one place that asks what kind of ends were given."""
    if isinstance(first, Revision) or isinstance(last, Revision):
        good, bad = ends.commit_of(first), ends.commit_of(last)
        return CommitRange(Commits.around(ends.catalog, ends.repository(), bad), good, bad)
    if isinstance(first, Release) and isinstance(last, Release):
        return ReleaseRange(ends.catalog, first, last)
    return Packages(ends.catalog, first, last)
