"""The fifth stage: where a change first shows, what kind it is, and which functions make it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lossbisect.comparison.failure import failures
from lossbisect.comparison.observations import Observations
from lossbisect.environments.build import Builder
from lossbisect.evidence import shown
from lossbisect.explanation.functions import Hint, Side, Trial, find_functions
from lossbisect.explanation.kind import classify
from lossbisect.explanation.location import Place, locate
from lossbisect.explanation.seeds import across_seeds
from lossbisect.explanation.suspicion import hints_from
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.trials import Cures, root_of, traced
from lossbisect.progress import log
from lossbisect.runs.model import Run


@dataclass(frozen=True)
class Explainer:
    builder: Builder
    # The names given to --metric.
    metrics: tuple[str, ...] = ()
    enabled: bool = True
    seeds: int | None = None

    def __call__(self, judge: Judge, found: Finding) -> Finding:
        """The finding with all that could be learnt. An experiment that fails is noted in it."""
        judge = replace(judge, experiment=found.experiment, sought=found.verdict)
        if self.enabled and found.settled:
            found = self._explained(judge, found)
        if self.seeds and found.change.metric and not found.is_rounding:
            question = partial(across_seeds, count=self.seeds)
            whole = replace(judge, experiment=replace(judge.experiment, steps=None))
            seeds = whole.ask(question, (found.good, found.bad))
            if isinstance(seeds, Blocked):
                return _failed(found, "The effect across seeds", seeds)
            found = found.adding(seeds)
        return found

    def _explained(self, judge: Judge, found: Finding) -> Finding:
        change, pair = found.change, (found.good, found.bad)
        log.info("Explaining %s -> %s", change.last_good, change.first_bad)
        watched = [traced(c, change.packages[0]) if found.blames_its_package else c for c in pair]
        if not (judge.on_numbers or found.blames_its_package):
            return found
        runs, hints = judge.ask(_inspected, watched), list[Hint]()
        if isinstance(runs, Blocked):
            found = _failed(found, "The place", runs)
        elif not judge.on_numbers:
            hints = hints_from(*runs)
        elif place := place_between(runs, found.verdict.relation == "rounding"):
            found = found.changed(location=place.location)
            names = dict.fromkeys((place.location.module_class, *place.callers))
            hints = [Hint(class_name=name) for name in names if name]
        if judge.on_numbers:
            found = self._with_kind(judge, found)
        if isinstance(runs, Blocked) or not found.blames_its_package:
            return found
        return self._with_functions(judge, found, runs, hints)

    def _with_kind(self, judge: Judge, found: Finding) -> Finding:
        kind = judge.ask(partial(classify, chosen=self.metrics), (found.good, found.bad))
        if isinstance(kind, Blocked):
            return _failed(found, "The kind", kind)
        return found.changed(kind=kind.kind).adding(*kind.evidence)

    def _with_functions(
        self, judge: Judge, found: Finding, runs: list[Run], hints: list[Hint]
    ) -> Finding:
        cures = Cures(judge, found.good, found.bad, found.change.packages[0])
        roots = [root_of(self.builder, side, cures.package) for side in (found.good, found.bad)]
        sides = [
            # A run that was killed has left no record, so the other's has to do.
            Side(root, frozenset(run.imported or runs[0].imported), frozenset(run.executed))
            for root, run in zip(roots, runs, strict=True)
            if root
        ]
        if len(sides) < 2:
            return found

        def try_patches(patches: Sequence[Mapping[str, str]]) -> list[Trial]:
            candidates = list(map(cures.patched, patches))
            judge.oracle.begin(candidates, cures.brief.experiment)
            return list(map(cures.trial, candidates))

        log.info("Swapping old code into %s", found.change.first_bad)
        proof = find_functions(sides[0], sides[1], hints, try_patches, width=judge.oracle.slots)
        found = found.changed(functions=proof.functions, suspects=proof.suspects, diff=proof.diff)
        # The earliest difference may be a harmless one, which the proved swap leaves in place.
        if proof.functions and judge.on_numbers and not found.verdict.noisy:
            pair = cures.patched(proof.patch), traced(found.bad, cures.package)
            if not isinstance(again := judge.ask(_inspected, pair), Blocked):
                place = place_between(again, found.verdict.relation == "rounding")
                found = found.changed(location=place.location if place else None)
        return replace(found, proof=proof).adding(proof.evidence)


def _inspected(seen: Observations) -> list[Run]:
    """With fingerprints around the step that differs, or else around the end of the training."""
    if seen.experiment.mode.measure:
        failures(watched := seen.but(inspect=1))
        return watched.attempts()
    step = (seen.sought and seen.sought.step) or seen.of(seen.sides[-1]).traces()[
        0
    ].training_steps + 1
    return seen.but(inspect=step).runs()


def place_between(runs: Sequence[Run], rounding: bool) -> Place | None:
    good, bad = (Path(run.folder or "") / "fingerprints.jsonl" for run in runs)
    return locate(good, bad, rounding)


def _failed(found: Finding, what: str, blocked: Blocked) -> Finding:
    return found.adding(shown("failed", what=what, cause=blocked.failure.cause))
