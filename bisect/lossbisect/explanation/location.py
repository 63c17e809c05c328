"""The earliest thing that differs between two runs, from their fingerprints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from lossbisect.explanation.fingerprints import Event, distance, pairs, read_events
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
    # How many of the package's functions each side had called by then.
    called: tuple[int, int] = (0, 0)
    # The classes of the modules that had run by then, and always with the same output.
    agreeing: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _Match:
    good: Event
    bad: Event
    distance: float

    @property
    def retyped(self) -> bool:
        return any(a.dtype != b.dtype for a, b in pairs(self.good.tensors, self.bad.tensors))

    @property
    def inherited(self) -> bool:
        """Whether a module only passed on a difference that its inputs had."""
        return distance(self.good.inputs, self.bad.inputs) * _AMPLIFICATION > self.distance

    def place(self) -> Place:
        good, bad = self.good, self.bad
        dtypes = [(a.dtype, b.dtype) for a, b in pairs(good.tensors, bad.tensors) if a.gap(b)]
        step = None if bad.what == "initial weights" else bad.step
        location = Location(
            bad.what, step, bad.name or None, bad.module_class, *(dtypes[0] if dtypes else ())
        )
        callers = tuple(name for name in (good.module_class, *bad.callers) if name)
        return Place(location, callers, (good.called, bad.called))


def locate(good: Path, bad: Path, rounding: bool) -> Place | None:
    """`rounding` says that the change is rounding, and so that the least difference counts."""
    matches = list(_match(read_events(good), read_events(bad)))
    # Weights are met model by model, but all of them were there before the first input.
    matches.sort(key=lambda match: match.bad.what != "initial weights")
    # An unused difference in the random state is harmless, so it is named only as a last resort.
    used = [match for match in matches if match.bad.what != "random state"]
    for threshold in (0.0,) if rounding else (_BEYOND_ROUNDING, 0.0):
        for match in used:
            if (match.distance > threshold or match.retyped) and not match.inherited:
                source = _source_of(match, used)
                place = source.place()
                agreeing = _agreeing(used[: used.index(source)]) - set(place.callers)
                return replace(place, agreeing=agreeing)
    return next((match.place() for match in matches if match.distance), None)


def _agreeing(matches: list[_Match]) -> frozenset[str]:
    """Equal outputs clear no module of a difference in the backward pass."""
    outputs = [match for match in matches if match.bad.what == "module output"]
    if any(match.bad.what in ("loss", "gradient") for match in matches):
        return frozenset()
    differing = {match.bad.module_class for match in outputs if match.distance}
    return frozenset(filter(None, {match.bad.module_class for match in outputs} - differing))


def _source_of(match: _Match, matches: list[_Match]) -> _Match:
    """A loss or a gradient may only show what an earlier value of about its size began."""
    if match.bad.what in ("initial weights", "input batch", "module output"):
        return match
    return next(one for one in matches if one.distance * _AMPLIFICATION > match.distance)


def _match(good: list[Event], bad: list[Event]) -> Iterator[_Match]:
    """Pair events by name; those left over, as renamed modules are, by class, then by shape."""
    partners: dict[int, int] = {}
    for trait in (attrgetter("name"), attrgetter("module_class"), _shape):
        ours = _keyed(good, trait, set(partners.values()))
        theirs = _keyed(bad, trait, set(partners))
        partners.update({index: ours[key] for key, index in theirs.items() if key in ours})
    for index in sorted(partners):
        a, b = good[partners[index]], bad[index]
        batch = b.what == "input batch"
        if batch or pairs(a.tensors, b.tensors):
            yield _Match(a, b, distance(a.tensors, b.tensors, whole=batch))


def _shape(event: Event) -> Hashable:
    """Shape alone is weak, so it pairs module outputs only when their first inputs are equal."""
    return tuple(t.shape for t in event.tensors[:1]), tuple(t.hash for t in event.inputs[:1])


def _keyed(
    events: list[Event], trait: Callable[[Event], Hashable], skipped: set[int]
) -> dict[Hashable, int]:
    counts: Counter[Hashable] = Counter()
    keys: dict[Hashable, int] = {}
    for index, event in enumerate(events):
        if index not in skipped and (value := trait(event)) is not None:
            key = (event.what, event.step, value)
            counts[key] += 1
            keys[key, counts[key]] = index
    return keys
