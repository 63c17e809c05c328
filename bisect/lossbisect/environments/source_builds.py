"""Building a package from an sdist, an address or a commit."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lossbisect import storage
from lossbisect.environments.model import Environment, Pin
from lossbisect.environments.uv import BuildFailed, uv
from lossbisect.errors import SetupError
from lossbisect.progress import log

if TYPE_CHECKING:
    from lossbisect.environments.build import Builder

# What the setup scripts of torch extensions import without declaring it.
BUILD_TOOLS = ("ninja", "packaging", "psutil", "setuptools", "wheel")


class SourceBuilds:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def variables(self, environment: Environment) -> dict[str, str]:
        """Variables under which an isolated build can import the held torch and its kin."""
        if not self._against(environment):
            return {}
        built, tools = self._builder.build(environment), self._tools(environment)
        bins = (folder / "bin" for folder in (built.folder, *tools))
        return {
            "PYTHONPATH": os.pathsep.join(map(str, (*tools, *built.sites))),
            # A build imports torch several times over, which is slow without bytecode.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self._builder.cache.folder("bytecode", "builds")),
            "PATH": os.pathsep.join([*map(str, bins), os.environ.get("PATH", "")]),
        }

    def _against(self, environment: Environment) -> dict[str, str]:
        """The versions of the held packages that a build may depend on."""
        names = {"torch", *(needed for _, needed in self._builder.sources.runtime_matches)}
        return {name: version for name, version in environment.versions.items() if name in names}

    def _tools(self, environment: Environment) -> list[Path]:
        """A folder of the build tools that the environment lacks, if they can be had."""
        python = environment.python
        present = {**self._builder.base_packages(python), **environment.versions}
        wanted = [name for name in BUILD_TOOLS if name not in present]
        # torch's own build helpers then took `packaging` from inside setuptools, which dropped it.
        if re.match(r"1\.|2\.[012]\.", present.get("torch", "")):
            wanted.append("setuptools<70")
        install = ("pip", "install", "--only-binary=:all:", "--python", python.path, "--target")

        def fill(folder: Path) -> None:
            uv(*install, folder, *wanted)

        key = storage.digest(python.version, wanted, self._builder.sources.identity)
        try:
            return (
                [self._builder.cache.ensure("environments", f"tools-{key}", fill)] if wanted else []
            )
        except SetupError as error:
            log.debug("Building without %s: %s", ", ".join(wanted), error.message)
            return []

    def wheel(self, environment: Environment, source: Path, out: Path) -> Path:
        python = environment.python.path
        build = ("build", "--wheel", "--python", python, "--out-dir", out, source)
        # Most builds need no torch, which is slow to install and to import.
        plain = {} if not self._builder.sources.runtime_matches else self.variables(environment)
        try:
            uv(*build, variables=plain)
        except BuildFailed as error:
            if plain or "torch" not in error.output or not self._against(environment):
                raise
            uv(*build, variables=self.variables(environment))
        return next(out.glob("*.whl"))

    def installed(self, environment: Environment, pin: Pin) -> Path:
        """A folder with the package installed from source. It is built once for each torch."""
        python, held = environment.python, storage.digest(self._against(environment))

        def fill(folder: Path) -> None:
            log.info("Building %s from source", pin.requirement)
            rest = replace(environment, pins=tuple(p for p in environment.pins if not p.built))
            # uv keeps built wheels by their settings, and must not hand over another torch's.
            against = f"--config-setting=lossbisect-against={held}"
            uv(
                *("pip", "install", "--no-deps", "--python", python.path, "--target", folder),
                *(f"--no-binary={pin.name}", against, *self._builder.install_arguments([pin])),
                variables=self.variables(rest),
            )

        key = storage.digest(self._builder.key(python, [pin]), held)
        return self._builder.cache.ensure("environments", f"built-{key}", fill)
