"""Search spaces: the candidates between two ends, and how to find the changes among them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from lossbisect.environments.model import Candidate
from lossbisect.environments.stack import Stack
from lossbisect.investigation.bisect import changes_along
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked, Oracle
from lossbisect.runs.model import Experiment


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
    @abstractmethod
    def planned(self) -> Line:
        """The ends, and whatever is known to lie between them before anything has run."""

    def listed(self) -> Line:
        """Every candidate, which may take work to find."""
        return self.planned()

    def tried(self, oracle: Oracle, experiment: Experiment) -> Line:
        """The line to search, now that candidates may be run to settle it."""
        return self.planned()

    def held(self) -> str:
        """What all the candidates have in common."""
        line = self.planned()
        return line.stacks[line.ends[1]].describe() if line.stacks else "what each side lists"

    def likely_runs(self) -> int:
        # Both ends, a repeat of each and a perturbed run, then the bisection.
        return 5 + (len(self.listed().candidates) - 2).bit_length()

    def search(self, judge: Judge, line: Line, guess: int | None = None) -> list[Finding] | Blocked:
        """Each change from one end to the other. `guess` is the likely first bad candidate."""
        findings = changes_along(judge, line.candidates, line.package, guess=guess)
        if isinstance(findings, Blocked):
            return findings
        return [one for found in findings for one in self.refine(judge, line, found)]

    def refine(self, judge: Judge, line: Line, found: Finding) -> list[Finding]:
        """A change between two of the line's candidates, as narrow and sure as it can be made."""
        return [found]
