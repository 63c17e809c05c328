"""What an inspected run recorded of its tensors, and how far two such records lie apart."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lossbisect import storage
from lossbisect.result import What


@dataclass(frozen=True)
class Fingerprint:
    """One tensor: a hash for equality, and random projections for the size of a difference."""

    dtype: str
    shape: tuple[int, ...]
    hash: int
    projections: tuple[float, ...]

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def fits(self, other: Fingerprint) -> bool:
        return self.is_float == other.is_float and math.prod(self.shape) == math.prod(other.shape)

    def gap(self, other: Fingerprint) -> float:
        """Roughly the relative difference. It is 0 only for the same values in the same dtype."""
        if self.hash == other.hash:
            return 0.0 if self.dtype == other.dtype else 1e-300
        a, b = self.projections, other.projections
        return max(math.dist(a, b) / (max(math.hypot(*a), math.hypot(*b)) or 1.0), 1e-17)


Tensors = Sequence[Fingerprint]


@dataclass(frozen=True)
class Event:
    what: What
    step: int
    name: str
    tensors: tuple[Fingerprint, ...]
    # For a module's output: what it was given, and the classes around it, innermost first.
    inputs: tuple[Fingerprint, ...] = ()
    callers: tuple[str, ...] = ()
    module_class: str | None = None
    # How many of the package's functions had been called by then.
    called: int = 0


def read_events(file: Path) -> list[Event]:
    if not file.exists():
        return []
    with file.open(encoding="utf-8") as lines:
        return [storage.from_plain(Event, json.loads(line)) for line in lines]


_ALIKE: tuple[Callable[[Fingerprint, Fingerprint], bool], ...] = (
    lambda a, b: a.hash == b.hash and a.dtype == b.dtype,
    lambda a, b: a.hash == b.hash,
    lambda a, b: True,
)


def pairs(good: Tensors, bad: Tensors) -> list[tuple[Fingerprint, Fingerprint]]:
    """Tensors of the same size and kind, equal ones first. Releases add and reorder arguments."""
    left, found = list(bad), {}
    for alike in _ALIKE:
        for position, tensor in enumerate(good):
            fitting = (other for other in left if tensor.fits(other) and alike(tensor, other))
            if position not in found and (other := next(fitting, None)) is not None:
                found[position] = (tensor, other)
                left.remove(other)
    # A value that changed its layout along with its dtype has still changed its dtype.
    retyped = good and bad and good[0].dtype != bad[0].dtype
    if not found and retyped and good[0].is_float and bad[0].is_float:
        return [(good[0], bad[0])]
    return [found[position] for position in sorted(found)]


def distance(good: Tensors, bad: Tensors, whole: bool = False) -> float:
    """The largest gap. With `whole`, having nothing in common is a difference."""
    paired = pairs(good, bad)
    if whole and good and bad and not paired:
        return 1.0
    return max((a.gap(b) for a, b in paired), default=0.0)
