"""The search for the guilty functions, made on the guide's script and confirmed on the job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lossbisect.explanation.functions.contract import Hint, Patch, Trial, TryPatches
from lossbisect.explanation.functions.find import Proof
from lossbisect.explanation.functions.swaps import Swap
from lossbisect.explanation.functions.units import first_line
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.guide import dispensable
from lossbisect.investigation.scripts import OutOfRuns

Search = Callable[[Sequence[Hint], TryPatches], Proof]
# It outweighs every hint from the job's own inspection.
_WEIGHT = 100.0


def steered_proof(
    tester: CureTester, search: Search, hints: Sequence[Hint], on_the_job: TryPatches
) -> Proof:
    """Without a guide, or where it leads astray, the search is made on the job."""
    likely = _on_the_script(tester, search, hints)
    if likely is None or not likely.functions:
        return search(hints, on_the_job)
    # The job may need only some of several functions.
    if len(likely.functions) > 1 or not likely.patch:
        return search([*hints, *map(_pointing_at, likely.swaps)], on_the_job)
    (trial,) = on_the_job([Patch(likely.patch, "the proved code restored")])
    if trial.outcome != "good":
        return search(hints, on_the_job)
    facts = likely.evidence.facts | {"how": trial.how}
    return replace(likely, evidence=replace(likely.evidence, covered=trial.covered, facts=facts))


def _on_the_script(tester: CureTester, search: Search, hints: Sequence[Hint]) -> Proof | None:
    guide, sides = tester.judge.guide, (tester.good, tester.bad)
    if guide is None or guide.trials(*sides, [tester.bad]) is None:
        return None

    def try_patches(patches: Sequence[Patch]) -> list[Trial]:
        trials = guide.trials(*sides, list(map(tester.patched, patches)))
        if trials is None:
            raise OutOfRuns
        return trials

    with dispensable():
        return search(hints, try_patches)
    return None


def _pointing_at(swap: Swap) -> Hint:
    unit = swap.units[0]
    return Hint(unit.file, first_line(unit.nodes[0]), "bad" if swap.new else "good", weight=_WEIGHT)
