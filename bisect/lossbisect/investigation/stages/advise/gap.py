"""Where the user is and where they want to be, whatever number of changes lies between."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lossbisect.environments.model import Candidate
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.stages.ends import Ends


@dataclass(frozen=True)
class Gap:
    ends: Ends
    changes: Sequence[Finding]
    # The last change whose good side agrees with the good end.
    opening: Finding
    # The accused package's last change.
    closing: Finding

    @classmethod
    def around(cls, found: Finding, ends: Ends, findings: Sequence[Finding]) -> Gap | None:
        """None if no change has a side that is known to be good."""
        changes = [f for f in findings if f.is_change and (found.is_rounding or not f.is_rounding)]
        openings = [one for one in changes if not one.change.after_another]
        own = [one for one in changes if one.change.packages == found.change.packages]
        return cls(ends, changes, openings[-1], own[-1]) if openings else None

    @property
    def good(self) -> Candidate:
        return self.opening.good

    @property
    def bad(self) -> Candidate:
        return self.closing.bad

    @property
    def tester(self) -> CureTester:
        """With the probe run as the user runs it, whatever experiment it took to find a change."""
        judge, last = self.ends.judge, self.closing
        known = (last.good, last.experiment) == (self.good, judge.experiment)
        verdict = last.verdict if known else judge.quick_compare(self.good, self.bad)
        return CureTester(judge.targeting(verdict), self.good, self.bad, last.change.packages[0])
