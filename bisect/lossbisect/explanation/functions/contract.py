"""What the function search is given."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from lossbisect.comparison.verdict import Blocked
from lossbisect.evidence import Coverage


@dataclass(frozen=True)
class Side:
    """One release, and what the probe used of it. Files are relative to `root`."""

    root: Path
    imported: frozenset[str]
    executed: Sequence[tuple[str, int, str]]
    """The file, `co_firstlineno` and `co_name` of each code object, by its first call."""
    lines: Mapping[str, Collection[int]] = field(default_factory=dict)
    """The lines that were seen to run. Not every function's were watched."""
    answers: Collection[tuple[str, int, str, bool]] = ()
    """Those of `executed` that only ever returned True or False, with each result that was seen."""
    called_before_difference: int = 0
    """How many of `executed` came before the first difference. 0 if it lies in the result."""
    called_for_same_output: int = 0
    """How many of them it took to get the model's first output, if all its outputs agree."""
    agreeing_classes: frozenset[str] = frozenset()
    """Those of the modules whose outputs agreed until the first difference."""


@dataclass(frozen=True)
class Hint:
    """Where to look first: a line of one side, a file, a class, or the code that sets a name."""

    file: str | None = None
    line: int | None = None
    side: Literal["good", "bad"] = "bad"
    class_name: str | None = None
    weight: float = 1.0
    name: str | None = None

    def flipped(self) -> "Hint":
        return replace(self, side="good" if self.side == "bad" else "bad")


@dataclass(frozen=True)
class Patch:
    """Files to replace or add in one release."""

    files: Mapping[str, str]
    # For a run's label, such as "the old Trainer.train".
    what: str
    into_bad: bool = True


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


TryPatches = Callable[[Sequence[Patch]], Sequence[Trial]]
"""Runs each patched release once."""
