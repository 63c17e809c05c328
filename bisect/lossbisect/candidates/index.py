"""A package's releases, from the simple index API and from folders of wheels."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.sources import Sources, local_folder
from lossbisect.errors import LossbisectError, SetupError, UsageError
from lossbisect.progress import log

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

LISTING_FORMAT = 1


class UnknownPackage(UsageError):
    """No index has the package."""


@dataclass(frozen=True)
class Release:
    version: str
    yanked: bool = False
    # None where the index gives no upload times.
    uploaded: datetime | None = None
    has_wheel: bool = True
    # It has no wheel, but a later release's is pure Python, so building it needs no compiler.
    plain_source: bool = False
    # It has a wheel for one platform.
    compiled: bool = False
    # It lies in a folder on this machine.
    on_disk: bool = field(default=False, compare=False)
    # The SHA-256 of each of its files, if the index gives them all.
    hashes: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def number(self) -> Version:
        return Version(self.version)


@dataclass(frozen=True)
class _Listing:
    releases: tuple[Release, ...]


class Index:
    def __init__(self, sources: Sources, cache: Cache) -> None:
        self.sources = sources
        self.cache = cache
        self._asked: dict[str, tuple[Release, ...]] = {}
        self._locks: dict[str, threading.Lock] = {}

    def releases(self, project: str, fresh: bool = False) -> tuple[Release, ...]:
        """In version order. The last stored list stands in when the index can't be reached.

        With `fresh` the index is asked again and has to answer, unless uv is set to offline.
        """
        with self._locks.setdefault(project, threading.Lock()):
            if fresh or project not in self._asked:
                self._asked[project] = self._list(project, fresh)
            return self._asked[project]

    def release(self, project: str, version: str) -> Release | None:
        """One release. What is stored will do, since an upload time never changes."""
        wanted = Version(version).public
        for listing in (self._stored, self.releases):
            with contextlib.suppress(UnknownPackage):
                for release in listing(project):
                    if Version(release.number.public) == Version(wanted):
                        return release
        return None

    def is_exempt_from_dates(self, project: str) -> bool:
        """Whether it comes from an index with `exclude-newer = false`."""
        with contextlib.suppress(UnknownPackage):
            if self.sources.undated:
                return not any(release.uploaded for release in self.releases(project))
        return False

    def is_compiled(self, project: str) -> bool:
        """Whether any of its releases shows that building the project takes a compiler."""
        try:
            return any(release.compiled for release in self.releases(project))
        except UnknownPackage:
            return False

    def fetch(self, project: str) -> tuple[Release, ...]:
        """The releases that the sources give now. Nothing stored stands in for them."""
        return _group(self.files(project))

    def _file(self, project: str) -> Path:
        return self.cache.use("index", f"{project}-{storage.digest(self.sources.identity)}.json")

    def _stored(self, project: str) -> tuple[Release, ...]:
        try:
            return storage.load(self._file(project), _Listing, LISTING_FORMAT).releases
        except LossbisectError:
            return ()

    def _list(self, project: str, fresh: bool) -> tuple[Release, ...]:
        on_disk = all(index and local_folder(index) for index in self.sources.indexes)
        if self.sources.offline and not on_disk and not self.sources.local_files(project):
            if stored := self._stored(project):
                return stored
            if self._file(project).exists():
                raise UnknownPackage(f"The index had no package named {project} when last asked.")
            if self.sources.find_links:
                raise UnknownPackage(
                    f"uv is set to offline, and the folders of wheels hold no {project}.",
                    f"Add its wheels, as `pip download {project}` fetches them.",
                )
            raise SetupError(
                f"uv is set to offline, and no list of {project}'s releases is stored.",
                "Run once with the network, or point UV_FIND_LINKS at a folder of wheels.",
            )
        try:
            releases = self.fetch(project)
        except SetupError as error:
            if fresh or not (stored := self._stored(project)):
                raise
            log.warning("%s Using the stored list of %s's releases.", error.message, project)
            return stored
        storage.save(self._file(project), _Listing(releases), LISTING_FORMAT)
        if not releases:
            raise UnknownPackage(
                f"The index has no package named {project}.",
                "Check the name, and uv's index settings such as UV_DEFAULT_INDEX.",
            )
        return releases

    def files(self, project: str) -> list[DistributionPackage]:
        # These are slow to import, and many commands never list releases.
        from pypi_simple import PYPI_SIMPLE_ENDPOINT

        from lossbisect.candidates.pages import Forbidden, Refused

        files: list[DistributionPackage] = []
        refusal = None
        for index in self.sources.indexes:
            flat = index in self.sources.flat
            root = index or PYPI_SIMPLE_ENDPOINT
            try:
                page = self._page(root if flat else f"{root.rstrip('/')}/{project}/", project, flat)
            except Refused as error:
                # uv goes on past torch's own index, which answers 403 for all that it lacks, and
                # past any refusal when it merges indexes.
                passed = isinstance(error, Forbidden) and index != self.sources.indexes[-1]
                if not (passed or self.sources.merge_indexes):
                    raise
                refusal, page = error, None
            for file in page or ():
                files.append(
                    replace(file, upload_time=None) if index in self.sources.undated else file
                )
            # Even a page without files claims the project for its index.
            if (page if flat else page is not None) and not self.sources.merge_indexes:
                break
        for place in self.sources.find_links:
            files += self._page(place, project, flat=True) or []
        if refusal and not files:
            raise refusal
        return files

    def _page(self, place: str, project: str, flat: bool) -> list[DistributionPackage] | None:
        from lossbisect.candidates import pages

        if (folder := local_folder(place)) is not None:
            files = pages.read_folder(folder, project, flat)
        else:
            files = None if self.sources.offline else pages.fetch(place, project, self.sources)
        return files and [f for f in files if canonicalize_name(f.project or "") == project]


def _group(files: Iterable[DistributionPackage]) -> tuple[Release, ...]:
    by_version: dict[Version, list[DistributionPackage]] = {}
    for file in files:
        with contextlib.suppress(InvalidVersion):
            by_version.setdefault(Version(file.version or ""), []).append(file)
    pure = [v for v, group in by_version.items() if any("-none-any." in f.filename for f in group)]
    newest_pure = max(pure, default=Version("0.dev0"))
    return tuple(
        Release(
            version=str(version),
            yanked=all(file.is_yanked for file in group),
            # The first file's time: wheels for a new Python may follow years later.
            uploaded=min((file.upload_time for file in group if file.upload_time), default=None),
            has_wheel=(has_wheel := any(file.package_type == "wheel" for file in group)),
            compiled=any(_is_compiled(file.filename) for file in group),
            on_disk=all(file.url.startswith("file:") for file in group),
            hashes=_hashes(group),
            plain_source=not has_wheel and version < newest_pure,
        )
        for version, group in sorted(by_version.items())
    )


def _hashes(files: list[DistributionPackage]) -> tuple[str, ...]:
    hashes = tuple(file.digests.get("sha256", "").lower() for file in files)
    return hashes if all(hashes) else ()


def _is_compiled(filename: str) -> bool:
    return filename.endswith(".whl") and "-none-any." not in filename


def between(releases: Iterable[Release], first: Release, last: Release) -> list[Release]:
    """From `first` to `last`, up or down. Pre-releases count only next to an end that is one."""
    low, high = sorted((first.number, last.number))
    previewed = {end.base_version for end in (low, high) if end.is_prerelease}
    inside = [
        release
        for release in releases
        if low <= release.number <= high
        and (not release.number.is_prerelease or release.number.base_version in previewed)
    ]
    return inside if first.number <= last.number else inside[::-1]
