"""The search for the guilty functions, made on the guide's script and confirmed on the job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lossbisect.explanation.functions.contract import Hint, Patch, Trial, TryPatches
from lossbisect.explanation.functions.find import Proof
from lossbisect.explanation.functions.swaps import Swap
from lossbisect.explanation.functions.units import first_line
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.guide import dispensable

Search = Callable[[Sequence[Hint], TryPatches], Proof]
# It outweighs every hint from the job's own inspection.
_WEIGHT = 100.0


def steered_proof(
    tester: CureTester, search: Search, hints: Sequence[Hint], on_the_job: TryPatches
) -> Proof:
    """Without a guide, or where it leads astray, the search is made on the job."""
    on_the_script, likely = partial(_on_the_script, tester), None
    if tester.guide and tester.guide.trials(tester.good, tester.bad, [tester.bad]):
        with dispensable():
            likely = search(hints, on_the_script)
    if likely and len(likely.functions) == 1 and likely.patch:
        (trial,) = on_the_job([Patch(likely.patch, "the proved code restored")])
        if trial.outcome == "good":
            facts = likely.evidence.facts | {"how": trial.how}
            evidence = replace(likely.evidence, covered=trial.covered, facts=facts)
            return replace(likely, evidence=evidence)
    elif likely and likely.functions:
        # The job may need only some of them, so it is searched too, starting from these.
        pointed = [*hints, *map(_pointing_at, likely.swaps)]
        proof = search(pointed, partial(_unless_crashing, on_the_script, on_the_job))
        if proof.functions:
            return proof
    return search(hints, on_the_job)


def _on_the_script(tester: CureTester, patches: Sequence[Patch]) -> list[Trial]:
    assert tester.guide
    trials = tester.guide.trials(tester.good, tester.bad, list(map(tester.patched, patches)))
    return trials or [Trial("blocked")] * len(patches)


def _unless_crashing(
    on_the_script: TryPatches, on_the_job: TryPatches, patches: Sequence[Patch]
) -> list[Trial]:
    """The script makes the job's own calls, so code that won't run in it isn't worth a slow run."""
    first = on_the_script(patches)
    running = [p for p, trial in zip(patches, first, strict=True) if trial.outcome != "crashed"]
    again = iter(on_the_job(running))
    return [trial if trial.outcome == "crashed" else next(again) for trial in first]


def _pointing_at(swap: Swap) -> Hint:
    unit = swap.units[0]
    return Hint(unit.file, first_line(unit.nodes[0]), "bad" if swap.new else "good", weight=_WEIGHT)
