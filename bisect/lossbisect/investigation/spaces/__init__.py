"""Search spaces: each lists the candidates between two ends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from lossbisect.environments.model import Candidate
from lossbisect.environments.stack import Stack
from lossbisect.investigation.end_reader import EndReader
from lossbisect.investigation.judge import Judge


@dataclass(frozen=True)
class Line:
    """Candidates in order. Where the stack changes, a release is there twice, once on each."""

    candidates: Sequence[Candidate]
    # The package that varies along it, and what is held under each candidate.
    package: str | None
    stacks: dict[Candidate, Stack] = field(default_factory=dict)

    @property
    def ends(self) -> tuple[Candidate, Candidate]:
        return self.candidates[0], self.candidates[-1]


class Space(ABC):
    @classmethod
    @abstractmethod
    def between(cls, reader: EndReader, good: str, bad: str) -> Space | None:
        """None if these words name ends of another kind."""

    @abstractmethod
    def planned(self) -> Line:
        """The ends, and whatever is known to lie between them before anything has run."""

    def listed(self) -> Line:
        """Every candidate, which may take work to find."""
        return self.planned()

    def runnable(self, judge: Judge) -> Line:
        """The planned line, on other stacks if its ends turn out not to run."""
        return self.planned()

    def step_by_step(self, judge: Judge, packages: Collection[str]) -> Sequence[Candidate]:
        """A way from the good end to the bad one, through every version of these packages."""
        line = self.runnable(judge)
        return (line if len(line.candidates) > 2 else self.listed()).candidates

    def held(self) -> str:
        """What the planned candidates have in common."""
        line = self.planned()
        return line.stacks[line.ends[1]].describe() if line.stacks else "what each side lists"

    def likely_runs(self) -> int:
        # Both ends, a repeat of each and a perturbed run, then the bisection.
        return 5 + (len(self.listed().candidates) - 2).bit_length()
