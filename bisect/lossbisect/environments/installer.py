"""Installing exact pins into a folder, each from its own source."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.origins import Origins
from lossbisect.candidates.sources import Sources, file_signature
from lossbisect.environments.model import Pin
from lossbisect.environments.pythons import Python
from lossbisect.environments.uv import NeedsSource, uv
from lossbisect.readers.sources import PUBLIC


class Installer:
    def __init__(self, cache: Cache, sources: Sources) -> None:
        self.cache = cache
        self.sources = sources
        self.base_packages = functools.cache(_versions_in)
        self.index = Origins(sources, cache)

    def key(self, python: Python, pins: Sequence[Pin]) -> str:
        return storage.digest(
            python.version,
            self.base_packages(python),
            [(pin.requirement, pin.built, self._local_files(pin)) for pin in pins],
            self.sources.identity,
            *((repr(pin.source), pin.hashes) for pin in pins if pin.source or pin.hashes),
        )

    def _local_files(self, pin: Pin) -> list[tuple[str, int, int]]:
        return file_signature(pin.url) or self.index.local_files(pin.source or PUBLIC, pin.name)

    def install(
        self, pins: Sequence[Pin], *options: str | Path, variables: dict[str, str] | None = None
    ) -> None:
        """Install these and nothing else, each from its own source and with its hashes checked."""
        for source in dict.fromkeys(pin.source for pin in pins):
            group = [pin for pin in pins if pin.source == source]
            lines = (" --hash=".join((pin.requirement, *pin.hashes)) for pin in group)
            # Otherwise uv takes what it has cached under a local file's name, unseen.
            local = [f"--reinstall-package={pin.name}" for pin in group if self._local_files(pin)]
            with self.cache.draft() as draft:
                (draft / "pins.txt").write_text("\n".join(lines))
                uv(
                    *("pip", "install", "--no-deps", *options, *local, "-r", draft / "pins.txt"),
                    variables=variables,
                    indexes=self.index.tables(source or PUBLIC),
                    only_first=source is not None,
                )

    def lacking_wheels(self, python: Python, pins: Sequence[Pin]) -> list[Pin]:
        with self.cache.draft() as draft:
            return self.install_wheels(
                pins, "--dry-run", "--python", python.path, "--target", draft
            )

    def install_wheels(self, pins: Sequence[Pin], *where: str | Path) -> list[Pin]:
        """Returns the rest: the pins that are to be built, or turn out to have no wheel."""
        wheels = [pin for pin in pins if not pin.built]
        while wheels:
            try:
                self.install(wheels, "--only-binary=:all:", *where)
                break
            except NeedsSource as error:
                if not any(pin.name in error.packages for pin in wheels):
                    raise
                wheels = [pin for pin in wheels if pin.name not in error.packages]
        return [pin for pin in pins if pin not in wheels]


def _versions_in(python: Python) -> dict[str, str]:
    found = list(distributions(path=list(python.packages))) if python.packages else []
    return {canonicalize_name(d.name): d.version for d in reversed(found) if "Name" in d.metadata}
