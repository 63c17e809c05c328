"""Which source each package comes from, by what the user's files state."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import html
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from lossbisect.cache import Cache
from lossbisect.candidates.index import Index, Release, UnknownPackage
from lossbisect.candidates.sources import Sources, local_folder
from lossbisect.candidates.uv_settings import Table
from lossbisect.errors import LossbisectError, SetupError, UsageError
from lossbisect.readers.pins import release_in
from lossbisect.readers.sources import HARDWARE, LOCAL, LOGIN, NO_INDEX, PUBLIC, Origin, Statement

_WAY_OUT = (
    "Correct the source in the requirements, the lock, pyproject.toml or pip's settings, or remove "
    "it there to use your own index. UV_NO_SOURCES=1 sets your project's files aside."
)


class Origins(Index):
    """Lists each package from its stated source, and the others from uv's own indexes."""

    def __init__(self, sources: Sources, cache: Cache) -> None:
        super().__init__(sources, cache)
        self._own = Index(sources, cache)
        self._indexes: dict[Origin, Index] = {PUBLIC: self._own}
        self._logins = {LOGIN.sub("", url).rstrip("/"): url for url in sources.logins}
        # Those for any package. One that `is_main` replaces the public index.
        self._general: list[Statement] = []
        self._by_name: dict[str, Origin] = {}
        self._by_release: dict[tuple[str, Version], Origin] = {}
        self._hashes: dict[tuple[str, str], tuple[str, ...]] = {}
        # The sources that are one file, repository or folder, and the URL to install each from.
        self._addresses: dict[Origin, str] = {}
        # Packages whose releases may be used although the user has them in a local folder.
        self.checkouts: set[str] = set()
        self._unreachable: set[Origin] = set()
        self._named: set[tuple[str, Version]] = set()
        self._is_copy = functools.cache(self._has_same_files)
        self.state(sources.from_pip)

    def state(self, statements: Iterable[Statement]) -> list[Statement]:
        """Take in what a file says of every package, or of every version of one."""
        taken = [replace(one, source=self._canonical(one)) for one in statements]
        for one in taken:
            if one.source == LOCAL and one.package in self.checkouts:
                continue
            if one.is_address:
                self._addresses[one.source] = self.without_login(one.written)
            if one.source != PUBLIC and _is_general(one):
                self._general = list(
                    dict.fromkeys((one, *self._general) if one.is_main else (*self._general, one))
                )
            elif one.source != PUBLIC:
                self._by_name[one.package] = one.source
        return taken

    def state_release(self, name: str, version: Version, statements: Sequence[Statement]) -> None:
        """Settle where a file's pin comes from. `statements` are that file's."""
        self.name(name, version)
        general = list(filter(_is_general, statements))
        locked = [
            s
            for s in statements
            if (s.package, s.version) == (name, str(version)) and not _is_general(s)
        ]
        if version.local or not (locked or general) or (name in self._by_name and not locked):
            return
        source = locked[0].source if locked else self._choose(general, name, version)
        if source != PUBLIC and not self._listed(source, name, version):
            raise _absent(f"{name} {version}", source)
        earlier = self._by_release.setdefault((name, version), source)
        if earlier != source and self._digests(earlier, name, version).isdisjoint(
            self._digests(source, name, version)
        ):
            raise UsageError(
                f"{name} {version} is stated to come from both {_shown(earlier)} and "
                f"{_shown(source)}, and the two aren't known to be the same files.",
                f"To compare the two, write `{name} @ URL` with the address of each wheel.",
            )

    def state_hashes(self, name: str, version: str, hashes: tuple[str, ...]) -> None:
        """`version` is a file's name, for a package that is given by its address."""
        if set(self._hashes.setdefault((name, canonicalize_version(version)), hashes)).isdisjoint(
            hashes
        ):
            raise UsageError(
                f"Two files state different hashes for {name} {version}.",
                f"To compare the two, write `{name} @ URL` with the address of each wheel.",
            )

    def state_build(self, name: str, version: Version, statements: Sequence[Statement]) -> bool:
        """Whether a version with a local tag can be had, from the user's index or a file's."""
        stated = [one.source for one in statements if one.package in ("", name)]
        if all(source.holds_builds for source in stated) or name not in self._by_name:
            stated.insert(0, self.source_of(name))
        for source in (*stated, *(one.source for one in self._general if not one.is_main)):
            with contextlib.suppress(LossbisectError):
                if any(one.number == version for one in self._listed(source, name)):
                    self._by_release.setdefault((name, version), source)
                    return True
        return False

    def addressed(self, text: str, strictly: bool = False) -> str:
        """The requirement with its package's address, if that can be the version asked for.

        `strictly`, it has to be known to be, from the file's name.
        """
        wanted = Requirement(text)
        name, exact = canonicalize_name(wanted.name), [s.version for s in wanted.specifier]
        locked = any(n == name and str(v) in exact for n, v in list(self._by_release))
        url = self._addresses.get(self._by_name.get(name, PUBLIC))
        if url and not (wanted.url or locked):
            release = release_in(url)
            if wanted.specifier.contains(release[1], True) if release else not (strictly and exact):
                wanted.url, wanted.specifier = url, SpecifierSet()
        return str(wanted)

    def without_login(self, address: str) -> str:
        """A package's address as it may be shown. uv still gets the login."""
        bare = re.sub(r"(?<=https://)[^/]*@|(?<=http://)[^/]*@", "", address, count=1)
        if bare != address and not address.startswith("git+"):
            self._logins[bare.rpartition("/")[0]] = address.rpartition("/")[0]
            return bare
        return address

    def source_of(self, name: str, version: Version | None = None) -> Origin:
        """Raises for a package that is to come from an address, since no index stands in for it."""
        stated = self._by_release.get((name, version)) if version else None
        source = stated or self._by_name.get(name) or self._choose(self._general, name, version)
        if source in self._addresses:
            wanted = f"{name} @ file:///FOLDER" if source == LOCAL else name
            raise UsageError(
                f"{name} is stated to come from {source.url}, which has no releases to choose "
                "from. A package of that name from an index may be a stranger's.",
                f"To install it from there, give --with '{wanted}'. {_WAY_OUT}",
            )
        return source

    def checked(self, name: str, version: Version) -> Origin:
        """The source of a release, which has to list it, and with a hash that is stated."""
        source, stated = self.source_of(name, version), self.hashes(name, str(version))
        if source == PUBLIC:
            known = self._own.release(name, str(version)) if stated else None
        elif not (known := next(iter(self._listed(source, name, version)), None)):
            raise _absent(f"{name} {version}", source)
        digests = {text.removeprefix("sha256:") for text in stated if text.startswith("sha256:")}
        # The installer checks the files themselves, but resolving may run an sdist before that.
        listed = known.hashes if known and known.number == version else ()
        if listed and digests and digests.isdisjoint(listed):
            raise UsageError(
                f"No file of {name} {version} at {_shown(source)} has a hash that is stated.",
                "Name the index that it was locked from, or renew the hashes.",
            )
        return source

    def hashes(self, name: str, version: str) -> tuple[str, ...]:
        stated = self._hashes.get((name, canonicalize_version(version)))
        return stated or self._hashes.get((name, ""), ())

    def releases(self, project: str, fresh: bool = False) -> tuple[Release, ...]:
        source = self.source_of(project)
        if source != PUBLIC and not self._listed(source, project):
            raise _absent(project, source)
        found = {one.number: one for one in self._at(source).releases(project, fresh)}
        for (name, version), other in list(self._by_release.items()):
            if name == project and other != source and not version.local:
                found |= {one.number: one for one in self._listed(other, name, version)}
        return tuple(found[number] for number in sorted(found))

    def release(self, project: str, version: str) -> Release | None:
        source = self.source_of(project, Version(version))
        if source.holds_builds:  # The public release tells its day.
            source = self.source_of(project)
        return self._at(source).release(project, version)

    def name(self, package: str, version: Version) -> None:
        """The user has given this release by its version."""
        self._named.add((package, Version(version.public)))

    def is_named(self, package: str, version: Version | None) -> bool:
        return version is not None and (package, Version(version.public)) in self._named

    def must_wait(self, name: str, release: Release) -> bool:
        """Whether a waiting period rules it out, as it does when the index gives no upload time."""
        cutoff = self.sources.waiting.cutoff(name)
        if cutoff is None or self.is_named(name, release.number):
            return False
        if release.uploaded:
            return release.uploaded > cutoff
        return not (release.on_disk or self.is_exempt_from_dates(name))

    def too_new(self, name: str) -> list[Release]:
        """The releases that a waiting period rules out."""
        listed = self._listed(self.source_of(name), name) if self.sources.waiting else []
        return [release for release in listed if release.uploaded and self.must_wait(name, release)]

    @property
    def identity(self) -> list[object]:
        """All that is stated, for the key of a resolution."""
        stated = {*self._by_name.values(), *(one.source for one in self._general)}
        return [
            [repr(one) for one in self._general],
            sorted(map(repr, (*self._by_name.items(), *self._by_release.items()))),
            sorted(self._at(source).sources.local_files() for source in stated),
            sorted(map(repr, self._named)) if self._general or self.sources.waiting else [],
        ]

    def local_files(self, source: Origin, name: str) -> list[tuple[str, int, int]]:
        return self._at(source).sources.local_files(name)

    def claimed(self, versions: Mapping[str, Version | None]) -> dict[str, Origin]:
        """Those of the packages that don't come from uv's own indexes."""
        with ThreadPoolExecutor(8) as pool:
            found = zip(
                versions, pool.map(self.source_of, versions, versions.values()), strict=True
            )
            return {name: source for name, source in found if source != PUBLIC}

    def write_index(self, claimed: Mapping[str, Origin], folder: Path) -> Origin:
        """An index with those packages' files alone. uv looks no further for what it has."""
        for name, source in claimed.items():
            links = []
            for file in self._at(source).files(name):
                facts = {
                    "href": file.url,
                    "data-requires-python": file.requires_python,
                    "data-upload-time": file.upload_time and file.upload_time.isoformat(),
                    "data-core-metadata": file.has_metadata and "true",
                    "data-yanked": file.is_yanked and "yanked",
                }
                given = (f'{key}="{html.escape(str(v))}"' for key, v in facts.items() if v)
                links.append(f"<a {' '.join(given)}>{html.escape(file.filename)}</a>\n")
            (folder / name).mkdir(parents=True)
            (folder / name / "index.html").write_text("".join(links), "utf-8")
        return Origin(str(folder))

    def tables(self, first: Origin | None = None) -> list[Table]:
        """uv's `[[index]]` tables to put before the user's: `first`, the main one, and logins."""
        mains = [one.source for one in self._general if _is_main(one)]
        # A pin without a source was settled to be the public one, whatever other files say.
        tables = [self._table(first)] if first and first != PUBLIC else []
        if mains and first != PUBLIC:
            tables.append(self._table(mains[0]) | {"default": True})
        secret = [url for url in self._logins.values() if url not in self.sources.logins]
        return tables + [
            {"name": f"login-{n}", "url": url, "explicit": True} for n, url in enumerate(secret)
        ]

    def _table(self, source: Origin) -> Table:
        if source == NO_INDEX:
            return {"url": str(self.cache.folder("index", "empty"))}
        return {"url": self._address(source), "format": "flat" if source.flat else "simple"}

    def _address(self, source: Origin) -> str:
        return self._logins.get(source.url.rstrip("/"), source.url)

    def _canonical(self, stated: Statement) -> Origin:
        url = stated.source.url.rstrip("/")
        if LOGIN.search(stated.written) and not stated.is_address:
            self._logins[url] = stated.written
        if not url.startswith("http"):
            return stated.source
        from pypi_simple import PYPI_SIMPLE_ENDPOINT  # It is slow to import.

        return PUBLIC if url == PYPI_SIMPLE_ENDPOINT.rstrip("/") else stated.source

    def _at(self, source: Origin) -> Index:
        if source not in self._indexes:
            place = (self._address(source),)
            flat = place if source.flat else ()
            alone = replace(self.sources, indexes=place, flat=flat, find_links=())
            self._indexes.setdefault(source, Index(alone, self.cache))
        return self._indexes[source]

    def _listed(self, source: Origin, name: str, version: Version | None = None) -> list[Release]:
        if source in self._unreachable or source in self._addresses:
            return []
        try:
            releases = self._at(source).releases(name)
        except UnknownPackage:
            return []
        except SetupError as error:
            if source == PUBLIC:
                raise
            if source.holds_builds:
                self._unreachable.add(source)
                return []
            message = f"{name} may come from a source that you state. {error.message}"
            raise UsageError(message, f"{error.hint} {_WAY_OUT}") from error
        return [r for r in releases if version in (None, r.number, Version(r.number.public))]

    def _choose(self, general: Sequence[Statement], name: str, version: Version | None) -> Origin:
        """A further source that has the package owns it, unless it holds the public files."""
        main = next((one.source for one in general if _is_main(one)), PUBLIC)
        further = (one for one in general if not _is_main(one) and one.package in ("", name))
        for source in (one.source for one in further if one.source != PUBLIC):
            listed = self._listed(source, name)
            plain = [release for release in listed if not _is_for_hardware(release)]
            if source.holds_builds and plain != listed:
                continue  # Its builds are taken only where a local tag asks for one.
            versions = {Version(release.number.public) for release in plain}
            named = {v for n, v in list(self._named) if n == name}
            if version in versions:
                plain = [r for r in plain if Version(r.number.public) == version]
            elif local_folder(source.url) and named - versions:
                continue  # A folder keeps some wheels at hand, and doesn't speak for the others.
            if plain and not self._is_copy(source, main, name, tuple(plain)):
                return source
        if main == PUBLIC or self._listed(main, name):
            return main
        # The user's own folders of wheels and further indexes count beside any main index.
        beside = [Origin(url, flat=True) for url in self.sources.find_links]
        beside += [Origin(LOGIN.sub("", url)) for url in self.sources.indexes[:-1] if url]
        return next((source for source in beside if self._listed(source, name)), main)

    def _has_same_files(
        self, source: Origin, main: Origin, name: str, releases: tuple[Release, ...]
    ) -> bool:
        return any(
            self._digests(source, name, one.number) & self._digests(main, name, one.number)
            for one in releases
        )

    def _digests(self, source: Origin, name: str, version: Version) -> set[str]:
        index = self._at(source)
        release = index.release(name, str(version))
        if release and not release.hashes:
            release = next(iter(self._listed(source, name, version)), release)
        digests = set(release.hashes if release else ())
        for file in index.files(name) if release and release.on_disk and not digests else ():
            if file.version == str(version) and (path := local_folder(file.url)):
                digests.add(hashlib.sha256(path.read_bytes()).hexdigest())
        return digests


def _is_general(stated: Statement) -> bool:
    """Whether the source counts only for what it has. An index of builds never counts for more."""
    return not stated.package or stated.source.holds_builds


def _is_main(stated: Statement) -> bool:
    return stated.is_main and not stated.source.holds_builds


def _is_for_hardware(release: Release) -> bool:
    return bool(re.match(HARDWARE, release.number.local or ""))


def _shown(source: Origin) -> str:
    return {PUBLIC: "your own index", NO_INDEX: "no index"}.get(source, source.url)


def _absent(what: str, source: Origin) -> UsageError:
    return UsageError(
        f"{what} is stated to come from {_shown(source)}, and isn't there. "
        "A package of that name from elsewhere may be a stranger's.",
        _WAY_OUT,
    )
