"""Checking that a run imported the code under test, and no other copy of it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from lossbisect.environments.installed import Installed
from lossbisect.errors import SetupError


class Altered(SetupError):
    """A cached environment is no longer what was installed."""


def check_imports(
    packages: Mapping[str, Installed], imported: Mapping[str, set[str]], patched: Path | None
) -> tuple[str, ...]:
    """The packages' files that were imported, relative to their roots. Raises on a mismatch."""
    files: list[str] = []
    for name, package in packages.items():
        for module in package.modules:
            paths = sorted(imported.get(module, ()))
            swapped = patched is not None and any(
                (patched / f"{module}{s}").exists() for s in ("", ".py")
            )
            root = f"{patched if swapped else package.site}{os.sep}"
            strays = [path for path in paths if not path.startswith(root)]
            # Other packages may share a namespace, and a project may have a `tests` of its own.
            foreign = [path for path in strays if _stands_in(path, package)]
            if foreign and (len(package.modules) == 1 or module.lower() == name.replace("-", "_")):
                raise SetupError(
                    f"The probe imported {module} from {foreign[0]}, not from the environment "
                    "under test, so its numbers say nothing about this candidate.",
                    "Rename or move that copy, or take out what puts it on sys.path.",
                )
            relative = [path[len(root) :] for path in paths if path.startswith(root)]
            if not swapped and (altered := package.altered(relative)):
                raise Altered(
                    f"{altered[0]} in {package.site} is not the file that {name} ships.",
                    "Remove that environment with `lossbisect cache prune --max-age 0`.",
                )
            files += relative
    return tuple(files)


def _stands_in(path: str, package: Installed) -> bool:
    parts = Path(path).parts
    ships = any("/".join(parts[start:]) in package.hashes for start in range(1, len(parts)))
    return ships or Path(path).stem in package.modules


def relative_to(roots: Sequence[Path], path: str) -> str:
    for root in roots:
        if path.startswith(f"{root}{os.sep}"):
            return path[len(str(root)) + 1 :]
    return path
