"""A range of releases: on one held stack, or in segments where none spans it."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace

from lossbisect.candidates.index import Release, between
from lossbisect.environments.model import Candidate
from lossbisect.environments.stack import Stack
from lossbisect.errors import SetupError, Untestable, UsageError
from lossbisect.evidence import shown
from lossbisect.investigation.bisect import changes_along
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.confirm import attributed
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked, Oracle
from lossbisect.investigation.spaces import Line, Space
from lossbisect.progress import log
from lossbisect.runs.model import Experiment
from lossbisect.search.segments import Segment, split

MAX_CANDIDATES = 100_000


class _NoStack(SetupError):
    """No stack can be resolved for a release."""


class ReleaseRange(Space):
    def __init__(self, catalog: Catalog, first: Release, last: Release) -> None:
        self.catalog = catalog
        self.releases = between(catalog.chooser.index.releases(catalog.package), first, last)
        if len(self.releases) > MAX_CANDIDATES:
            raise UsageError(f"The range has over {MAX_CANDIDATES} releases.", "Narrow it.")
        self._candidate = functools.cache(self._make)
        self._release_of: dict[Candidate, Release] = {}
        ends = 0, len(self.releases) - 1
        self._older, self._newer = ends if first.number <= last.number else ends[::-1]
        # A new stack usually runs old releases, and seldom the other way round.
        self.stack = self._stack_of(self._newer, self._older)

    def _make(self, index: int, stack: Stack) -> Candidate:
        candidate = stack.with_release(self.catalog.package, self.releases[index])
        self._release_of[candidate] = self.releases[index]
        return candidate

    def _stack_of(self, index: int, *others: int) -> Stack:
        package, release = self.catalog.package, self.releases[index]
        try:
            return self.catalog.chooser.for_release(
                package, release, *(self.releases[other] for other in others)
            )
        except Untestable as error:
            raise _NoStack(
                f"{package} {release.version} won't install: {error.message}",
                error.hint or "Hold other versions with --with or --python, or choose another end.",
            ) from error

    def planned(self) -> Line:
        return self._line([Segment(0, len(self.releases) - 1, self.stack)])

    def tried(self, oracle: Oracle, experiment: Experiment) -> Line:
        segments = self._segments(oracle, experiment)
        spans = [
            f"{self.releases[one.first].version} to {self.releases[one.last].version} on "
            + one.stack.describe()
            for one in segments
        ]
        if len(segments) > 1:
            self.catalog.note(f"No one stack spans the range, so it is split: {'; '.join(spans)}.")
        return self._line(segments)

    def _segments(self, oracle: Oracle, experiment: Experiment) -> list[Segment[Stack]]:
        """Where an end runs on no stack, the one that suits it best, to show its failure on."""
        last = len(self.releases) - 1

        def obstacle(index: int, stack: Stack) -> Blocked | None:
            blocked = oracle.obstacle([self._candidate(index, stack)], experiment)
            return None if blocked and index and experiment.mode.shows(blocked.failure) else blocked

        oracle.begin(self.planned().ends, experiment)
        old_fails, new_fails = (obstacle(end, self.stack) for end in (self._older, self._newer))
        if new_fails or not old_fails or old_fails.failure.kind in ("timeout", "passing", "spent"):
            return [Segment(0, last, self.stack)]
        early = self._stack_of(self._older)
        older = self.releases[self._older].version
        log.info("%s doesn't run on that. Trying %s", older, early.describe())
        if (still := obstacle(self._older, early)) and not still.spent:
            raise still.error()
        if still or not obstacle(self._newer, early):
            self.stack = early
            return [Segment(0, last, early)]

        def stack_for(index: int) -> Stack | None:
            with contextlib.suppress(_NoStack):
                return self._stack_of(index)
            return None

        def runs_on(index: int, stack: Stack) -> bool:
            return not oracle.observe([self._candidate(index, stack)], experiment)[0].failure

        start, end = sorted([(self._older, early), (self._newer, self.stack)], key=lambda e: e[0])
        return split(start, end, runs_on, stack_for)

    def _line(self, segments: list[Segment[Stack]]) -> Line:
        stacks = {
            self._candidate(index, segment.stack): segment.stack
            for segment in segments
            for index in range(segment.first, segment.last + 1)
        }
        return Line(list(stacks), self.catalog.package, stacks)

    def refine(self, judge: Judge, line: Line, found: Finding) -> list[Finding]:
        stack = line.stacks[found.bad]
        one_release = self._release_of[found.good] == self._release_of[found.bad]
        found = replace(found, one_release=one_release)
        if line.stacks[found.good] != stack and not one_release:
            return [replace(found, settled=False).adding(shown("no shared stack"))]
        found = attributed(found, judge, stack)
        if found.change.untested and found.settled and not found.is_rounding:
            return self._on_their_own_stack(judge, found)
        return [found]

    def _on_their_own_stack(self, judge: Judge, found: Finding) -> list[Finding]:
        """A stack chosen for a wide range can be years too young for a few releases in it."""

        def failed(cause: str) -> list[Finding]:
            what = "Whether the untested releases run on a stack of their own day"
            return [found.adding(shown("failed", what=what, cause=cause))]

        try:
            near = ReleaseRange(
                self.catalog, *map(self._release_of.__getitem__, (found.good, found.bad))
            )
            line = near.planned()
            if not line.ends[1].environment().differences(found.bad.environment()):
                return [found]
        except (_NoStack, Untestable) as error:
            return failed(error.message)
        log.info("Trying %s to %s on %s", found.good.label, found.bad.label, near.held())
        if isinstance(ends := judge.compare(*line.ends), Blocked):
            return failed(ends.failure.cause)
        if ends.relation != "diverged":
            return [found]
        again = changes_along(judge.seeking(ends), line.candidates, line.package)
        findings = [] if isinstance(again, Blocked) else [f for f in again if not f.verdict.agrees]
        untested = sum(len(one.change.untested) for one in findings)
        if not findings or untested >= len(found.change.untested):
            return [found]
        why = shown("own stack", stack=near.held())
        return [attributed(one, judge, near.stack).adding(why) for one in findings]
