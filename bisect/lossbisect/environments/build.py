"""From pins to a cached virtualenv, laid over a shared base that holds torch."""

from __future__ import annotations

import functools
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.origins import Origins
from lossbisect.candidates.sources import Sources, file_signature
from lossbisect.environments.installed import installed_with
from lossbisect.environments.model import Environment, Pin
from lossbisect.environments.pythons import Python
from lossbisect.environments.scripts import add_scripts, copy_scripts
from lossbisect.environments.source_builds import SourceBuilds
from lossbisect.environments.uv import NeedsSource, uv
from lossbisect.progress import log
from lossbisect.readers.sources import PUBLIC

# The names sort so that the base is on the path before the recorder starts.
_BASE_PTH = "lossbisect-base.pth"
_RECORDER_PTH = "zz-lossbisect-recorder.pth"
_START_RECORDER = (
    "import os, site; "
    "list(map(site.addsitedir, filter(None, os.getenv('LOSSBISECT_PROJECT', '').split(':'))))\n"
    "import os, sys; 'LOSSBISECT_RUN' in os.environ and ("
    "sys.path.append(os.environ['LOSSBISECT_PROBES']), "
    "__import__('lossbisect_probes.recorder').recorder.start(os.environ['LOSSBISECT_RUN']))\n"
)


@dataclass(frozen=True)
class Virtualenv:
    folder: Path
    # The site-packages folders on its path, in order: its own, the base's, a --base's.
    sites: tuple[Path, ...]
    # The cache entries that it is made of.
    entries: tuple[Path, ...]

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"


class Builder:
    def __init__(self, cache: Cache, sources: Sources) -> None:
        self.cache = cache
        self.sources = sources
        self.base_packages = functools.cache(_versions_in)
        self.index = Origins(sources, cache)
        self.from_source = SourceBuilds(self)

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

    def build(self, environment: Environment, fresh: bool = False) -> Virtualenv:
        """The virtualenv of the environment's pins. `fresh` distrusts what uv has unpacked."""
        python = environment.python
        held = self.base_packages(python)
        pins = [pin for pin in environment.pins if held.get(pin.name) != pin.version]
        shared = [pin for pin in pins if pin.shared]
        own = [pin for pin in pins if not pin.shared]

        def entry(kind: str, installed: list[Pin], under: Sequence[Path]) -> Path:
            key = storage.digest(self.key(python, installed), python.path, under, _START_RECORDER)
            fill = functools.partial(self._fill, environment, installed, under, fresh)
            path = self.cache.ensure("environments", f"{kind}-{key}", fill)
            if not (path / "bin" / "python").exists() or not _site(path, python).is_dir():
                self.cache.discard(path)
                return self.cache.ensure("environments", f"{kind}-{key}", fill)
            return path

        beneath = [Path(folder) for folder in python.packages]
        bases = [entry("base", shared, beneath)] if shared else []
        beneath = [*(_site(base, python) for base in bases), *beneath]
        folder = entry("env", own, beneath)
        return Virtualenv(folder, (_site(folder, python), *beneath), (folder, *bases))

    def build_wheel(self, environment: Environment, source: Path, out: Path) -> Path:
        """Build a source tree, as a commit's is, against the environment's torch."""
        return self.from_source.wheel(environment, source, out)

    def lacking_wheels(self, python: Python, pins: Sequence[Pin]) -> list[Pin]:
        with self.cache.draft() as draft:
            return self._install_wheels(
                pins, "--dry-run", "--python", python.path, "--target", draft
            )

    def _install_wheels(self, pins: Sequence[Pin], *where: str | Path) -> list[Pin]:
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

    def _fill(
        self,
        environment: Environment,
        pins: list[Pin],
        under: Sequence[Path],
        fresh: bool,
        folder: Path,
    ) -> None:
        python = environment.python
        uv("venv", "--relocatable", "--no-project", "--python", python.path, folder)
        site = _site(folder, python)
        if fresh and pins:
            uv("cache", "clean", *(pin.name for pin in pins))
        if torch := [pin.requirement for pin in pins if pin.name == "torch" and not pin.built]:
            log.info("Installing %s, once for every candidate", torch[0])
        for pin in self._install_wheels(pins, "--python", folder):
            built = self.from_source.installed(environment, pin)
            shutil.copytree(built, site, dirs_exist_ok=True)
            copy_scripts(built / "bin", folder / "bin")
        (site / _BASE_PTH).write_text(
            "".join(f"import site; site.addsitedir({json.dumps(str(p))})\n" for p in under)
        )
        if not any(pin.shared for pin in pins):
            (site / _RECORDER_PTH).write_text(_START_RECORDER)
            add_scripts(under, folder / "bin")


def _site(folder: Path, python: Python) -> Path:
    return folder / "lib" / f"python{python.short}" / "site-packages"


def _versions_in(python: Python) -> dict[str, str]:
    found = list(distributions(path=list(python.packages))) if python.packages else []
    return {canonicalize_name(d.name): d.version for d in reversed(found) if "Name" in d.metadata}


def copy_with_patch(site: Path, patch: Sequence[tuple[str, str]], folder: Path) -> None:
    """Copy the distributions that a patch touches into `folder`, and replace its files there."""
    patched = {site / part for path, _ in patch for part in Path(path).parents}

    def copy(source: Path, target: Path) -> None:
        if source.is_file():
            try:
                os.link(source, target)
            except OSError:
                shutil.copy2(source, target)
        elif source in patched or any(source.rglob("*.py")):
            target.mkdir()
            for child in source.iterdir():
                copy(child, target / child.name)
        else:
            # From the real folder, a library's $ORIGIN/../.. also finds other distributions.
            target.symlink_to(source.absolute())

    folder.mkdir(exist_ok=True)
    # Code finds its libraries and data by paths such as ../scikit_learn.libs.
    for name in installed_with(site, {Path(path).parts[0] for path, _ in patch}):
        if (site / name).exists():
            copy(site / name, folder / name)
    for path, text in patch:
        # A rename, since writing through the hard link would alter the cached environment.
        storage.write_atomically(folder / path, text)
