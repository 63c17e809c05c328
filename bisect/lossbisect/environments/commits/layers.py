"""A commit as a folder to put on sys.path: built, or copied from git when that is the same."""

import csv
import functools
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import BadZipFile

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.sources import WheelFile
from packaging.utils import canonicalize_name

from lossbisect import storage
from lossbisect.cache import Cache
from lossbisect.candidates.repository.repository import Repository, Tree
from lossbisect.environments.commits.project import find_project, find_version
from lossbisect.environments.commits.recipe import Recipe, blob_id, learn
from lossbisect.environments.scripts import copy_scripts
from lossbisect.errors import Untestable, UsageError

_FORMAT = 2
_BUILT, _EXPORTED = "built.json", "exported.json"


@dataclass(frozen=True)
class CommitLayer:
    folder: Path
    # Every Requires-Dist line, markers and extras included.
    requires: tuple[str, ...]
    subdirectory: str | None


@dataclass(frozen=True)
class _Stamp:
    """Stored beside a layer's files."""

    dist_info: str
    recipe: Recipe
    files: tuple[str, ...] = ()


class CommitLayers:
    """`build_wheel(source_dir, out_dir)` returns a wheel's path, or raises Untestable.

    `key` stands for all else that a build depends on.
    """

    def __init__(
        self,
        repo: Repository,
        package: str,
        cache: Cache,
        key: str,
        build_wheel: Callable[[Path, Path], Path],
    ) -> None:
        self._repo = repo
        self._package = package
        self._cache = cache
        self._prefix = f"{canonicalize_name(package)}-{storage.digest(key, _FORMAT)}"
        self._build_wheel = build_wheel
        self._recipes: dict[str, Recipe] = {}

    def lay(self, hash: str) -> CommitLayer:
        """The package as installed from the commit with this full hash."""
        if not hash.isalnum():
            raise UsageError(f"{hash!r} is not a commit's hash.", "Resolve the revision first.")
        name, make = f"{self._prefix}-{hash}", functools.partial(self._make, hash)
        entry = self._cache.ensure("git", name, make)
        if (stamp := _read_stamp(entry)) is None:
            self._cache.discard(entry)
            stamp = _read_stamp(self._cache.ensure("git", name, make))
        assert stamp is not None
        self._recipes[hash] = stamp.recipe
        requires = PathDistribution(entry / "site" / stamp.dist_info).requires or ()
        return CommitLayer(entry / "site", tuple(requires), stamp.recipe.project or None)

    def can_matter(self, files: Iterable[str]) -> bool:
        """Whether changing these repository paths can change what is installed.

        It goes by the commits laid so far, so lay both ends first. Before any, all files can.
        """
        recipes = {(one.build_files, *one.roots.values()): one for one in self._known()}.values()
        return any(not recipes or any(one.can_matter(path) for one in recipes) for path in files)

    def repository_path(self, installed_path: str) -> str | None:
        """Where an installed file comes from, preferring the layout of the latest commit laid."""
        found = [(one.repository_path(installed_path), one) for one in reversed(self._known())]
        existing = (path for path, one in found if path in one.installed)
        return next(existing, None) or next((path for path, _ in found if path), None)

    def _known(self) -> list[Recipe]:
        # A copy, since another thread may be laying a commit.
        return list(self._recipes.copy().values())

    def _make(self, hash: str, entry: Path) -> None:
        tree = self._repo.tree(hash)
        if any(part in ("", ".", "..") for path in tree for part in path.split("/")):
            raise Untestable(f"Commit {hash[:8]} has a file outside its own folder.")
        site = entry / "site"
        site.mkdir(parents=True)
        exported = self._export(hash, tree, site)
        stamp = exported or self._build(hash, tree, site, entry.parent)
        stamp = replace(stamp, files=tuple(_files_in(site)))
        with (site / stamp.dist_info / "RECORD").open("w", encoding="utf-8") as record:
            csv.writer(record).writerows((name, "", "") for name in stamp.files)
        storage.save(entry / (_EXPORTED if exported else _BUILT), stamp, _FORMAT)

    def _export(self, hash: str, tree: Tree, site: Path) -> _Stamp | None:
        """Take the files from git, if some built commit shows what a build would do."""
        for found in sorted(self._cache.root.glob(f"git/{self._prefix}-*/{_BUILT}")):
            stamp = _load(found)
            plan = stamp.recipe.plan(tree) if stamp else None
            if stamp and plan and _read_stamp(built := self._cache.use("git", found.parent.name)):
                contents = self._repo.read(hash, (tree[path].blob for path in plan.values()))
                for name, path in plan.items():
                    (site / name).parent.mkdir(parents=True, exist_ok=True)
                    (site / name).write_bytes(contents[tree[path].blob])
                    (site / name).chmod(0o755 if tree[path].mode == "100755" else 0o644)
                shutil.copytree(built / "site" / stamp.dist_info, site / stamp.dist_info)
                if (built / "site" / "bin").is_dir():
                    shutil.copytree(built / "site" / "bin", site / "bin", dirs_exist_ok=True)
                return stamp
        return None

    def _build(self, hash: str, tree: Tree, site: Path, scratch: Path) -> _Stamp:
        project = find_project(self._repo, hash, tree, self._package)
        self._repo.check_out(hash, scratch / "source")
        (scratch / "wheel").mkdir()
        wheel = self._build_wheel(scratch / "source" / project, scratch / "wheel")
        dist_info = _install(wheel, site)
        name = PathDistribution(dist_info).metadata["Name"]
        if canonicalize_name(name) != canonicalize_name(self._package):
            raise Untestable(
                f"Commit {hash[:8]} builds {name}, not {self._package}.",
                "Check that --repo and --package belong together.",
            )
        generated = _entry_scripts(dist_info)
        blobs = {
            path: blob_id((site / path).read_bytes(), like=hash)
            for path in _files_in(site)
            if not path.startswith(f"{dist_info.name}/") and path not in generated
        }
        version, is_pure = PathDistribution(dist_info).version, wheel.name.endswith("-none-any.whl")
        stated_in = find_version(self._repo, hash, tree, project, version) if is_pure else None
        return _Stamp(dist_info.name, learn(tree, project, blobs, stated_in))


def _install(wheel: Path, site: Path) -> Path:
    """Returns the dist-info folder."""
    inner = {"scripts": "bin", "headers": "include", "purelib": "", "platlib": "", "data": ""}
    places = {scheme: str(site / folder) for scheme, folder in inner.items()}
    try:
        with WheelFile.open(wheel) as source:
            installer.install(source, SchemeDictionaryDestination(places, "python", "posix"), {})
            dist_info = site / source.dist_info_dir
    except (InstallerError, BadZipFile, ValueError, KeyError, FileExistsError) as error:
        raise Untestable(f"The build made a broken {wheel.name}: {error}.") from error
    copy_scripts(site / "bin", site / "bin")
    return dist_info


def _entry_scripts(dist_info: Path) -> set[str]:
    return {f"bin/{point.name}" for point in PathDistribution(dist_info).entry_points}


def _files_in(site: Path) -> list[str]:
    return sorted(str(path.relative_to(site)) for path in site.rglob("*") if path.is_file())


def _load(path: Path) -> _Stamp | None:
    try:
        return storage.load(path, _Stamp, _FORMAT)
    except storage.DamagedFile:
        return None


def _read_stamp(entry: Path) -> _Stamp | None:
    """None for a layer that is absent, or has lost a file."""
    stamp = _load(entry / _EXPORTED) or _load(entry / _BUILT)
    if stamp and all(os.path.exists(f"{entry}/site/{name}") for name in stamp.files):
        return stamp
    return None
