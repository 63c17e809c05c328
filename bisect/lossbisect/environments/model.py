"""Environments as values: what one holds, before or after it is built."""

from __future__ import annotations

import functools
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from lossbisect.environments.pythons import Python
from lossbisect.errors import Untestable
from lossbisect.readers.sources import Origin


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    # For a package that comes from an address and not from the index.
    url: str | None = None
    # torch, what it needs and numpy go in a base that many environments share.
    shared: bool = False
    # Built from source against the rest.
    built: bool = False
    # Where a file of the user's says that it comes from, if not from uv's own indexes.
    source: Origin | None = None
    # Such as "sha256:...". The file that is installed must have one of them.
    hashes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def requirement(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Layer:
    """A package installed in a folder of its own: one commit."""

    name: str
    folder: Path
    # A requirement that gives the same code elsewhere, such as "peft @ git+https://...@HASH".
    requirement: str
    identity: str


@dataclass(frozen=True)
class Environment:
    python: Python
    pins: tuple[Pin, ...]
    layer: Layer | None = None
    # Files of an installed package to replace or add, as (relative path, text).
    patch: tuple[tuple[str, str], ...] = ()
    # Who needs whom: (package, the package that requires it).
    needs: tuple[tuple[str, str], ...] = ()

    @property
    def versions(self) -> dict[str, str]:
        versions = {pin.name: pin.url or pin.version for pin in self.pins}
        if self.layer:
            versions[self.layer.name] = self.layer.identity
        return {**versions, "python": self.python.version}

    @property
    def requirements(self) -> tuple[str, ...]:
        layered = [self.layer.requirement] if self.layer else []
        return tuple(sorted([pin.requirement for pin in self.pins] + layered))

    def differences(self, other: Environment) -> tuple[str, ...]:
        """The packages that one lacks or has in another version, and "python" if that differs."""
        mine, theirs = self.versions, other.versions
        return tuple(sorted(name for name in mine | theirs if mine.get(name) != theirs.get(name)))

    def resolve(self) -> Environment:
        return self


class Source(Hashable, Protocol):
    """A hashable value that says what to install. Equal sources give the same environment."""

    def resolve(self) -> Environment:
        """Raises `Untestable` when it can't be installed."""


@dataclass(frozen=True)
class Candidate:
    """Anything that can be installed and run: a release, a commit, a blend, a patched release.

    It is a value, so one that is made again is equal to the first, and has the same runs.
    """

    label: str
    source: Source = field(hash=False, repr=False)
    # The packages whose files each run must prove that it imported from this environment.
    packages: tuple[str, ...] = ()
    # Whether a probe that imports none of them is an error.
    must_import: bool = False
    # For a variant: arguments and variables added to the probe's own, and a device of its own.
    arguments: tuple[str, ...] = ()
    yanked: bool = False
    variables: tuple[tuple[str, str], ...] = ()
    device: str | None = None

    def environment(self) -> Environment:
        """Raises `Untestable` when it can't be installed."""
        return _resolution_of(self.source).get()

    def patched(self, label: str, files: Mapping[str, str]) -> Candidate:
        environment = replace(self.environment(), patch=tuple(sorted(files.items())))
        return replace(self, label=label, source=environment)


class _Resolution:
    """Resolves a source once, in whichever thread asks first."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._outcome: Environment | Untestable | None = None

    def get(self) -> Environment:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = self._source.resolve()
                except Untestable as error:
                    self._outcome = error
        if isinstance(self._outcome, Untestable):
            raise self._outcome
        return self._outcome


_resolution_of = functools.lru_cache(maxsize=4096)(_Resolution)


# What makes a variant of a candidate: a value for each name, in the order typed.
Setting = tuple[tuple[str, str], ...]


def named(setting: Setting) -> str:
    return ", ".join(f"{name}={value}" for name, value in setting)
