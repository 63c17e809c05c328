"""A small script that says where a slow job should look first. It never decides anything."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lossbisect.environments.model import Candidate
from lossbisect.evidence import Coverage
from lossbisect.explanation.functions.contract import Trial
from lossbisect.investigation.scripts import OutOfRuns, Scripts
from lossbisect.progress import log
from lossbisect.reduction.outputs import Output, brought_back, gaps, main_gaps
from lossbisect.reduction.parts import with_argument
from lossbisect.search.bisection import Outcome, bisect

# A change of the script's that is less than this part of its ends' gap isn't looked for.
_LEAST_PART = 0.01


@contextlib.contextmanager
def dispensable() -> Iterator[None]:
    """For all work on the minimal script, which an investigation can do without."""
    try:
        yield
    except OutOfRuns:
        pass
    except Exception as error:
        log.debug("", exc_info=True)
        log.warning("Going on without the minimal script, after an error in making it: %r", error)


@dataclass(frozen=True)
class Guide:
    scripts: Scripts
    script: str
    # The two sides of a change at which the job's proof was seen to mend the script too.
    proved_at: tuple[Candidate, Candidate] | None = None

    def changes(self, candidates: Sequence[Candidate], first_only: bool = False) -> list[int]:
        """The positions at which the script begins to print something else."""
        with dispensable():
            ends = self.scripts.output(self.script, (candidates[0], candidates[-1]))
            least = _LEAST_PART * max(gaps(*ends).values(), default=0)

            def relate(anchor: int, index: int, *_: object) -> Outcome:
                pair = self.scripts.output(self.script, (candidates[anchor], candidates[index]))
                if pair[1].failed and index < len(candidates) - 1:
                    return "untestable"
                return "differ" if max(gaps(*pair).values(), default=0) > least else "agree"

            if least or ends[1].failed:
                move, _ = bisect(len(candidates), relate, first_only=first_only)
                return [boundary.first_bad for boundary in move.found]
        return []

    def first_to_fail(self, candidates: Sequence[Candidate]) -> list[int]:
        """The position from which the script doesn't run, if it doesn't on the last."""

        def relate(_: int, index: int, *__: object) -> Outcome:
            (output,) = self.scripts.output(self.script, [candidates[index]])
            return "differ" if output.failed else "agree"

        with dispensable():
            if relate(0, len(candidates) - 1) == "differ":
                move, _ = bisect(len(candidates), relate, first_only=True)
                return [boundary.first_bad for boundary in move.found]
        return []

    def trials(
        self, good: Candidate, bad: Candidate, candidates: Sequence[Candidate]
    ) -> list[Trial] | None:
        """Which side's numbers each gives. None if the script doesn't tell the two apart."""
        with dispensable():
            sides = self.scripts.output(self.script, (good, bad))
            if gaps(*sides):
                tried = self.scripts.output(self.script, candidates)
                return [_trial(sides[0], sides[1], one) for one in tried]
        return None

    def rules_out(
        self, good: Candidate, bad: Candidate, callee: str, name: str, value: str
    ) -> bool:
        """Whether the script ran with this argument on the bad side, and wasn't cured by it."""
        with dispensable():
            if edited := with_argument(self.script, callee, name, value):
                sides = self.scripts.output(self.script, (good, bad))
                (tried,) = self.scripts.output(edited, [bad])
                return _trial(sides[0], sides[1], tried).outcome in ("bad", "other")
        return False


def _trial(good: Output, bad: Output, tried: Output) -> Trial:
    if failures := [log for position, log in tried.failed.items() if position not in bad.failed]:
        return Trial("crashed", failures[0][-8000:])
    gap_of = main_gaps(good, bad)
    if brought_back(good, tried, gap_of) == gap_of:
        return Trial("good", covered=Coverage((), len(gap_of), None))
    return Trial("bad" if brought_back(bad, tried, gap_of) == gap_of else "other")
