"""The user's own project, installed as `pip install -e` would, with nothing written in its tree."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Iterator, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from lossbisect import storage
from lossbisect.environments.build import Builder
from lossbisect.environments.pythons import Python
from lossbisect.environments.resolve import name_of
from lossbisect.environments.scripts import copy_scripts
from lossbisect.environments.uv import uv
from lossbisect.errors import SetupError, Untestable
from lossbisect.readers.environments import EnvironmentFile, read_environment
from lossbisect.readers.pyproject import BUILD_FILES, name_in, read_pyproject

_MAX_COPIED_FILE = 4_000_000
# The copy has no git history for a build to take its version from.
_NO_HISTORY = {"SETUPTOOLS_SCM_PRETEND_VERSION": "0.0.0", "PDM_BUILD_SCM_VERSION": "0.0.0"}


def settings_of(folder: Path) -> dict[str, Any]:
    return read_pyproject(folder / "pyproject.toml")


def root_above(folder: Path) -> Path | None:
    """The nearest folder with a project's files, within the same repository."""
    for place in (folder, *folder.parents):
        if any((place / name).is_file() for name in BUILD_FILES[:2]):
            return place
        if (place / ".git").exists():
            break
    return None


def local_packages(root: Path) -> dict[str, Path]:
    """The project, and the workspace members and local folders that it needs. All by name."""
    found: dict[str, Path] = {}
    pending, members = [root], dict(_workspace(root))
    for folder in pending:
        settings = settings_of(folder)
        own = settings.get("tool", {}).get("uv", {})
        built = "build-system" in settings or (folder / "setup.py").is_file()
        if own.get("package", built or folder != root):
            found[name_in(folder)] = folder
        sources = {canonicalize_name(n): s for n, s in own.get("sources", {}).items()}
        for name in (canonicalize_name(Requirement(text).name) for text in stated_in(folder)):
            source = sources.get(name, [])
            # A list gives a source for each platform.
            choices = source if isinstance(source, list) else [source]
            paths = [(folder / one["path"]).resolve() for one in choices if one.get("path")]
            place = next(filter(Path.is_dir, paths), members.get(name))
            if place and place not in pending:
                pending.append(place)
    return found


def stated_in(folder: Path) -> list[str]:
    stated = settings_of(folder).get("project", {}).get("dependencies", ())
    return [str(Requirement(text)) for text in stated]


def stating_folders(folder: Path) -> list[Path]:
    """The projects whose sources count for a probe in this folder, the weakest first."""
    root = root_above(folder)
    tops = [top for _, top in _workspace(root)][:1] if root else []
    return list(dict.fromkeys((*tops, *local_packages(root).values(), root))) if root else []


def _workspace(root: Path) -> Iterator[tuple[str, Path]]:
    for top in (root, *root.parents):
        if workspace := settings_of(top).get("tool", {}).get("uv", {}).get("workspace"):
            listed, left = (_matching(top, workspace.get(k, ())) for k in ("members", "exclude"))
            folders = sorted(listed - left)
            yield from ((name_in(place), place) for place in (top, *folders) if settings_of(place))
        if workspace or (top / ".git").exists():
            return


def _matching(top: Path, patterns: Sequence[str]) -> set[Path]:
    # Path.glob refuses "." and absolute patterns, which uv takes.
    found = (glob.glob(pattern, root_dir=top, recursive=True) for pattern in patterns)
    return {(top / name).resolve() for names in found for name in names}


def names_offered(folder: Path) -> set[str]:
    """The modules and commands that a probe may know the project by, as far as its files show."""
    settings = settings_of(folder)
    tables = settings.get("project", {}), settings.get("tool", {}).get("poetry", {})
    modules = (*folder.glob("*/__init__.py"), *folder.glob("src/*/"), *folder.glob("src/*.py"))
    names = {path.parent.name if path.name == "__init__.py" else path.stem for path in modules}
    scripts = {name for table in tables for name in table.get("scripts", ())}
    return {*names, *scripts, name_in(folder).replace("-", "_")}


def install(builder: Builder, python: Python, folder: Path) -> Path:
    """A site folder with the metadata and the commands. The code is imported where it lies."""

    def fill(site: Path) -> None:
        copy = site.with_name("source") / folder.name
        _copy(folder, copy)
        command = ("pip", "install", "--no-deps", "--no-sources", "--python", python.path)
        options = (f"--target={site}", f"--editable={copy}", *builder.sources.waiting.arguments())
        try:
            uv(*command, *options, variables=_NO_HISTORY, indexes=builder.index.tables())
        except Untestable as error:
            raise SetupError(
                f"The project in {folder} won't install: {error.message}",
                "Check that `uv pip install --no-deps -e .` works there.",
            ) from error
        for file in (*site.glob("*.pth"), *site.glob("*.py")):
            file.write_bytes(file.read_bytes().replace(bytes(copy), bytes(folder)))
        copy_scripts(site / "bin", site / "bin")

    files = [(folder / name).read_bytes() for name in BUILD_FILES if (folder / name).is_file()]
    key = storage.digest(folder, python.short, files, sorted(names_offered(folder)))
    return builder.cache.ensure("environments", f"project-{key}", fill)


def _copy(project: Path, target: Path) -> None:
    """What a build may need. Links to folders are left out, and those to files are followed."""

    def is_needed(path: Path) -> bool:
        if path.is_file():
            return path.stat().st_size <= _MAX_COPIED_FILE
        above = path.relative_to(project).parents[:-1]
        in_package = any((project / folder / "__init__.py").exists() for folder in above)
        is_folder = path.is_dir() and not path.is_symlink()
        return is_folder and (in_package or _has_sources(path, len(above)))

    def ignore(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [path.name for path in paths if not (os.access(path, os.R_OK) and is_needed(path))]

    shutil.copytree(project, target, ignore=ignore, copy_function=shutil.copyfile)


def _has_sources(folder: Path, depth: int) -> bool:
    if folder.name.startswith(".") or (folder / "pyvenv.cfg").exists():
        return False
    patterns = ["*.py", "*.c", "*.cpp", "*.cu", "*/*.py", "*/*/*.py"] if depth < 2 else ["*.py"]
    named = depth == 0 and folder.name in ("src", "docs", "requirements", "LICENSES")
    code = (path for pattern in patterns for path in folder.glob(pattern))
    return named or any(code)


def requirements_of(sites: Sequence[Path]) -> list[str]:
    """These projects' Requires-Dist lines, other than those for the projects themselves."""
    found = list(distributions(path=list(map(str, sites))))
    own = {canonicalize_name(one.name) for one in found}
    needed = (text for one in found for text in one.requires or ())
    return [text for text in needed if canonicalize_name(Requirement(text).name) not in own]


def declared_in(folder: Path) -> EnvironmentFile:
    """What the project asks for, in pyproject.toml or requirements.txt."""
    root = root_above(folder) or folder
    if stated := stated_in(root):
        own = local_packages(root)
        return EnvironmentFile(tuple(text for text in stated if name_of(text) not in own))
    file = root / "requirements.txt"
    return read_environment(file) if file.is_file() else EnvironmentFile(())
