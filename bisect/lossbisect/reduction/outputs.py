"""What a script printed under one candidate, and how far that is from another's."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)")
# A line counts as back when no more than this part of its gap is left.
_LEFT_OF_THE_GAP = 0.01


@dataclass(frozen=True)
class Output:
    """Each entry is under the position of its statement."""

    printed: Mapping[int, str] = field(default_factory=dict)
    # The tracebacks. One that is of the whole process is under -1.
    failed: Mapping[int, str] = field(default_factory=dict)
    seconds: float = 0.0


def gaps(first: Output, second: Output) -> dict[int, float]:
    """The relative difference, up to 1, of each line that both printed and that differs."""
    shared = first.printed.keys() & second.printed.keys()
    found = {n: _distance(first.printed[n], second.printed[n]) for n in sorted(shared)}
    return {position: gap for position, gap in found.items() if gap}


def main_gaps(good: Output, bad: Output) -> dict[int, float]:
    """Without those that are slight beside the largest, as rounding is."""
    found = gaps(good, bad)
    least = _LEFT_OF_THE_GAP * max(found.values(), default=0)
    return {position: gap for position, gap in found.items() if gap >= least}


def brought_back(good: Output, cured: Output, gap_of: Mapping[int, float]) -> dict[int, float]:
    """Those of the gaps that `cured` has closed."""
    left = gaps(good, cured)
    return {
        position: gap
        for position, gap in gap_of.items()
        if position in cured.printed and left.get(position, 0) <= _LEFT_OF_THE_GAP * gap
    }


def _distance(first: str, second: str) -> float:
    ours, theirs = _NUMBER.findall(first), _NUMBER.findall(second)
    if len(ours) != len(theirs):
        return 1.0
    pairs = [(float(a), float(b)) for a, b in zip(ours, theirs, strict=True) if a != b]
    parts = (abs(a - b) / max(abs(a), abs(b)) for a, b in pairs if a != b)
    return max((min(part, 1.0) if math.isfinite(part) else 1.0 for part in parts), default=0.0)
