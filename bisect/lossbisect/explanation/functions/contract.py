"""What the function search is given, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lossbisect.comparison.ratio import Ratio
from lossbisect.evidence import Coverage, Evidence

if TYPE_CHECKING:
    from lossbisect.explanation.functions.release import Release
    from lossbisect.explanation.functions.swaps import Swap


@dataclass(frozen=True)
class Side:
    """One release, and what the probe used of it. Files are relative to `root`."""

    root: Path
    imported: frozenset[str]
    executed: frozenset[tuple[str, int, str]]
    """The file, `co_firstlineno` and `co_name` of each code object that was called."""


@dataclass(frozen=True)
class Hint:
    """Where to look first: a line of one side, a file, or a class."""

    file: str | None = None
    line: int | None = None
    side: Literal["good", "bad"] = "bad"
    class_name: str | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Trial:
    """Which numbers a patch gave, and the end of its output."""

    outcome: Literal["good", "bad", "other", "crashed", "spent"]
    log: str = ""
    # For the good numbers: whether they were the "same", or agreed to "rounding" or "noise".
    # For another symptom: "text", "succeeds", or the ratio that is left.
    how: str | Ratio = "same"
    covered: Coverage | None = None


@dataclass(frozen=True)
class Proof:
    """Either `functions`, proved by swapping, or `suspects`, likeliest first. Never both."""

    functions: tuple[str, ...]
    suspects: tuple[str, ...]
    diff: str
    evidence: Evidence
    trials: int
    # The bad release's files with `functions` restored.
    patch: Mapping[str, str] = field(default_factory=dict)
    # The definitions behind `functions` or `suspects`, and the release that has them.
    swaps: Sequence["Swap"] = field(default=(), compare=False)
    bad: "Release | None" = field(default=None, compare=False)


TryPatches = Callable[[Sequence[Mapping[str, str]]], Sequence[Trial]]
"""Runs the bad release once for each mapping, with those files replaced or added."""
