"""Each symptom's criterion, and the experiment that it reads."""

from __future__ import annotations

from lossbisect.comparison.cost import Cost
from lossbisect.comparison.failure import same_outcome
from lossbisect.comparison.numbers import Numbers
from lossbisect.comparison.observations import Criterion
from lossbisect.comparison.verdict import Overrides
from lossbisect.errors import UsageError
from lossbisect.runs.model import WHOLE, Experiment


def criterion_for(symptom: str, overrides: Overrides) -> tuple[Criterion, Experiment]:
    if symptom == "numbers":
        return Numbers(overrides), WHOLE
    criteria: dict[str, Criterion] = {"failure": same_outcome}
    criteria |= dict.fromkeys(("time", "memory"), Cost(overrides.rtol))
    if symptom not in criteria:
        raise UsageError(
            f"--symptom {symptom} is not known.",
            "Give numbers (which includes text), failure (which includes a hang), time or memory.",
        )
    given = {"--metric": overrides.metrics, "--exact": overrides.exact}
    given |= {"--atol": overrides.atol is not None}
    given |= {"--rtol": symptom == "failure" and overrides.rtol is not None}
    if unused := [flag for flag, value in given.items() if value]:
        raise UsageError(f"{unused[0]} has no meaning with --symptom {symptom}.", "Leave it out.")
    return criteria[symptom], WHOLE.but(measure=symptom)
