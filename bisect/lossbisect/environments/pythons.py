"""The interpreters that environments are built on."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from packaging.specifiers import SpecifierSet

from lossbisect.environments.uv import uv
from lossbisect.errors import SetupError, UsageError

OLDEST = (3, 9)
_DESCRIBE = (
    "import json, platform, sys; "
    "sites = [p for p in sys.path if p.endswith('-packages')]; "
    "print(json.dumps([platform.python_version(), sites]))"
)


@dataclass(frozen=True)
class Python:
    path: str
    version: str
    # With --base: the folders of its own packages, which lie under every candidate.
    packages: tuple[str, ...] = ()

    @property
    def minor(self) -> tuple[int, int]:
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)

    @property
    def short(self) -> str:
        return "{}.{}".format(*self.minor)


def own_python() -> Python:
    return Python(os.path.realpath(sys.executable), platform.python_version())


@functools.cache
def installed_pythons() -> tuple[Python, ...]:
    """One for each minor version: ours, then the others from the newest down."""
    found = [own_python()]
    # pyenv's interpreters hide behind shims that fail unless they are active.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"
    for path in sorted(pyenv.glob("3.*/bin/python"), reverse=True):
        if re.fullmatch(r"3\.\d+\.\d+", path.parents[1].name):
            found.append(Python(str(path.resolve()), path.parents[1].name))
    with contextlib.suppress(SetupError):
        for entry in json.loads(uv("python", "list", "--only-installed", "--output-format=json")):
            if entry["implementation"] == "cpython" and entry["variant"] == "default":
                found.append(Python(os.path.abspath(entry["path"]), entry["version"]))
    unique = {python.minor: python for python in reversed(found) if python.minor >= OLDEST}
    own = unique.pop(found[0].minor)
    return own, *(unique[minor] for minor in sorted(unique, reverse=True))


def find_python(request: str, download: bool = True) -> Python:
    """The interpreter for a version such as 3.11, or at a path."""
    if not re.fullmatch(r"\d+(\.\d+){0,2}", request):
        python = base_python(request)
        return Python(python.path, python.version)
    if tuple(map(int, request.split(".")[:2])) < OLDEST and request != "3":
        raise UsageError(f"Python {request} is too old: probes need 3.9 or newer.")
    if f"{own_python().version}.".startswith(f"{request}."):
        return own_python()
    for python in installed_pythons():
        if f"{python.version}.".startswith(f"{request}."):
            return python
    with contextlib.suppress(SetupError):
        if download:
            uv("python", "install", "--no-bin", request)
            return find_python(uv("python", "find", "--system", request).strip())
    raise SetupError(
        f"Python {request} isn't installed, and uv couldn't download it.",
        f"Install it, or pick one of {', '.join(p.short for p in installed_pythons())}.",
    )


def python_of_the_day(day: datetime, allowed: str) -> Iterator[Python]:
    """One that packages had wheels for by then, if it isn't installed and uv can download it."""
    # 3.11 came out in October 2022, and one has followed each year. Wheels take some months more.
    minor = max(OLDEST, (3, (day - timedelta(days=120)).year - 2012))
    request = "{}.{}".format(*minor)
    installed = [python.minor for python in installed_pythons()]
    if minor < max(installed) and minor not in installed:
        with contextlib.suppress(SetupError):
            if f"{request}.99" in SpecifierSet(allowed):
                yield find_python(request)


def base_python(request: str) -> Python:
    """An existing interpreter, or a virtualenv's folder, together with its packages."""
    path = Path(shutil.which(request) or request).absolute()
    path = path / "bin" / "python" if path.is_dir() else path
    try:
        done = subprocess.run(
            [path, "-E", "-c", _DESCRIBE], capture_output=True, check=True, timeout=60, cwd="/"
        )
        version, packages = json.loads(done.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        raise UsageError(
            f"{request} is not a Python interpreter that starts.",
            "Give a version such as 3.11 to --python, or an interpreter's path to --base.",
        ) from error
    return Python(str(path), version, tuple(packages))
