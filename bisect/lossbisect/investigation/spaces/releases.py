"""A range of releases: on one held stack, or in segments where none spans it."""

from __future__ import annotations

import contextlib

from lossbisect.candidates.index import Release, between
from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.model import Candidate
from lossbisect.environments.stack import Stack
from lossbisect.errors import SetupError, Untestable, UsageError
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.end_reader import EndReader
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Line, Space
from lossbisect.progress import log
from lossbisect.runs.model import Failure
from lossbisect.search.segments import Segment, split

MAX_CANDIDATES = 100_000


class NoStack(SetupError):
    """No stack can be resolved for a release."""


def _needs_an_edit(failure: Failure) -> bool:
    """The user's own line asks for a name that isn't there, so no other stack would help."""
    missing = failure.origin.missing if failure.origin else None
    frames = failure.origin.frames if failure.origin else ()
    own = (frame for frame in frames if frame.own)
    return missing is not None and any(f == frames[0] or missing.name in f.source for f in own)


class ReleaseRange(Space):
    def __init__(self, catalog: Catalog, first: Release, last: Release) -> None:
        self.catalog = catalog
        self.releases = between(catalog.chooser.index.releases(catalog.package), first, last)
        if len(self.releases) > MAX_CANDIDATES:
            raise UsageError(f"The range has over {MAX_CANDIDATES} releases.", "Narrow it.")
        ends = 0, len(self.releases) - 1
        self._older, self._newer = ends if first.number <= last.number else ends[::-1]
        # A new stack usually runs old releases, and seldom the other way round.
        self.stack = self._stack_of(self._newer, self._older)

    @classmethod
    def between(cls, reader: EndReader, good: str, bad: str) -> Space | None:
        first, last = reader.read_both(good, bad)
        if isinstance(first, Release) and isinstance(last, Release):
            return cls(reader.catalog, first, last)
        return None

    def _candidate(self, index: int, stack: Stack) -> Candidate:
        return stack.with_release(self.catalog.package, self.releases[index])

    def _stack_of(self, index: int, *others: int) -> Stack:
        package, release = self.catalog.package, self.releases[index]
        try:
            return self.catalog.chooser.for_release(
                package, release, *(self.releases[other] for other in others)
            )
        except Untestable as error:
            raise NoStack(
                f"{package} {release.version} won't install: {error.message}",
                error.hint or "Hold other versions with --with or --python, or choose another end.",
            ) from error

    def planned(self) -> Line:
        return self._line([Segment(0, len(self.releases) - 1, self.stack)])

    def runnable(self, judge: Judge) -> Line:
        segments = self._segments(judge)
        spans = [
            f"{self.releases[one.first].version} to {self.releases[one.last].version} on "
            + one.stack.describe()
            for one in segments
        ]
        if len(segments) > 1:
            self.catalog.note(f"No one stack spans the range, so it is split: {'; '.join(spans)}.")
        return self._line(segments)

    def _segments(self, judge: Judge) -> list[Segment[Stack]]:
        """Where an end runs on no stack, the one that suits it best, to show its failure on."""
        oracle, experiment, last = judge.oracle, judge.experiment, len(self.releases) - 1

        def obstacle(index: int, stack: Stack) -> Blocked | None:
            return judge.obstacle(self._candidate(index, stack), may_be_bad=0 if index else 1)

        oracle.begin(self.planned().ends, experiment)
        old_fails, new_fails = (obstacle(end, self.stack) for end in (self._older, self._newer))
        new_fails = None if new_fails and _needs_an_edit(new_fails.failure) else new_fails
        if new_fails or not old_fails or old_fails.failure.kind in ("timeout", "passing", "spent"):
            return [Segment(0, last, self.stack)]
        early = self._stack_of(self._older)
        older = self.releases[self._older].version
        log.info("%s doesn't run on that. Trying %s", older, early.describe())
        if (still := obstacle(self._older, early)) and not still.out_of_runs:
            raise still.error()
        if still or not obstacle(self._newer, early):
            return [Segment(0, last, early)]

        def stack_for(index: int) -> Stack | None:
            with contextlib.suppress(NoStack):
                return self._stack_of(index)
            return None

        def runs_on(index: int, stack: Stack) -> bool:
            failure = oracle.observe([self._candidate(index, stack)], experiment)[0].failure
            return failure is None or _needs_an_edit(failure)

        start, end = sorted([(self._older, early), (self._newer, self.stack)], key=lambda e: e[0])
        return split(start, end, runs_on, stack_for)

    def _line(self, segments: list[Segment[Stack]]) -> Line:
        stacks = {
            self._candidate(index, segment.stack): segment.stack
            for segment in segments
            for index in range(segment.first, segment.last + 1)
        }
        return Line(list(stacks), self.catalog.package, stacks)
