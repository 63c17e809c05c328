"""Finding the torch that is nearest to a stack's own, and that the GPU can run."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import Version

from lossbisect.candidates.index import Release
from lossbisect.environments.cuda import Card, Mismatch, mismatch
from lossbisect.environments.dates import ANY_DATE, WITH_TORCH
from lossbisect.environments.model import Environment, Pin
from lossbisect.environments.resolve import Recipe, Resolution, Resolver, name_of
from lossbisect.environments.source_builds import SLACK
from lossbisect.errors import SetupError, Untestable

_OLDEST_RECORDED = Version("1.13")
_MOST_TRIED = 3
_OTHER_WAYS = "use this machine's own torch with --base, or choose --device cpu"


class Unsuitable(Untestable):
    """Its torch can't use the GPU."""


def check(environment: Environment, gpu: Card | None) -> Environment:
    """Raises `Unsuitable`."""
    if found := _obstacle(environment, gpu):
        hint = f"Take {found.wanted or 'CUDA builds of'} torch releases, {_OTHER_WAYS}."
        raise Unsuitable(found.reason, hint)
    return environment


def suited(
    resolver: Resolver, recipe: Recipe, resolution: Resolution, gpu: Card | None, ours: bool
) -> tuple[Recipe, Resolution, str | None]:
    """These, or else another torch's and why. Unless the choice is `ours`, that is only a hint."""
    found = _obstacle(Environment(recipe.python, resolution.pins), gpu)
    if gpu is None or found is None:
        return recipe, resolution, None
    torch = next(pin for pin in resolution.pins if pin.name == "torch")
    nearest = None
    try:
        for release in itertools.islice(
            _suitable(resolver, recipe, torch, gpu, found), _MOST_TRIED
        ):
            nearest = nearest or release
            if not ours:
                break
            with contextlib.suppress(Untestable):
                moved = _with_torch(recipe, resolution.pins, release)
                anew = resolver.resolution(moved)
                check(Environment(recipe.python, anew.pins), gpu)
                return moved, anew, f"chosen for the GPU: {found.reason.rstrip('.')}"
    except SetupError as error:
        message = f"{found.reason} Another couldn't be looked for: {error.message}"
        raise SetupError(message, error.hint) from error
    if nearest is None:
        raise SetupError(
            f"{found.reason} No release on the index is known to suit it.",
            f"Name another build with UV_TORCH_BACKEND=auto, {_OTHER_WAYS}.",
        )
    held = "but the other requirements don't allow it. Loosen them" if ours else "so hold that"
    option = f" with --with torch=={nearest.version}" * (not ours)
    raise SetupError(
        found.reason, f"torch {nearest.version} suits it, {held}{option}, {_OTHER_WAYS}."
    )


def _obstacle(environment: Environment, gpu: Card | None) -> Mismatch | None:
    """A --base's torch costs no download, and may work by means that can't be seen from here."""
    if gpu is None or environment.python.packages:
        return None
    return mismatch(environment.versions, gpu)


def _suitable(
    resolver: Resolver, recipe: Recipe, torch: Pin, gpu: Card, found: Mismatch
) -> Iterator[Release]:
    """The last release of each series, away from `torch`. Only their metadata is fetched."""
    if found.wanted is None or torch.url:
        return
    series = {
        release.number.release[:2]: release
        for release in resolver.builder.index.releases("torch")
        if release.number >= _OLDEST_RECORDED
        and not (release.yanked or release.number.is_prerelease)
    }
    own = Version(torch.version).release[:2]
    newer = found.wanted == "newer"
    for number in sorted((n for n in series if (n > own if newer else n < own)), reverse=not newer):
        release = series[number]
        alone = Recipe(recipe.python, (f"torch=={release.version}",), as_of=ANY_DATE)
        with contextlib.suppress(Untestable):
            if (still := mismatch(resolver.resolve(alone).versions, gpu)) is None:
                yield release
            elif still.wanted != found.wanted:
                return


def _with_torch(recipe: Recipe, pins: Sequence[Pin], torch: Release) -> Recipe:
    """All that doesn't belong with torch stays as it is, unless torch forces it to move."""
    bounded = {name_of(text) for text in recipe.requirements if Requirement(text).specifier}
    dates = {name: day for name, day in recipe.dates if day == ANY_DATE} | {"torch": ANY_DATE}
    as_of = ANY_DATE
    if torch.uploaded:
        dates |= {name: torch.uploaded + SLACK for name in WITH_TORCH if name not in bounded}
        as_of = max(recipe.as_of or ANY_DATE, torch.uploaded + SLACK)
    return replace(
        recipe,
        requirements=(*recipe.requirements, f"torch=={torch.version}"),
        preferred=tuple(pin for pin in pins if not pin.shared),
        as_of=as_of,
        dates=tuple(dates.items()),
    )
