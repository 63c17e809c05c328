"""What an experiment showed, as data. `report.sentences` puts it into words."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, get_args

# Each says that numbers agree, and so can't be made without saying which were compared.
Agreement = Literal[
    "twelve digits",
    "vanishes",
    "within the noise",
    "noise vanishes",
    "aligned",
    "aligned ends",
    "other dtype",
    "too large for rounding",
    "like the plain model",
    "restored",
    "lines restored",
    "same outcome",
    "costs",
    "text vanishes",
    "logs agree",
    # Advice that was run.
    "undone",
    "setting",
    "setting holds",
    "patch holds",
    "patch",
]
Observation = Literal[
    # Behind a verdict.
    "no numbers",
    "nothing shared",
    "no torch",
    "one-sided",
    "decisive",
    "retyped",
    "remains",
    "may be rounding",
    "significant",
    "one side repeats",
    "swamped",
    "more in the noise",
    "unsteady",
    "gradient error",
    "forward pass",
    "gradient enters",
    "dtype ruins",
    "default tolerance",
    "gradients in short",
    "relative to",
    "other devices",
    "fails",
    "fails at times",
    "text differs",
    "may be a result",
    "left running",
    "did no work",
    "text left out",
    "text may be rounding",
    "not reproduced",
    # Beside ends that agree.
    "left out",
    "costs more",
    # Behind the verdict on two logs.
    "no common metric",
    "no common step",
    "other order",
    "not finite",
    "dtype changed",
    "below rounding",
    "lone steps",
    "lone metrics",
    "cut off",
    "paired by step",
    "incidental",
    "too long",
    # Behind the verdict of `repeat`.
    "repeatability",
    "probe reports",
    "calls not compared",
    "processes agree",
    "processes differ",
    "hash seeds differ",
    "hash order",
    "seeding failed",
    "differ when seeded",
    "agree when seeded",
    # Behind the choice of whom to blame.
    "drift",
    "untestable",
    "not followed",
    "no shared stack",
    "dependencies guilty",
    "dependencies cleared",
    "stack guilty",
    "may be the edit",
    "own stack",
    "inseparable packages",
    "packages together",
    "commit range",
    "own branch",
    "branch fails",
    "takes the merge",
    "cherry-pick",
    # Behind an explanation.
    "failed",
    "no wider dtype",
    "draw count",
    "draw order",
    "remains aligned",
    "other computation",
    "nearer",
    "seeds idle",
    "seeds alike",
    "seeds apart",
    "brought about",
    "swap control",
    "swaps unfinished",
    "swaps spent",
    "no code changed",
    "third numbers",
    "bad numbers stay",
    "swaps crash",
    # The rest of the advice.
    "pin",
    "still there",
    "as measured",
    "nothing newer",
    "newest won't run",
    "newer stack",
    "no setting",
    "setting falls short",
    "patch falls short",
    "announced",
    "may be a fix",
    "no advice",
]
Claim = Agreement | Observation


@dataclass(frozen=True)
class Coverage:
    """The numbers that a comparison set side by side."""

    metrics: tuple[str, ...]
    steps: int
    # The step at which the runs were stopped. None if they went as far as the user asked.
    stopped_at: int | None = None


@dataclass(frozen=True)
class Evidence:
    claim: Claim
    facts: dict[str, object] = field(default_factory=dict, hash=False)
    covered: Coverage | None = None

    def __post_init__(self) -> None:
        if self.claim in get_args(Agreement) and not (self.covered and self.covered.steps):
            raise ValueError(f"{self.claim!r} claims an agreement, and nothing was compared")


def shown(claim: Claim, covered: Coverage | None = None, **facts: object) -> Evidence:
    return Evidence(claim, facts, covered)
