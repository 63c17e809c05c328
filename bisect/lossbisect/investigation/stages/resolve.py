"""The first stage: from the words given for the two ends to the space between them."""

from __future__ import annotations

from lossbisect.investigation.end_reader import EndReader
from lossbisect.investigation.spaces import Space
from lossbisect.investigation.spaces.commits import CommitRange
from lossbisect.investigation.spaces.packages import Packages
from lossbisect.investigation.spaces.releases import ReleaseRange

# Each kind of candidate is one class in one file, and one entry here. The last takes any ends.
SPACES: list[type[Space]] = [ReleaseRange, CommitRange, Packages]


def resolve(reader: EndReader, good: str, bad: str) -> Space:
    return next(filter(None, (space.between(reader, good, bad) for space in SPACES)))
