"""What a comparison concludes, and what the user may change about it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from lossbisect.comparison.difference import Difference, Tolerance, within
from lossbisect.comparison.dtypes import DtypeChange
from lossbisect.comparison.metrics import Metrics, metrics_of
from lossbisect.comparison.noise import Contrast
from lossbisect.comparison.outputs import Part
from lossbisect.comparison.ratio import Ratio
from lossbisect.environments.model import Candidate
from lossbisect.errors import Lacking, LossbisectError, SetupError, UsageError
from lossbisect.evidence import Evidence, shown
from lossbisect.result import SetAside
from lossbisect.runs.advice import is_mismatch
from lossbisect.runs.model import Failure
from lossbisect.trace import Trace


@dataclass(frozen=True)
class Blocked:
    """In place of an answer: a run that it needed gave no result, or wasn't allowed."""

    candidate: Candidate
    failure: Failure

    @property
    def out_of_runs(self) -> bool:
        """Whether the budget or an interrupt is why, so that the candidate isn't at fault."""
        return self.failure.kind == "spent"

    @property
    def verdict(self) -> Verdict:
        return Verdict("blocked", blocked=self)

    def leaving_open(self, what: str) -> Evidence:
        return shown("failed", what=what, cause=self.failure.cause)

    def error(self) -> LossbisectError:
        failure = self.failure
        verb = "install" if failure.kind == "install" else "run"
        kind = UsageError if failure.kind == "usage" else Lacking if failure.missing else SetupError
        frames = failure.origin.frames if failure.origin else ()
        place = next((f" (at {frame})" for frame in frames if frame.own), "")
        fits = failure.kind == "install" or is_mismatch(failure.cause)
        hint = "Other versions, held with --with or --python, may do better. " if fits else ""
        error = kind(
            f"{self.candidate.label} won't {verb}: {failure.cause}{place}",
            failure.hint or f"{hint}Each run's log is under runs/ in the output folder.",
        )
        if isinstance(error, Lacking):
            error.package = failure.missing or ""
        return error


@dataclass(frozen=True)
class Verdict:
    relation: Literal["same", "rounding", "diverged", "unsure", "blocked"]
    difference: Difference = field(default_factory=Difference, hash=False)
    evidence: tuple[Evidence, ...] = ()
    # What the difference was held against: rounding as measured, the user's tolerance, or nothing.
    against: Literal["rounding", "tolerance", "nothing"] = "rounding"
    # The training step that first shows it. None for a result that only a whole run gives.
    step: int | None = None
    dtype_change: DtypeChange | None = None
    # Whether repeats differ. If a statistical test decided: its confidence, and the feature.
    noisy: bool = False
    confidence: float | None = None
    contrast: Contrast | None = None
    # The failure of one side or of both, or the ratio of their time or memory.
    failure: Failure | None = None
    ratio: Ratio | None = None
    # For text: the two sides' lines with whatever varies left out, and those that differ.
    texts: tuple[tuple[Part, ...], ...] = field(default=(), hash=False)
    differing: list[tuple[str, str | None, str | None]] = field(default_factory=list, hash=False)
    set_aside: tuple[SetAside, ...] = field(default=(), hash=False)
    # Whether it is the first side that fails, or that takes more.
    better: bool = False
    blocked: Blocked | None = None

    @property
    def is_open(self) -> bool:
        return self.relation in ("unsure", "blocked")

    @property
    def differs(self) -> bool:
        """Whether a difference was shown, if only by rounding."""
        return self.relation in ("diverged", "rounding")

    @property
    def agrees(self) -> bool:
        return self.relation in ("same", "rounding")

    def agrees_for(self, target: Verdict | None) -> bool:
        """When rounding is all that separates the ends, rounding is what is looked for."""
        return self.relation == "same" if target and target.relation == "rounding" else self.agrees


@dataclass(frozen=True)
class Overrides:
    metrics: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        given = [value for value in (self.rtol, self.atol) if value is not None]
        if given and self.exact:
            raise UsageError("--exact allows no difference, so it can't go with --rtol or --atol.")
        if not all(0 <= value < float("inf") for value in given):
            raise UsageError("--rtol and --atol take a finite number from 0 up.")

    def metrics_of(self, good: Trace, bad: Trace) -> Metrics:
        found = metrics_of(good, bad, self.metrics)
        # A tolerance meant for a loss doesn't suit a difference of two norms, which may be near 0.
        loose = (self.rtol or self.atol) and not self.metrics
        return replace(found, weights=()) if loose else found

    @property
    def tolerance(self) -> Tolerance | None:
        """None leaves it to be measured."""
        if self.exact or self.rtol is not None or self.atol is not None:
            return within(self.rtol or 0.0, self.atol or 0.0)
        return None
