"""Looking inside a change's two sides: where they first differ, and what code they run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.comparison.failure import failures
from lossbisect.comparison.observations import Observations
from lossbisect.environments.model import Candidate
from lossbisect.explanation.functions import Hint, Proof
from lossbisect.explanation.location import Place, locate
from lossbisect.explanation.suspicion import hints_from
from lossbisect.investigation.bisect import first_other_bit
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.runs.model import Run


@dataclass(frozen=True)
class Inspection:
    runs: Sequence[Run]
    hints: Sequence[Hint] = ()
    place: Place | None = None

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


def cheapest_inspection(judge: Judge, pair: Sequence[Candidate]) -> Judge:
    """One whose runs stop soon after the difference, and where possible tell its kind too.

    The kind takes aligned runs. Where both sides draw alike, these show the same difference.
    """
    assert judge.sought
    if not judge.on_numbers:
        return judge
    brief = judge.shortened(pair[0], judge.sought.step)
    if judge.sought.relation == "rounding" or judge.experiment.mode.align:
        return brief
    aligned = replace(brief, experiment=brief.experiment.but(align=True))
    runs = aligned.ask(_inspected, pair)
    if isinstance(runs, Blocked) or runs[0].draws.history != runs[1].draws.history:
        return brief
    steps = {one.ask(first_other_bit, pair) for one in (aligned, brief)}
    return aligned if len(steps) == 1 else brief


def inspect(judge: Judge, pair: Sequence[Candidate]) -> Inspection | Blocked:
    assert judge.sought
    if isinstance(runs := judge.ask(_inspected, pair), Blocked):
        return runs
    if not judge.on_numbers:
        return Inspection(runs, hints_from(*runs))
    place = place_between(runs, judge.sought.relation == "rounding")
    if place is None:
        return Inspection(runs)
    # Weights are as often set by a loader or a parent as by the class that holds them.
    weight = 0.2 if place.location.what == "initial weights" else 1.0
    names = filter(None, dict.fromkeys((place.location.module_class, *place.callers)))
    return Inspection(runs, [Hint(class_name=name, weight=weight) for name in names], place)


def place_between(runs: Sequence[Run], rounding: bool) -> Place | None:
    good, bad = (Path(run.folder or "") / "fingerprints.jsonl" for run in runs)
    return locate(good, bad, rounding)


def _inspected(seen: Observations) -> list[Run]:
    """With fingerprints around the step that differs, or else around the end of the training."""
    assert seen.sought
    if seen.experiment.mode.measure:
        failures(watched := seen.but(inspect=1))
        return watched.attempts()
    bad = seen.of(seen.sides[-1]).but(align=False)
    return seen.but(inspect=seen.sought.step or bad.traces()[0].training_steps + 1).runs()
