"""Where a change first shows, what kind it is, and which functions make it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.build import Builder
from lossbisect.explanation.functions.contract import Side, Trial
from lossbisect.explanation.functions.find import Proof, find_functions
from lossbisect.explanation.inspection import Inspection
from lossbisect.explanation.seeds import across_seeds
from lossbisect.investigation.cures import CureTester, root_of, traced
from lossbisect.investigation.finding import Finding, choose_answer
from lossbisect.investigation.judge import Judge
from lossbisect.progress import log

_INCOMPLETE = ("no code changed", "bad numbers stay", "third numbers")


@dataclass(frozen=True)
class Explainer:
    builder: Builder
    enabled: bool = True
    seeds: int | None = None

    @property
    def likely_runs(self) -> int:
        return 10 if self.enabled else 0

    def each(self, judge: Judge, findings: Sequence[Finding]) -> list[Finding]:
        """Rounding is explained only where it is the answer."""
        answer = choose_answer(findings, judge.target)
        return [
            self(judge, found) if position == answer or not found.is_rounding else found
            for position, found in enumerate(findings)
        ]

    def __call__(self, judge: Judge, found: Finding) -> Finding:
        """The finding with all that could be learnt. An experiment that fails is noted in it."""
        judge = judge.running(found.experiment).targeting(found.verdict)
        if self.enabled and found.settled and not found.verdict.better:
            found = self._explained(judge, found)
        if self.seeds and found.is_change and found.change.metric and not found.is_rounding:
            whole = judge.running(replace(judge.experiment, steps=None))
            seeds = whole.evaluate(partial(across_seeds, count=self.seeds), (found.good, found.bad))
            if isinstance(seeds, Blocked):
                seeds = seeds.leaving_open("The effect across seeds")
            found = found.adding(seeds)
        return found

    def _explained(self, judge: Judge, found: Finding) -> Finding:
        symptom, change, pair = judge.symptom, found.change, (found.good, found.bad)
        log.info("Explaining %s -> %s", change.last_good, change.first_bad)
        if not (symptom.has_a_place or found.blames_its_package):
            return found
        watched = [traced(c, change.packages[0]) if found.blames_its_package else c for c in pair]
        experiment = judge.try_evaluate(symptom.cheapest_inspection, watched)
        cheapest = judge.running(experiment or judge.experiment)
        look = cheapest.evaluate(symptom.inspect, watched)
        if isinstance(look, Blocked):
            return _with_kind(judge, found.adding(look.leaving_open("The place")))
        found = _with_kind(judge, found.changed(location=look.location))
        if not found.blames_its_package:
            return found
        tester = CureTester(judge, found.good, found.bad, change.packages[0])
        if not (proof := self._proof(tester, look)):
            return found
        # Code that only the probe's own random numbers or later steps reach may have a part in it.
        if proof.evidence.claim in _INCOMPLETE and cheapest is not judge:
            whole = judge.try_evaluate(symptom.inspect, watched)
            if whole and whole.reaches_beyond(look):
                cheapest, look, proof = judge, whole, self._proof(tester, whole) or proof
        found = found.changed(functions=proof.functions, suspects=proof.suspects, diff=proof.diff)
        # The earliest difference may be a harmless one, which the proved swap leaves in place.
        if proof.functions and not (found.verdict.noisy or look.is_borne_out_by(proof)):
            again = cheapest.try_evaluate(
                symptom.inspect, (tester.patched(proof.patch), watched[1])
            )
            found = found.changed(location=again.location) if again else found
        return replace(found, proof=proof).adding(proof.evidence)

    def _proof(self, tester: CureTester, look: Inspection) -> Proof | None:
        roots = [root_of(self.builder, side, tester.package) for side in (tester.good, tester.bad)]
        sides = [
            # A run that was killed has left no record, so the other's has to do.
            Side(root, frozenset(run.imported or look.runs[0].imported), frozenset(run.executed))
            for root, run in zip(roots, look.runs, strict=True)
            if root
        ]
        if len(sides) < 2:
            return None
        oracle = tester.judge.oracle

        def try_patches(patches: Sequence[Mapping[str, str]]) -> list[Trial]:
            candidates = list(map(tester.patched, patches))
            oracle.begin(candidates, tester.short_runs.experiment)
            return list(map(tester.trial, candidates))

        log.info("Swapping old code into %s", tester.bad.label)
        return find_functions(sides[0], sides[1], look.hints, try_patches, width=oracle.width)


def _with_kind(judge: Judge, found: Finding) -> Finding:
    kind = judge.evaluate(judge.symptom.classify, (found.good, found.bad))
    if isinstance(kind, Blocked):
        return found.adding(kind.leaving_open("The kind"))
    return found.changed(kind=kind.kind).adding(*kind.evidence)
