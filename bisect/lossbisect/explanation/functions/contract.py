"""What the function search is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lossbisect.comparison.verdict import Blocked
from lossbisect.evidence import Coverage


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

    outcome: Literal["good", "bad", "other", "crashed", "blocked"]
    log: str = ""
    # For a good one: the symptom's words for what it did, and what was compared.
    how: str = "brings the good numbers back {over}"
    covered: Coverage | None = None
    # For one that no run was left for.
    blocked: Blocked | None = None
    # For a good one, where the symptom is a crash or a cost: what became of the probe's results.
    results: Literal["", "kept", "changed", "unknown"] = ""

    @property
    def is_cure(self) -> bool:
        return self.outcome == "good" and self.results != "changed"


TryPatches = Callable[[Sequence[Mapping[str, str]]], Sequence[Trial]]
"""Runs the bad release once for each mapping, with those files replaced or added."""
