"""From pins to a cached virtualenv, laid over a shared base that holds torch."""

from __future__ import annotations

import functools
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.sources import Sources
from lossbisect.environments.installed import installed_with
from lossbisect.environments.installer import Installer
from lossbisect.environments.model import Environment, Pin
from lossbisect.environments.pythons import Python
from lossbisect.environments.scripts import add_scripts, copy_scripts
from lossbisect.environments.source_builds import SourceBuilds
from lossbisect.environments.uv import uv
from lossbisect.progress import log
from lossbisect.readers.python import encoded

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


class Builder(Installer):
    def __init__(self, cache: Cache, sources: Sources) -> None:
        super().__init__(cache, sources)
        self.from_source = SourceBuilds(self, self._folder_and_sites)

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

    def _folder_and_sites(self, environment: Environment) -> tuple[Path, Sequence[Path]]:
        built = self.build(environment)
        return built.folder, built.sites

    def build_wheel(self, environment: Environment, source: Path, out: Path) -> Path:
        """Build a source tree, as a commit's is, against the environment's torch."""
        return self.from_source.wheel(environment, source, out)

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
            log.info("Installing %s, which all candidates will share", torch[0])
        for pin in self.install_wheels(pins, "--python", folder):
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
        storage.write_atomically(folder / path, encoded(text))
