"""Where a change first shows, what kind it is, and which functions make it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.build import Builder
from lossbisect.explanation.functions.contract import Hint, Patch, Trial
from lossbisect.explanation.functions.find import Proof, difference_between, find_functions
from lossbisect.explanation.functions.swaps import Difference
from lossbisect.explanation.inspection import Inspection
from lossbisect.explanation.seeds import across_seeds
from lossbisect.investigation.cures import CureTester, root_of, traced
from lossbisect.investigation.finding import Finding, choose_answer
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.stages.advise.setting import with_likely_setting
from lossbisect.investigation.steered_proof import steered_proof
from lossbisect.progress import log


@dataclass(frozen=True)
class Explainer:
    builder: Builder
    enabled: bool = True
    seeds: int | None = None
    # Whether the likeliest settings are tried, which is advice.
    tries_settings: bool = False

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
        found = _with_kind(judge, found)
        look = look.for_kind(found.change.kind)
        found = found.changed(location=look.location)
        if not found.blames_its_package:
            return found
        tester = CureTester(judge, found.good, found.bad, change.packages[0])
        roots = [root_of(self.builder, side, tester.package) for side in pair]
        if not (roots[0] and roots[1]):
            return found
        difference = difference_between(*look.sides((roots[0], roots[1])))
        if self.tries_settings and not judge.experiment.mode.setting:
            found = with_likely_setting(tester, difference, found)
        proof = _proof(tester, difference, look, found)
        # Code that only the probe's own random numbers or later steps reach may have a part in it.
        if _may_have_missed_code(proof) and cheapest is not judge:
            whole = judge.try_evaluate(symptom.inspect, watched)
            if whole and whole.reaches_beyond(look):
                cheapest, look = judge, whole.for_kind(found.change.kind)
                difference = difference_between(*look.sides((roots[0], roots[1])))
                proof = _proof(tester, difference, look, found)
        found = found.changed(
            functions=proof.functions,
            proved_by=proof.proved_by,
            suspects=proof.suspects,
            diff=proof.diff,
        )
        # The earliest difference may be a harmless one, which the proved swap leaves in place.
        if proof.patch and not (found.verdict.noisy or look.is_borne_out_by(proof)):
            restored = tester.patched(Patch(proof.patch, "the proved code restored"))
            if again := cheapest.try_evaluate(symptom.inspect, (restored, watched[1])):
                found = found.changed(location=again.for_kind(found.change.kind).location)
        return replace(found, proof=proof).adding(proof.evidence)


def _proof(tester: CureTester, difference: Difference, look: Inspection, found: Finding) -> Proof:
    oracle = tester.judge.oracle

    def try_patches(patches: Sequence[Patch]) -> list[Trial]:
        candidates = list(map(tester.patched, patches))
        oracle.begin(candidates, tester.short_runs.experiment)
        return list(map(tester.trial, candidates))

    # The code that sets what a working setting sets, or a dtype that changed, comes first.
    hints = list(look.hints)
    if argument := re.search(r"(\w+)=", found.change.setting or ""):
        hints.insert(0, Hint(name=argument[1]))
    elif found.dtype_changed:
        hints.append(Hint(name="dtype"))
    log.info("Swapping old code into %s", tester.bad.label)
    # One noisy run that is nearer to the bad side would be no proof.
    both_ways = not found.verdict.noisy
    search = partial(find_functions, difference, width=oracle.width, both_ways=both_ways)
    return steered_proof(tester, search, hints, try_patches)


def _may_have_missed_code(proof: Proof) -> bool:
    return not (proof.functions or proof.suspects) or proof.evidence.claim == "third numbers"


def _with_kind(judge: Judge, found: Finding) -> Finding:
    kind = judge.evaluate(judge.symptom.classify, (found.good, found.bad))
    if isinstance(kind, Blocked):
        return found.adding(kind.leaving_open("The kind"))
    return found.changed(kind=kind.kind).adding(*kind.evidence)
