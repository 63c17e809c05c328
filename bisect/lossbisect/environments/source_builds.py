"""Building a package from an sdist, an address or a commit, with the build tools of its day."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from lossbisect import storage
from lossbisect.candidates.repository.git import run_git
from lossbisect.environments.installer import Installer
from lossbisect.environments.model import Environment, Pin
from lossbisect.environments.pythons import Python
from lossbisect.environments.uv import BuildFailed, build_hint, uv
from lossbisect.errors import SetupError, Untestable
from lossbisect.progress import log

# What the setup scripts of torch extensions import without declaring it.
BUILD_TOOLS = ("ninja", "packaging", "psutil", "setuptools", "wheel")
# Of these, the ones whose new releases break old setup scripts.
_DATED_TOOLS = ("setuptools", "wheel")
# A release's other wheels, and the dependencies made for it, come up around the same time.
SLACK = timedelta(days=2)


class SourceBuilds:
    def __init__(
        self, installer: Installer, build: Callable[[Environment], tuple[Path, Sequence[Path]]]
    ) -> None:
        """`build` makes a virtualenv to build against, and gives its folder and site folders."""
        self._installer = installer
        self._build = build
        self._cache = installer.cache
        self._failures: dict[str, Untestable] = {}

    def matches_runtime(self, package: str) -> bool:
        """Whether uv's settings ask to build it against what is installed."""
        return any(name == package for name, _ in self._installer.sources.runtime_matches)

    def allowed_unasked(self, package: str) -> bool:
        """Compiling takes long and often fails, where another Python or date has a wheel."""
        return self.matches_runtime(package) or not self._installer.index.is_compiled(package)

    def builds_unasked(self, python: Python, pin: Pin) -> bool:
        """Found out by building it, unless that takes the rest of an environment."""
        try:
            if not self.matches_runtime(pin.name):
                self.installed(Environment(python, ()), pin)
        except Untestable:
            return False
        return True

    def variables(self, environment: Environment, day: datetime | None = None) -> dict[str, str]:
        """Variables under which an isolated build can import the held torch and its kin."""
        if not self._against(environment):
            return {}
        (virtualenv, sites), tools = self._build(environment), self._tools(environment, day)
        bins = (folder / "bin" for folder in (virtualenv, *tools))
        return {
            "PYTHONPATH": os.pathsep.join(map(str, (*tools, *sites))),
            # A build imports torch several times over, which is slow without bytecode.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self._cache.folder("bytecode", "builds")),
            "PATH": os.pathsep.join([*map(str, bins), os.environ.get("PATH", "")]),
        }

    def _against(self, environment: Environment) -> dict[str, str]:
        """The versions of the held packages that a build may depend on."""
        names = {"torch", *(needed for _, needed in self._installer.sources.runtime_matches)}
        return {name: version for name, version in environment.versions.items() if name in names}

    def _tools(self, environment: Environment, day: datetime | None) -> list[Path]:
        """A folder of the build tools that the environment lacks, if they can be had."""
        python = environment.python
        present = {**self._installer.base_packages(python), **environment.versions}
        # The environment's own setuptools would hide the dated one of the build.
        dated = _DATED_TOOLS if day else ()
        wanted = [name for name in BUILD_TOOLS if name not in present or name in dated]
        # torch's own build helpers then took `packaging` from inside setuptools, which dropped it.
        if re.match(r"1\.|2\.[012]\.", present.get("torch", "")):
            wanted.append("setuptools<70")
        waiting = self._installer.sources.waiting
        dates = waiting.arguments(None, {name: waiting.cutoff(name, day) for name in dated})
        install = ("pip", "install", "--only-binary=:all:", "--python", python.path, "--target")

        def fill(folder: Path) -> None:
            uv(*install, folder, *wanted, *dates, indexes=self._installer.index.tables())

        places = self._installer.sources.identity, self._installer.index.identity
        key = storage.digest(python.version, wanted, str(day), repr(waiting), places)
        try:
            return [self._cache.ensure("environments", f"tools-{key}", fill)] if wanted else []
        except SetupError as error:
            log.debug("Building without %s: %s", ", ".join(wanted), error.message)
            return []

    def wheel(self, environment: Environment, source: Path, out: Path) -> Path:
        command = ("build", "--wheel", "--python", environment.python.path, "--out-dir", out)
        # Most builds need no torch, which is slow to install and to import.
        isolated = not (self._against(environment) and self._installer.sources.runtime_matches)
        indexes = self._installer.index.tables()

        def build(day: datetime | None) -> None:
            dated = (*self._installer.sources.waiting.arguments(day), str(source))
            if isolated:
                try:
                    uv(*command, *dated, indexes=indexes)
                    return
                except BuildFailed as error:
                    if "torch" not in error.output or not self._against(environment):
                        raise
            uv(*command, *dated, variables=self.variables(environment, day), indexes=indexes)

        _by_date(build, _committed(source))
        return next(out.glob("*.whl"))

    def installed(self, environment: Environment, pin: Pin) -> Path:
        """A folder with the package installed from source. It is built once for each torch."""
        python, asked = environment.python, pin.built or self.matches_runtime(pin.name)
        others = (p for p in environment.pins if asked and not p.built and p.name != pin.name)
        rest = Environment(python, tuple(others))
        held = storage.digest(self._against(rest))
        key = storage.digest(self._installer.key(python, [pin]), held)

        def build(folder: Path, day: datetime | None) -> None:
            # Unasked, it would be built against a torch of its own, which isn't the held one.
            no_torch = folder.with_name("constraints.txt")
            no_torch.write_text("torch<0")
            self._installer.install(
                [pin],
                *("--python", python.path, "--target", folder),
                *(() if asked else ("--build-constraints", no_torch)),
                # uv keeps built wheels by their settings, and must not hand over another torch's.
                *(f"--no-binary={pin.name}", f"--config-setting=lossbisect-against={held}"),
                *self._installer.sources.waiting.arguments(day, {pin.name: None}),
                variables=self.variables(rest, day),
            )

        def fill(folder: Path) -> None:
            if key in self._failures:
                raise self._failures[key]
            if not (asked or self.allowed_unasked(pin.name)):
                raise Untestable(f"{pin.requirement} would be compiled.", build_hint(pin.name))
            log.info("Building %s from source", pin.requirement)
            try:
                _by_date(lambda day: build(folder, day), self._uploaded(pin))
            except Untestable as error:
                if not asked:
                    error.hint = f"--build {pin.name} builds it against the held torch."
                self._failures[key] = error
                raise

        return self._cache.ensure("environments", f"built-{key}", fill)

    def _uploaded(self, pin: Pin) -> datetime | None:
        with contextlib.suppress(SetupError):
            if not pin.url and (release := self._installer.index.release(pin.name, pin.version)):
                return release.uploaded
        return None


def _by_date(build: Callable[[datetime | None], None], day: datetime | None) -> None:
    """Tools of the source's day may not run on this Python, so today's get the second try."""
    if day is None:
        return build(None)
    try:
        return build(day + SLACK)
    except Untestable as dated:
        try:
            return build(None)
        except BuildFailed:
            if isinstance(dated, BuildFailed):
                raise dated from None
            raise


def _committed(source: Path) -> datetime | None:
    with contextlib.suppress(SetupError):
        seconds = run_git(source, "rev-list", "-1", "--timestamp", "HEAD", "--").split()[0]
        return datetime.fromtimestamp(int(seconds)).astimezone()
    return None
