"""What an environment file asks for, gathered into requirements that an index can serve."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from lossbisect.errors import UsageError
from lossbisect.readers.pyproject import name_in
from lossbisect.readers.sources import LOGIN, Origin, Statement, address, git_address, statement

MAX_PACKAGES = 20_000
# The public index and its mirrors file each upload under its hash.
PUBLIC_FILE = re.compile(r"/packages/\w\w/\w\w/[0-9a-f]{60}/")
# conda's packages record the wheel that they were built from.
_CONDA_BUILD = re.compile(r"file:.*/(croot|conda-bld|feedstock_root|work/dist)/")


@dataclass(frozen=True)
class EnvironmentFile:
    # PEP 508, with canonical names.
    requirements: tuple[str, ...]
    # Such as "3.11".
    python: str | None = None
    # What was ignored or altered, and why.
    notes: tuple[str, ...] = ()
    # The pins that had a local tag, such as +cu118. `requirements` has them without it.
    builds: tuple[str, ...] = ()
    sources: tuple[Statement, ...] = ()
    # (a package, its version or its file's name, the hashes that its file may have).
    hashes: tuple[tuple[str, str, tuple[str, ...]], ...] = ()
    # The whole environment under each of some extras that exclude each other and choose torch.
    alternatives: tuple[tuple[str, "EnvironmentFile"], ...] = ()


def shown(text: str) -> str:
    """A line of the user's, fit for a message: short, and without a URL's credentials."""
    return LOGIN.sub("", text)[:120]


def parse_requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text) if len(text) < 20_000 else None
    except (ValueError, SyntaxError, RecursionError):
        return None


class Pins:
    def __init__(self, own: Collection[str] = ()) -> None:
        self._own = {*own, "."} if own else set()
        self.python: str | None = None
        self.sources: list[Statement] = []
        self._hashes: dict[tuple[str, str], set[str]] = defaultdict(set)
        self.alternatives: dict[str, Pins] = {}
        # Each with its package's name.
        self._builds: dict[str, str] = {}
        self._found: dict[tuple[str, str], Requirement] = {}
        self._notes: dict[str, dict[str, None]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._found)

    def note(self, reason: str, subject: str) -> None:
        self._notes[reason][shown(subject)] = None

    def leave_out_local(self, subject: str, folder: Path | None = None) -> None:
        """`subject` starts with the package's name, or with its path from `folder`."""
        name = subject.removeprefix("-e ").partition(" ")[0]
        if name not in self._own:
            self.note("Ignored, being installed from a local path", subject)
            if folder:
                path = re.sub(r"^(-e|--editable)[ =]*|file:(//)?|[\[#;].*", "", subject).strip()
                egg = re.search(r"[#&]egg=([\w.-]+)", subject)
                name = egg[1] if egg else name_in(Path(os.path.abspath(folder / path)))
            self.sources.append(address(name))

    def add_hashes(self, name: str, version_or_url: str, hashes: Iterable[str]) -> None:
        version = unquote(urlsplit(version_or_url).path.rpartition("/")[2])
        if _is_public(version_or_url) and (release := release_in(version_or_url)):
            version = release[1]
        for text in hashes:
            if not re.fullmatch(r"\w+:[0-9a-fA-F]+", text):
                raise UsageError(f"{shown(text)!r}, stated for {name}, is no hash.", "Correct it.")
            self._hashes[canonicalize_name(name), version].add(text.lower())

    def set_python(self, version: str) -> None:
        match = re.match(r"([23]\.[0-9]{1,2})(?![0-9])", version.strip())
        self.python = match[1] if match else self.python

    def pin(self, name: str, version: str, place: str, marker: str = "") -> None:
        self.add_text(f"{name}=={version}", place, marker)

    def add_text(self, text: str, place: str, marker: str = "") -> None:
        requirement = parse_requirement(f"{text} ; {marker}" if marker else text)
        if requirement:
            self.add(requirement, place)
        else:
            self.note("Ignored, not being a valid name and version", text)

    def add_git(
        self, name: str, url: str, revision: str, folder: str, place: str, marker: str = ""
    ) -> None:
        address = git_address(url, revision) + (folder and f"#subdirectory={folder}")
        self.add_text(f"{name} @ {address}", place, marker)

    def add(self, requirement: Requirement, place: str) -> None:
        name = requirement.name = canonicalize_name(requirement.name)
        if requirement.url and not self._settle_url(requirement, requirement.url):
            return
        if name == "pkg-resources":
            self.note("Ignored, being a Debian artefact that no index holds", name)
            return
        if "+" in str(requirement.specifier):
            self._builds[str(requirement)] = name
            requirement.specifier = SpecifierSet(re.sub(r"\+[^,]*", "", str(requirement.specifier)))
        earlier = self._found.setdefault((name, str(requirement.marker)), requirement)
        if earlier is not requirement:
            _merge(earlier, requirement, place)
        if len(self._found) > MAX_PACKAGES:
            raise UsageError(
                f"{place}: past the limit of {MAX_PACKAGES:,} packages.",
                "Check that it is the right file.",
            )

    def discard(self, name: str) -> None:
        self._found.pop((canonicalize_name(name), "None"), None)
        self._builds = {b: n for b, n in self._builds.items() if n != canonicalize_name(name)}

    def constrain(self, constraints: "Pins", place: str) -> None:
        """Narrow the packages that are asked for. A constraint alone installs nothing."""
        asked = {name for name, _ in self._found}
        self._builds |= constraints._builds
        self.sources += constraints.sources
        self._hashes |= constraints._hashes
        for reason, subjects in constraints._notes.items():
            self._notes[reason].update(subjects)
        for (name, _), constraint in constraints._found.items():
            if name in asked:
                self.add(constraint, place)
            else:
                self.note("Ignored, being only a constraint", name)

    def _settle_url(self, requirement: Requirement, url: str) -> bool:
        if url.startswith("git+"):
            requirement.url = re.sub(r"egg=[^&]*&?", "", url).rstrip("#&")
            return True
        release = release_in(url)
        if release and _is_public(url):
            if "+" in release[1]:
                self.sources.append(statement(url.rpartition("/")[0], Path(), package=release[0]))
            self.note("Taken from the index, not from the file that is named", requirement.name)
            requirement.url, requirement.specifier = None, SpecifierSet(f"=={release[1]}")
        elif not url.startswith(("http://", "https://")) and not release:
            self.leave_out_local(requirement.name)
            return False
        return True

    def gathered(self) -> EnvironmentFile:
        notes = tuple(f"{why}: {', '.join(subjects)}." for why, subjects in self._notes.items())
        return EnvironmentFile(
            tuple(map(str, self._found.values())),
            self.python,
            notes,
            tuple(self._builds),
            tuple(dict.fromkeys(self.sources)),
            tuple((*key, tuple(sorted(hashes))) for key, hashes in self._hashes.items()),
            tuple((name, pins.gathered()) for name, pins in self.alternatives.items()),
        )

    def finish(self, source: str) -> EnvironmentFile:
        """For a file that must name some package."""
        found = self.gathered()
        if not (self._found or self.alternatives):
            raise UsageError(
                " ".join((f"{source} names no package that can be installed.", *found.notes))[
                    :1000
                ],
                "Save the environment with `pip list --format=freeze`, or give its folder.",
            )
        return found


def _is_public(url: str) -> bool:
    """Whether the address is that of a public package's file, which the user's index has too."""
    is_build = url.startswith("http") and Origin(url.rpartition("/")[0]).holds_builds
    return bool(is_build or PUBLIC_FILE.search(url) or _CONDA_BUILD.match(url))


def release_in(location: str) -> tuple[str, str] | None:
    """The name and version in a wheel's or an sdist's file name."""
    file = re.split(r"[#?]", location)[0].rpartition("/")[2].replace("%2B", "+")
    try:
        parsed = parse_wheel_filename(file) if file.endswith(".whl") else parse_sdist_filename(file)
    except ValueError:
        return None
    return parsed[0], str(parsed[1])


def _merge(earlier: Requirement, later: Requirement, place: str) -> None:
    both = earlier.specifier & later.specifier
    exact = [s.version for s in both if s.operator == "==" and "*" not in s.version]
    if (earlier.url and later.url and earlier.url != later.url) or not all(
        both.contains(version, prereleases=True) for version in exact
    ):
        raise UsageError(
            f"{place}: {shown(str(later))} contradicts {shown(str(earlier))}.",
            "Keep one of them, and one environment in each file.",
        )
    earlier.url = earlier.url or later.url
    earlier.extras |= later.extras
    earlier.specifier = SpecifierSet("" if earlier.url else f"=={exact[0]}" if exact else str(both))
