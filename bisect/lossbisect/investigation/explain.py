"""The fifth stage: where a change first shows, what kind it is, and which functions make it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lossbisect.environments.build import Builder
from lossbisect.evidence import shown
from lossbisect.explanation.functions import Proof, Side, Trial, find_functions
from lossbisect.explanation.kind import classify
from lossbisect.explanation.seeds import across_seeds
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.inspection import Inspection, cheapest_inspection, inspect
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.trials import Cures, root_of, traced
from lossbisect.progress import log

_INCOMPLETE = ("no code changed", "bad numbers stay", "third numbers")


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
        if self.enabled and found.settled and not found.verdict.better:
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
        if not (judge.on_numbers or found.blames_its_package):
            return found
        watched = [traced(c, change.packages[0]) if found.blames_its_package else c for c in pair]
        cheapest = cheapest_inspection(judge, watched)
        look = inspect(cheapest, watched)
        if isinstance(look, Blocked):
            found = _failed(found, "The place", look)
        elif look.place:
            found = found.changed(location=look.place.location)
        if judge.on_numbers:
            found = self._with_kind(judge, found)
        if isinstance(look, Blocked) or not found.blames_its_package:
            return found
        cures = Cures(judge, found.good, found.bad, change.packages[0])
        if not (proof := self._proof(cures, look)):
            return found
        # Code that only the probe's own random numbers or later steps reach may have a part in it.
        if proof.evidence.claim in _INCOMPLETE and cheapest is not judge:
            whole = inspect(judge, watched)
            if isinstance(whole, Inspection) and whole.reaches_beyond(look):
                cheapest, look, proof = judge, whole, self._proof(cures, whole) or proof
        found = found.changed(functions=proof.functions, suspects=proof.suspects, diff=proof.diff)
        # The earliest difference may be a harmless one, which the proved swap leaves in place.
        if proof.functions and not (found.verdict.noisy or look.is_borne_out_by(proof)):
            again = inspect(cheapest, (cures.patched(proof.patch), watched[1]))
            if isinstance(again, Inspection):
                found = found.changed(location=again.place.location if again.place else None)
        return replace(found, proof=proof).adding(proof.evidence)

    def _with_kind(self, judge: Judge, found: Finding) -> Finding:
        kind = judge.ask(partial(classify, chosen=self.metrics), (found.good, found.bad))
        if isinstance(kind, Blocked):
            return _failed(found, "The kind", kind)
        return found.changed(kind=kind.kind).adding(*kind.evidence)

    def _proof(self, cures: Cures, look: Inspection) -> Proof | None:
        roots = [root_of(self.builder, side, cures.package) for side in (cures.good, cures.bad)]
        sides = [
            # A run that was killed has left no record, so the other's has to do.
            Side(root, frozenset(run.imported or look.runs[0].imported), frozenset(run.executed))
            for root, run in zip(roots, look.runs, strict=True)
            if root
        ]
        if len(sides) < 2:
            return None
        oracle = cures.judge.oracle

        def try_patches(patches: Sequence[Mapping[str, str]]) -> list[Trial]:
            candidates = list(map(cures.patched, patches))
            oracle.begin(candidates, cures.brief.experiment)
            return list(map(cures.trial, candidates))

        log.info("Swapping old code into %s", cures.bad.label)
        return find_functions(sides[0], sides[1], look.hints, try_patches, width=oracle.width)


def _failed(found: Finding, what: str, blocked: Blocked) -> Finding:
    return found.adding(shown("failed", what=what, cause=blocked.failure.cause))
