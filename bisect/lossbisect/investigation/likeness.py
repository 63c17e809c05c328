"""Guessing from their files that two candidates will agree, so as to run others first."""

from __future__ import annotations

from dataclasses import dataclass, field

from lossbisect.environments.build import Builder
from lossbisect.environments.model import Candidate
from lossbisect.errors import Untestable
from lossbisect.explanation.footprint import Footprint
from lossbisect.investigation.oracle import Oracle
from lossbisect.investigation.trials import root_of


@dataclass(frozen=True)
class Likeness:
    builder: Builder
    oracle: Oracle
    # By label, so that a replay after Ctrl-C gets the same hints, and so takes the same path.
    _known: dict[tuple[str, str], bool] = field(default_factory=dict, init=False)

    def __call__(self, one: Candidate, other: Candidate) -> bool:
        """Whether all that the runs so far have used of their package is the same in both."""
        pair = one.label, other.label
        if pair not in self._known and not self.oracle.halted:
            try:
                self._known[pair] = self._look(one, other)
            except Untestable:
                self._known[pair] = False
        return self._known.get(pair, False)

    def _look(self, one: Candidate, other: Candidate) -> bool:
        moved = one.environment().differences(other.environment())
        if len(moved) != 1 or moved != one.packages:
            return False
        ours, theirs = (root_of(self.builder, side, moved[0]) for side in (one, other))
        history = self.oracle.history.items()
        footprint = Footprint.of(run for (ran, _), run in history if ran.packages == moved)
        return bool(ours and theirs and footprint.is_alike_in(ours, theirs))
