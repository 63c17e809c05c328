"""Looking inside a change's two sides: where they first differ, and what code they run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.explanation.fingerprints import read_events
from lossbisect.explanation.functions.contract import Hint, Side
from lossbisect.explanation.functions.find import Proof
from lossbisect.explanation.location import Place, locate
from lossbisect.result import Kind, Location
from lossbisect.runs.model import Run

_MOST_HINTS = 6


@dataclass(frozen=True)
class Inspection:
    runs: Sequence[Run]
    hints: Sequence[Hint] = ()
    place: Place | None = None

    @property
    def location(self) -> Location | None:
        return self.place.location if self.place else None

    def sides(self, roots: Sequence[Path]) -> list[Side]:
        """`roots` are the folders in which the good and the bad release lie."""
        sides = []
        for index, (root, run) in enumerate(zip(roots, self.runs, strict=True)):
            # A run that was killed has left no record, so the other's has to do.
            imported = frozenset(run.imported or self.runs[0].imported)
            side = Side(root, imported, run.executed, run.lines, run.answers)
            if self.place:
                side = replace(side, called_before_difference=self.place.called[index])
                sides.append(replace(side, agreeing_classes=self.place.agreeing))
            else:
                events = read_events(_fingerprints_of(run))
                outputs = (e.called for e in events if e.what == "module output" and not e.callers)
                sides.append(replace(side, called_for_same_output=next(outputs, 0)))
        return sides

    def for_kind(self, kind: Kind) -> Inspection:
        """Another random state that no tensor shows is no place, unless the change is of that."""
        unused = self.location and self.location.what == "random state" and kind != "rng"
        return replace(self, place=None) if unused else self

    def reaches_beyond(self, other: Inspection) -> bool:
        pairs = zip(self.runs, other.runs, strict=True)
        return any(set(ours.executed) - set(theirs.executed) for ours, theirs in pairs)

    def is_borne_out_by(self, proof: Proof) -> bool:
        """Whether the place, if there is one, can't be that of some harmless difference."""
        if self.place is None or self.place.location.what == "loss":
            return True
        # The module's class on each side, and its parent's.
        near = self.place.location.module_class, *self.place.callers[:2]
        return any(swap.owner in near for swap in proof.swaps)


def place_between(runs: Sequence[Run], rounding: bool) -> Place | None:
    good, bad = map(_fingerprints_of, runs)
    return locate(good, bad, rounding)


def _fingerprints_of(run: Run) -> Path:
    return Path(run.folder or "") / "fingerprints.jsonl"


def hints_from(good: Run, bad: Run) -> list[Hint]:
    """Where a traceback, or a profile of the two sides, says to look first."""
    if bad.failure and bad.failure.origin:
        frames = [frame for frame in bad.failure.origin.frames if frame.file in bad.imported]
        return [Hint(frame.file, frame.line) for frame in frames[:_MOST_HINTS]]
    before: dict[tuple[str, str], float] = defaultdict(float)
    for file, _, name, cost in good.profile:
        before[file, name] += cost
    rises = sorted((before[f, name] - cost, f, line) for f, line, name, cost in bad.profile)
    return [Hint(file, line) for fall, file, line in rises[:_MOST_HINTS] if fall < 0]
