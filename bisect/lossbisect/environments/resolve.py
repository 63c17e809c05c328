"""From requirements to exact pins, with uv."""

from __future__ import annotations

import contextlib
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from lossbisect import storage
from lossbisect.candidates.sources import file_signature
from lossbisect.candidates.uv_settings import Table
from lossbisect.environments.build import Builder
from lossbisect.environments.model import Environment, Pin
from lossbisect.environments.pythons import Python
from lossbisect.environments.uv import BuildFailed, NeedsSource, NoWheel, Undated, Unreachable, uv
from lossbisect.errors import LossbisectError, Untestable
from lossbisect.progress import log
from lossbisect.readers.sources import PUBLIC, Origin

RESOLUTION_FORMAT = 2
_SKIP_THE_WAIT = "Name that version yourself, or exempt the package in `exclude-newer-package`."
# How uv's account of a failure names a package.
_MENTIONED = re.compile(
    r"([A-Za-z0-9][\w.-]*)(?=[<>=!~\[]| was not found| ha(?:s|ve) no| depends on)"
)


@dataclass(frozen=True)
class Recipe:
    python: Python
    requirements: tuple[str, ...]
    # Kept unless the requirements force them to move.
    preferred: tuple[Pin, ...] = ()
    # Binding on a package if it is needed at all.
    constraints: tuple[str, ...] = ()
    # Taken as they are, whatever other packages declare.
    overrides: tuple[str, ...] = ()
    # Supplied some other way, as a commit is.
    excluded: tuple[str, ...] = ()
    # Nothing uploaded later is chosen, unless the package has a date of its own.
    as_of: datetime | None = None
    dates: tuple[tuple[str, datetime], ...] = ()
    # Held to no date. Any package that turns out to have no upload times joins them.
    undated: tuple[str, ...] = ()
    build: tuple[str, ...] = ()
    # Preferred pins that are known to have no wheel, which spares a search for one.
    sdists: tuple[Pin, ...] = ()


@dataclass(frozen=True)
class Resolution:
    pins: tuple[Pin, ...]
    needs: tuple[tuple[str, str], ...]
    # Those that were taken from source in preference to another version's wheel.
    sdists: tuple[Pin, ...] = ()
    # What uv by itself would take from source, and is avoided here: compiled, or it didn't build.
    avoided: tuple[Pin, ...] = ()
    undated: tuple[str, ...] = ()


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def exact_version(requirement: str) -> str | None:
    exact = [s.version for s in Requirement(requirement).specifier if s.operator in ("==", "===")]
    return exact[0] if exact and "*" not in exact[0] else None


class Resolver:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.cache = builder.cache

    def resolve(self, recipe: Recipe) -> Environment:
        """Raises `Untestable` if nothing satisfies the recipe."""
        resolution = self.resolution(recipe)
        return Environment(recipe.python, resolution.pins, needs=resolution.needs)

    def resolution(self, recipe: Recipe) -> Resolution:
        if not recipe.requirements:
            return Resolution((), ())
        found, index = self._stored_or_solved(recipe), self.builder.index
        pins = []
        for pin in found.pins:
            file = unquote(urlsplit(pin.url or "").path.rpartition("/")[2])
            pins.append(replace(pin, hashes=index.hashes(pin.name, file or pin.version)))
        return replace(found, pins=tuple(pins))

    def _stored_or_solved(self, recipe: Recipe) -> Resolution:
        sources = self.builder.sources
        # Without a date, or with a branch, the same recipe means something else tomorrow.
        moving = recipe.as_of is None or any(Requirement(r).url for r in recipe.requirements)
        moving |= bool(sources.waiting)
        key = storage.digest(
            RESOLUTION_FORMAT,
            storage.to_plain(recipe),
            sources.identity,
            sources.local_files(),
            [file_signature(Requirement(r).url) for r in recipe.requirements],
            self.builder.base_packages(recipe.python),
            self.builder.index.identity,
            repr(sources.waiting),
        )
        file = self.cache.use("resolved", f"{key}.json")
        stored = None
        with contextlib.suppress(LossbisectError):
            stored = storage.load(file, Resolution, RESOLUTION_FORMAT)
        today = self.cache.use("resolved", f"{key}.{date.today()}")
        if stored is None or (moving and not today.exists() and not sources.offline):
            refusal = self.cache.use("resolved", f"{key}.refused.json")
            try:
                stored = _Solver(self, recipe).solve()
            except Untestable as error:
                package = error.package if isinstance(error, NoWheel) else None
                told = _Refusal(error.message, error.hint, isinstance(error, NoWheel), package)
                storage.save(refusal, told, RESOLUTION_FORMAT)
                raise
            except Unreachable as error:
                return _last_known(stored, refusal, error)
            storage.save(file, stored, RESOLUTION_FORMAT)
            today.touch()
        return stored


@dataclass(frozen=True)
class _Refusal:
    message: str
    hint: str
    lacks_wheel: bool
    package: str | None = None


def _last_known(stored: Resolution | None, refusal: Path, error: Unreachable) -> Resolution:
    """Without a network, a recipe comes to what it came to with one, be that nothing."""
    if stored:
        log.warning("The index can't be reached. Using the versions that were last resolved.")
        return stored
    try:
        told = storage.load(refusal, _Refusal, RESOLUTION_FORMAT)
    except LossbisectError:
        raise error from None
    lacking = NoWheel(told.message, told.hint)
    lacking.package = told.package
    raise lacking if told.lacks_wheel else Untestable(told.message, told.hint)


class _Solver:
    """One recipe's calls of `uv pip compile`. What stops one call is put right for the next."""

    def __init__(self, resolver: Resolver, recipe: Recipe) -> None:
        self._builder = resolver.builder
        self._recipe = recipe
        self._undated = set(recipe.undated)
        addressed = filter(_is_source_address, recipe.requirements)
        self._built = {*recipe.build, *map(name_of, addressed)}
        # A source package may import torch just to state its own requirements.
        self._beneath = Environment(recipe.python, ())
        if self._built:
            rest = tuple(r for r in recipe.requirements if name_of(r) not in self._built)
            excluded = (*recipe.excluded, *sorted(self._built))
            without = replace(recipe, requirements=rest, excluded=excluded, build=())
            self._beneath = resolver.resolve(without)
        # uv's `dependency-metadata`, for releases that were built here with the tools of their day.
        self._metadata: dict[tuple[str, str], Table] = {}
        self._index = resolver.builder.index
        # The version that is meant of each package that has been met, where one is.
        self._meant = _meant(recipe)
        for text in recipe.requirements:
            if version := _version(exact_version(text)):
                self._check(Pin(name_of(text), str(version)))

    def solve(self) -> Resolution:
        given = {name_of(text) for text in self._recipe.requirements if exact_version(text)}
        preferred = {pin.requirement for pin in self._recipe.preferred}
        sdists = {pin.name for pin in self._recipe.sdists if pin.requirement in preferred}
        for pin in self._recipe.sdists:
            # These are built already, and behind some mirrors uv would build them at every call.
            if pin.name in sdists and not self._builder.from_source.matches_runtime(pin.name):
                with contextlib.suppress(Untestable):
                    self._add_metadata(pin.name, pin.version)
        # Wheels first: where a compiled package has none, that fails before anything is built.
        from_wheels = self._from_wheels(sdists - given)
        if all(pin.name in given or pin.requirement in preferred for pin in from_wheels.pins):
            return from_wheels
        return self._with_sdists(from_wheels)

    def _from_wheels(self, sdists: set[str]) -> Resolution:
        """With an sdist only where nothing else fits."""
        while True:
            try:
                return self._compile(["--only-binary=:all:", *(f"--no-binary={n}" for n in sdists)])
            except BuildFailed as error:
                self._build_for_metadata(error)
            except NeedsSource as error:
                allowed = set(filter(self._builder.from_source.allowed_unasked, error.packages))
                if allowed <= sdists:
                    raise
                sdists |= allowed

    def _with_sdists(self, from_wheels: Resolution) -> Resolution:
        """What uv would choose. To avoid an sdist, `from_wheels` may have gone back by years."""
        python, builds = self._recipe.python, self._builder.from_source
        known = {pin.requirement for pin in from_wheels.pins}
        avoided: dict[str, Pin] = {}
        while True:
            try:
                found = self._compile([f"--only-binary={name}" for name in avoided])
            except BuildFailed as error:
                pin = Pin(*error.release) if error.release else None
                unasked = pin and pin.name not in (*self._built, *avoided)
                if pin and unasked and not builds.builds_unasked(python, pin):
                    avoided[pin.name] = pin
                else:
                    self._build_for_metadata(error)
                continue
            moved = [pin for pin in found.pins if not (pin.built or pin.requirement in known)]
            sdists = self._builder.lacking_wheels(python, moved)
            unfit = {pin.name: pin for pin in sdists if not builds.builds_unasked(python, pin)}
            if unfit.keys() <= avoided.keys():
                return replace(found, sdists=tuple(sdists), avoided=tuple(avoided.values()))
            avoided |= unfit

    def _build_for_metadata(self, error: BuildFailed) -> None:
        if error.release is None or error.release in self._metadata:
            raise error
        self._add_metadata(*error.release)

    def _add_metadata(self, name: str, version: str) -> None:
        folder = self._builder.from_source.installed(
            self._beneath, Pin(name, version, built=name in self._built)
        )
        built = next(iter(distributions(name=name, path=[str(folder)])))
        self._metadata[name, version] = {
            "name": name,
            "version": version,
            "requires-dist": built.requires or [],
            "provides-extras": built.metadata.get_all("Provides-Extra") or [],
        }

    def _compile(self, options: list[str]) -> Resolution:
        while True:
            claimed = self._index.claimed(self._meant)
            try:
                found = self._call(options, claimed)
            except Undated as error:
                if self._undated.issuperset(error.packages):
                    raise
                self._undated.update(error.packages)
                continue
            except Untestable as error:
                names = (*_MENTIONED.findall(error.message), *getattr(error, "packages", ()))
                if self._meets_claimed(names):
                    continue
                for name in sorted(set(map(canonicalize_name, names)) & self._meant.keys()):
                    if young := self._index.too_new(name):
                        newest = f"{name} {young[-1].version}"
                        error.message += f" {newest} is too new for your waiting period."
                        error.hint = error.hint or _SKIP_THE_WAIT
                raise
            if not self._meets_claimed([pin.name for pin in found.pins if not pin.url]):
                pins = tuple(map(self._check, found.pins))
                return replace(found, pins=pins, undated=tuple(sorted(self._undated)))

    def _meets_claimed(self, names: Sequence[str]) -> bool:
        """Whether any new dependency has a source of its own, so that uv has to start again."""
        addressed = (name_of(text) for text in self._recipe.requirements if Requirement(text).url)
        known = {*self._meant, *addressed, *self._recipe.excluded}
        new: dict[str, None] = {n: None for n in map(canonicalize_name, names) if n not in known}
        self._meant |= new
        return bool(self._index.claimed(new))

    def _check(self, pin: Pin) -> Pin:
        """The pin with its source. Raises if it isn't there, or has to wait."""
        if pin.url or self._builder.base_packages(self._recipe.python).get(pin.name) == pin.version:
            return pin
        source, waiting = (
            self._index.checked(pin.name, Version(pin.version)),
            self._index.sources.waiting,
        )
        release = self._index.release(pin.name, pin.version) if waiting else None
        if release and self._index.must_wait(pin.name, release):
            why = "is too new for" if release.uploaded else "has no upload time to check against"
            raise Untestable(f"{pin.name} {pin.version} {why} your waiting period.", _SKIP_THE_WAIT)
        return replace(pin, source=None if source == PUBLIC else source)

    def _dates(self, dated: bool) -> list[str]:
        """The recipe's dates, and the waiting period for all but the versions that are named."""
        recipe, waiting = self._recipe, self._builder.sources.waiting
        day, own = (recipe.as_of, dict(recipe.dates)) if dated and recipe.as_of else (None, {})
        dates = {name: waiting.cutoff(name, moment) for name, moment in own.items()}
        if waiting:
            dates |= {
                n: own.get(n, day) for n, v in self._meant.items() if self._index.is_named(n, v)
            }
        return waiting.arguments(day, dates | dict.fromkeys(self._undated))

    def _call(self, options: list[str], claimed: dict[str, Origin]) -> Resolution:
        recipe, held = self._recipe, self._builder.base_packages(self._recipe.python)
        with self._builder.cache.draft() as draft:

            def listed(name: str, lines: tuple[str, ...]) -> Path:
                (draft / name).write_text("".join(f"{line}\n" for line in lines))
                return draft / name

            # uv takes the versions in an existing output file as preferences.
            preferred = {**held, **{pin.name: pin.version for pin in recipe.preferred}}
            output = listed("pins.txt", tuple(f"{n}=={v}" for n, v in preferred.items() if v))
            arguments: list[str | Path] = [
                *("pip", "compile", listed("requirements.in", recipe.requirements)),
                *("--constraints", listed("constraints.in", recipe.constraints)),
                *("--overrides", listed("overrides.in", recipe.overrides)),
                *("--output-file", output, "--python", recipe.python.path),
                *("--no-header", "--annotation-style=line", *options),
                *(f"--no-binary={name}" for name in sorted(self._built)),
            ]
            if recipe.excluded:
                arguments += ["--excludes", listed("excludes.in", recipe.excluded)]
            if held:
                # The option replaces UV_FIND_LINKS, so the user's folders are named again.
                described = _describe_as_wheels(recipe.python, draft / "base")
                arguments += [
                    f"--find-links={x}" for x in (described, *self._index.sources.find_links)
                ]
            first = self._index.write_index(claimed, draft / "stated") if claimed else None
            uv(
                *arguments,
                *self._dates(dated=not held),
                indexes=self._index.tables(first),
                variables=self._builder.from_source.variables(self._beneath),
                settings={"dependency-metadata": list(self._metadata.values())},
            )
            return _parse(output.read_text(), self._built)


def _meant(recipe: Recipe) -> dict[str, Version | None]:
    meant = {pin.name: _version(pin.version) for pin in recipe.preferred if not pin.url}
    for text in (*recipe.constraints, *recipe.requirements, *recipe.overrides):
        if not Requirement(text).url:
            meant[name_of(text)] = _version(exact_version(text)) or meant.get(name_of(text))
        else:
            meant.pop(name_of(text), None)
    return meant


def _version(text: str | None) -> Version | None:
    with contextlib.suppress(InvalidVersion):
        return Version(text or "")
    return None


def _is_source_address(requirement: str) -> bool:
    url = Requirement(requirement).url
    return url is not None and not urlsplit(url).path.endswith(".whl")


def _parse(text: str, built: set[str]) -> Resolution:
    found: dict[str, Pin] = {}
    needs: list[tuple[str, str]] = []
    for line in text.splitlines():
        written, _, via = line.partition("# via ")
        if written.strip() and not written.lstrip().startswith(("#", "-")):
            requirement = Requirement(written.strip())
            name = canonicalize_name(requirement.name)
            version = exact_version(written.strip()) or ""
            found[name] = Pin(name, version, requirement.url, built=name in built)
            users = (user.strip() for user in via.split(","))
            needs += [(name, user) for user in users if re.fullmatch(r"\w[\w.-]*", user)]
    shared = {"torch", "numpy", "setuptools"}
    while more := {name for name, user in needs if user in shared} - shared:
        shared |= more
    pins = (replace(pin, shared=pin.name in shared and not pin.built) for pin in found.values())
    return Resolution(tuple(pins), tuple(needs))


def _describe_as_wheels(python: Python, folder: Path) -> Path:
    """Wheels of metadata alone for a --base's packages, so that uv can resolve against them.

    They are never installed. This is what lets a vendor's torch build, which no index has,
    satisfy other packages' requirements.
    """
    folder.mkdir()
    for distribution in distributions(path=list(python.packages)):
        with contextlib.suppress(InvalidVersion, TypeError, KeyError):
            name = canonicalize_name(distribution.metadata["Name"]).replace("-", "_")
            stem = f"{name}-{Version(distribution.version)}"
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
            with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{stem}.dist-info/METADATA", text)
    return folder
