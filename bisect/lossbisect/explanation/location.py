"""The earliest thing that differs between two runs, from their fingerprints."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lossbisect.result import Location

# A module that multiplies its inputs' difference by this much has added one of its own.
_AMPLIFICATION = 100
# What a real change must exceed to be told from rounding that comes before it.
_BEYOND_ROUNDING = 1e-5


@dataclass(frozen=True)
class Place:
    location: Location
    # The classes of the modules around it, innermost first.
    callers: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Match:
    good: dict[str, Any]
    bad: dict[str, Any]
    distance: float

    def place(self) -> Place:
        good, bad = self.good, self.bad
        dtypes = [
            (a["dtype"], b["dtype"])
            for a, b in _pairs(good["tensors"], bad["tensors"])
            if _gap(a, b)
        ]
        location = Location(
            bad["what"],
            None if bad["what"] == "initial weights" else bad["step"],
            bad["name"] or None,
            bad.get("module_class"),
            *(dtypes[0] if dtypes else ()),
        )
        classes = (good.get("module_class"), *bad.get("callers", ()))
        return Place(location, tuple(name for name in classes if name))


def locate(good: Path, bad: Path, rounding: bool) -> Place | None:
    """`rounding` says that the change is rounding, and so that the least difference counts."""
    matches = list(_match(_events(good), _events(bad)))
    # Weights are met model by model, but all of them were there before the first input.
    matches.sort(key=lambda match: match.bad["what"] != "initial weights")
    # An unused difference in the random state is harmless, so it is named only as a last resort.
    used = [match for match in matches if match.bad["what"] != "random state"]
    for threshold in (0.0,) if rounding else (_BEYOND_ROUNDING, 0.0):
        for match in used:
            retyped = any(a["dtype"] != b["dtype"] for a, b in _pairs(*_sides(match, "tensors")))
            if (match.distance > threshold or retyped) and not _inherited(match):
                return _source_of(match, used).place()
    return next((match.place() for match in matches if match.distance), None)


def _inherited(match: _Match) -> bool:
    """Whether a module only passed on a difference that its inputs had."""
    given = _distance(*_sides(match, "inputs")) if "inputs" in match.bad else 0.0
    return given * _AMPLIFICATION > match.distance


def _source_of(match: _Match, matches: list[_Match]) -> _Match:
    """A loss or a gradient may only show what an earlier value of about its size began."""
    if match.bad["what"] in ("initial weights", "input batch", "module output"):
        return match
    return next(one for one in matches if one.distance * _AMPLIFICATION > match.distance)


def _sides(match: _Match, key: str) -> tuple[Any, Any]:
    return match.good[key], match.bad[key]


def _events(file: Path) -> list[dict[str, Any]]:
    if not file.exists():
        return []
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def _match(good: list[dict[str, Any]], bad: list[dict[str, Any]]) -> Iterator[_Match]:
    """Pair events by name; those left over, as renamed modules are, by class, then by shape."""
    partners: dict[int, int] = {}
    for field in ("name", "module_class", None):
        taken = set(partners.values())
        ours = _keyed(good, field, taken)
        theirs = _keyed(bad, field, set(partners))
        partners.update({index: ours[key] for key, index in theirs.items() if key in ours})
    for index in sorted(partners):
        a, b = good[partners[index]], bad[index]
        if b["what"] == "input batch" or _pairs(a["tensors"], b["tensors"]):
            yield _Match(
                a, b, _distance(a["tensors"], b["tensors"], whole=b["what"] == "input batch")
            )


def _keyed(events: list[dict[str, Any]], field: str | None, skipped: set[int]) -> dict[Any, int]:
    counts: Counter[Any] = Counter()
    keys = {}
    for index, event in enumerate(events):
        if index in skipped or (field and field not in event):
            continue
        shapes = str([tensor["shape"] for tensor in event["tensors"][:1]])
        # Shape alone is weak, so it pairs module outputs only when their first inputs are equal.
        given = [tensor["hash"] for tensor in event.get("inputs", [])[:1]]
        key = (event["what"], event["step"], event[field] if field else (shapes, *given))
        counts[key] += 1
        keys[key, counts[key]] = index
    return keys


def _pairs(good: Sequence[Any], bad: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Tensors of the same size and kind, equal ones first. Releases add and reorder arguments."""
    left, pairs = list(bad), {}
    for alike in (("hash", "dtype"), ("hash",), ()):
        for position, tensor in enumerate(good):
            fitting = (
                other
                for other in left
                if _form(other) == _form(tensor) and all(other[k] == tensor[k] for k in alike)
            )
            if position not in pairs and (other := next(fitting, None)) is not None:
                pairs[position] = (tensor, other)
                left.remove(other)
    # A value that changed its layout along with its dtype has still changed its dtype.
    retyped = good and bad and good[0]["dtype"] != bad[0]["dtype"]
    if not pairs and retyped and _form(good[0])[1] and _form(bad[0])[1]:
        return [(good[0], bad[0])]
    return [pairs[position] for position in sorted(pairs)]


def _form(tensor: dict[str, Any]) -> tuple[int, bool]:
    return math.prod(tensor["shape"]), "float" in tensor["dtype"]


def _gap(good: dict[str, Any], bad: dict[str, Any]) -> float:
    if good["hash"] == bad["hash"]:
        return 0.0 if good["dtype"] == bad["dtype"] else 1e-300
    a, b = good["projections"], bad["projections"]
    return max(math.dist(a, b) / (max(math.hypot(*a), math.hypot(*b)) or 1.0), 1e-17)


def _distance(good: Sequence[Any], bad: Sequence[Any], whole: bool = False) -> float:
    """Roughly the largest relative difference. With `whole`, nothing in common is a difference."""
    pairs = _pairs(good, bad)
    if whole and good and bad and not pairs:
        return 1.0
    return max((_gap(a, b) for a, b in pairs), default=0.0)
