"""Builds that a local tag names, such as torch 2.1.2+cu118. Each is had, or said to be left out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from lossbisect.candidates.index import Index
from lossbisect.candidates.sources import local_folder
from lossbisect.environments.model import Pin
from lossbisect.errors import LossbisectError


class LocalBuilds:
    def __init__(self, index: Index) -> None:
        self._index = index
        # For a build that only a file's own index has: the page there that lists it.
        self._pages: dict[tuple[str, Version], str] = {}

    def take(self, build: str, indexes: Iterable[str] = ()) -> tuple[str, str | None]:
        """What to install for a pin with a local tag, and a note if it has lost the tag."""
        requirement = Requirement(build)
        name, version = requirement.name, _pinned(requirement)
        if version is None or version.local is None:
            return build, None
        if _has(self._index, name, version):
            return build, None
        for place in indexes:
            if page := self._page(place, name, version):
                self._pages[name, version] = page
                return build, None
        requirement.specifier = SpecifierSet(f"=={version.public}")
        return str(requirement), (
            f"No index within reach has {name} {version}, so it is taken as {version.public}. "
            f"Whatever sets the +{version.local} build apart is left out of the comparison."
        )

    def pages(self, requirements: Sequence[str], preferred: Sequence[Pin]) -> list[str]:
        """Only where that very build is meant, since to uv it also fits a pin without the tag."""
        if not self._pages:
            return []
        meant = {pin.name: Version(pin.version) for pin in preferred if pin.version}
        for requirement in map(Requirement, requirements):
            if version := _pinned(requirement):
                meant[requirement.name] = version
        return sorted({self._pages[build] for build in meant.items() if build in self._pages})

    def located(self, pin: Pin) -> Pin:
        page = self._pages.get((pin.name, Version(pin.version))) if "+" in pin.version else None
        return replace(pin, page=page)

    def _page(self, place: str, name: str, version: Version) -> str | None:
        """The place is an index with a page for each project, or else one list of files."""
        alone = replace(self._index.sources, indexes=(), find_links=(), flat=(), undated=())
        page = f"{place.rstrip('/')}/{name}/"
        if (folder := local_folder(page)) and (folder / "index.html").is_file():
            page = str(folder / "index.html")
        # The front page of a standard index lists every project, and no file.
        for tried in [page] if place.rstrip("/").endswith("/simple") else [page, place]:
            if _has(Index(replace(alone, find_links=(tried,)), self._index.cache), name, version):
                return tried
        return None


def _pinned(requirement: Requirement) -> Version | None:
    exact = [
        s.version for s in requirement.specifier if s.operator == "==" and "*" not in s.version
    ]
    return Version(exact[0]) if exact else None


def _has(index: Index, name: str, version: Version) -> bool:
    with contextlib.suppress(LossbisectError):
        return any(release.number == version for release in index.releases(name))
    return False
