"""Filling in by upload date what a recipe leaves open."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from lossbisect.candidates.index import Index, Release
from lossbisect.environments.resolve import Recipe, Resolution, Resolver, exact_version, name_of
from lossbisect.environments.source_builds import SLACK
from lossbisect.environments.uv import NoWheel
from lossbisect.errors import Untestable

ANY_DATE = datetime(2999, 1, 1, tzinfo=timezone.utc)
# torch relies on the numpy and setuptools of its day, and declares no bound on them.
WITH_TORCH = ("numpy", "setuptools")
_DAYS_TO_A_WHEEL = (180, 365, 730, 1460)


def resolve_by_date(
    resolver: Resolver, recipe: Recipe, day: datetime | None
) -> tuple[Recipe, Resolution]:
    """As near to `day` as it can be had. A recipe that has a date of its own keeps to that."""
    if recipe.as_of:
        recipe = _with_later_pins(resolver, recipe, recipe.as_of)
        return recipe, resolver.resolution(recipe)
    failures: dict[Recipe, Untestable] = {}
    ways = () if recipe.python.packages else _dated(resolver.builder.index, recipe, day, failures)
    for dated in (way for way in ways if way not in failures):
        try:
            return dated, resolver.resolution(dated)
        except Untestable as error:
            failures[dated] = error
    return recipe, resolver.resolution(recipe)


def pinned_release(index: Index, requirement: str) -> Release | None:
    version = exact_version(requirement)
    return index.release(name_of(requirement), version) if version else None


def _uploaded(index: Index, requirement: str) -> datetime | None:
    release = pinned_release(index, requirement)
    return release.uploaded if release else None


def _with_later_pins(resolver: Resolver, recipe: Recipe, day: datetime) -> Recipe:
    """A pin that is younger than the day is kept, and brings what it needs from its own day."""
    index = resolver.builder.index
    later = {r: up for r in recipe.requirements if (up := _uploaded(index, r)) and up > day}
    if not later:
        return recipe
    then = max(later.values()) + SLACK
    needed = resolver.resolve(Recipe(recipe.python, tuple(later), as_of=then)).pins
    return replace(recipe, dates=tuple((pin.name, then) for pin in needed))


def _dated(
    index: Index, recipe: Recipe, day: datetime | None, failures: dict[Recipe, Untestable]
) -> Iterator[Recipe]:
    """Ways to fill the gaps, the closest to `day` first. `failures` grows as they are tried."""
    uploads = {name_of(r): up for r in recipe.requirements if (up := _uploaded(index, r))}
    pinned = {name_of(r) for r in recipe.requirements if exact_version(r)}
    day = day or max(uploads.values(), default=None)
    if day is None:
        return
    newest = max(day, *uploads.values()) if uploads else day
    loose = {name_of(r): day + SLACK for r in recipe.requirements if name_of(r) not in pinned}
    beside = {n: uploads["torch"] + SLACK for n in WITH_TORCH if "torch" in uploads}
    # A pinned release may have got the wheel for this Python long after its first file.
    late = dict.fromkeys(pinned, ANY_DATE)
    # To uv, a package's own date would outrank what its index's settings say.
    undated = (pinned - set(uploads)).union(filter(index.is_exempt_from_dates, loose | beside))
    dated = functools.partial(replace, recipe, undated=tuple(sorted(undated)))
    yield dated(as_of=newest + SLACK, dates=tuple({**loose, **beside, **late}.items()))
    if any(isinstance(error, NoWheel) for error in failures.values()):
        # The Python is younger than the day. Only compiled packages have to wait for it, and an
        # old library seldom runs with its neighbours' much later releases.
        pure = {name: moment for name, moment in loose.items() if not index.is_compiled(name)}
        for days in (SLACK.days, *_DAYS_TO_A_WHEEL):
            dates = tuple({**pure, **beside, **late}.items())
            yield dated(as_of=newest + timedelta(days=days), dates=dates)
    yield dated(as_of=newest + SLACK, dates=tuple({**beside, **late}.items()))
    for days in (180, 730):
        yield dated(as_of=newest + timedelta(days=days), dates=tuple(late.items()))
