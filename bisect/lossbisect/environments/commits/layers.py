"""A commit as a folder to put on sys.path: built, or copied from git when that is the same."""

import csv
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import BadZipFile

import installer
from filelock import FileLock
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.sources import WheelFile
from packaging.utils import canonicalize_name

from lossbisect import storage
from lossbisect.candidates.repository import Repository, Tree, TreeFile
from lossbisect.environments.commits.project import find_project, read_settings
from lossbisect.environments.commits.recipe import Recipe, blob_id, learn
from lossbisect.environments.scripts import copy_scripts
from lossbisect.errors import SetupError, Untestable, UsageError

_FORMAT = 1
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
    """`build_wheel(source_dir, out_dir)` returns a wheel's path, or raises Untestable."""

    def __init__(
        self,
        repo: Repository,
        package: str,
        folder: Path,
        build_wheel: Callable[[Path, Path], Path],
    ) -> None:
        self._repo = repo
        self._package = package
        self._folder = folder.resolve() / f"{canonicalize_name(package)}-{_FORMAT}"
        self._build_wheel = build_wheel
        self._recipes: dict[str, Recipe] = {}

    def lay(self, hash: str) -> CommitLayer:
        """The package as installed from the commit with this full hash."""
        if not hash.isalnum():
            raise UsageError(f"{hash!r} is not a commit's hash.", "Resolve the revision first.")
        entry = self._folder / hash
        try:
            stamp = _read_stamp(entry)
            if stamp is None:
                (self._folder / "drafts").mkdir(parents=True, exist_ok=True)
                with FileLock(self._folder / "drafts" / f"{hash}.lock"):
                    stamp = _read_stamp(entry) or self._make(hash, entry)
        except OSError as error:
            raise SetupError(
                f"Can't lay out commit {hash[:8]} under {self._folder}: {error}.",
                "Free some space, or move the cache with LOSSBISECT_CACHE_DIR.",
            ) from error
        self._recipes[hash] = stamp.recipe
        requires = PathDistribution(entry / "site" / stamp.dist_info).requires or ()
        return CommitLayer(entry / "site", tuple(requires), stamp.recipe.project or None)

    def can_matter(self, files: Iterable[str]) -> bool:
        """Whether changing these repository paths can change what is installed.

        It goes by the commits laid so far, so lay both ends first. Before any, all files can.
        """
        recipes = {(one.inputs, *one.roots.values()): one for one in self._known()}.values()
        return any(not recipes or any(one.can_matter(path) for one in recipes) for path in files)

    def repository_path(self, installed_path: str) -> str | None:
        """Where an installed file comes from, preferring the layout of the latest commit laid."""
        found = [(one.repository_path(installed_path), one) for one in reversed(self._known())]
        existing = (path for path, one in found if path in one.installed)
        return next(existing, None) or next((path for path, _ in found if path), None)

    def _known(self) -> list[Recipe]:
        # A copy, since another thread may be laying a commit.
        return list(self._recipes.copy().values())

    def _make(self, hash: str, entry: Path) -> _Stamp:
        drafts = self._folder / "drafts"
        for leftover in drafts.glob(f"{hash}-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        tree = self._repo.tree(hash)
        if any(part in ("", ".", "..") for path in tree for part in path.split("/")):
            raise Untestable(f"Commit {hash[:8]} has a file outside its own folder.")
        with tempfile.TemporaryDirectory(
            prefix=f"{hash}-", dir=drafts, ignore_cleanup_errors=True
        ) as scratch:
            draft = Path(scratch, "entry")
            site = draft / "site"
            site.mkdir(parents=True)
            exported = self._export(hash, tree, site)
            stamp = exported or self._build(hash, tree, site, Path(scratch))
            stamp = replace(stamp, files=tuple(_files_in(site)))
            with (site / stamp.dist_info / "RECORD").open("w", encoding="utf-8") as record:
                csv.writer(record).writerows((name, "", "") for name in stamp.files)
            storage.save(draft / (_EXPORTED if exported else _BUILT), stamp, _FORMAT)
            if entry.exists():
                entry.rename(Path(scratch, "damaged"))
            draft.rename(entry)
        return stamp

    def _export(self, hash: str, tree: Tree, site: Path) -> _Stamp | None:
        """Take the files from git, if some built commit shows what a build would do."""
        for built in sorted(self._folder.glob(f"*/{_BUILT}")):
            stamp = _load(built)
            plan = stamp.recipe.plan(tree) if stamp else None
            if stamp and plan and _read_stamp(built.parent):
                self._link(hash, {name: tree[path] for name, path in plan.items()}, site)
                shutil.copytree(built.parent / "site" / stamp.dist_info, site / stamp.dist_info)
                for script in _entry_scripts(site / stamp.dist_info) & set(stamp.files):
                    (site / "bin").mkdir(exist_ok=True)
                    shutil.copy(built.parent / "site" / script, site / script)
                return stamp
        return None

    def _link(self, hash: str, files: Mapping[str, TreeFile], site: Path) -> None:
        """Commits share most of their files, so layers are hard links into one store."""
        store = self._folder / "blobs"
        stored = {file: store / f"{file.blob}-{file.mode}" for file in files.values()}
        absent = [file for file, path in stored.items() if not _holds(path, file.blob)]
        contents = self._repo.read(hash, (file.blob for file in absent))
        for file in absent:
            storage.write_atomically(stored[file], contents[file.blob])
            stored[file].chmod(0o555 if file.mode == "100755" else 0o444)
        for folder in {os.path.dirname(name) for name in files}:
            (site / folder).mkdir(parents=True, exist_ok=True)
        for name, file in files.items():
            try:
                os.link(stored[file], os.path.join(site, name))
            except OSError:
                shutil.copy(stored[file], site / name)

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
        doubt = None if wheel.name.endswith("-none-any.whl") else "it is compiled"
        settings = read_settings(self._repo, hash, tree, project)
        return _Stamp(dist_info.name, learn(tree, project, settings, blobs, doubt))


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


def _holds(path: Path, blob: str) -> bool:
    # A write to one layer's file reaches the store, and must not spread from there.
    try:
        return blob_id(path.read_bytes(), like=blob) == blob
    except FileNotFoundError:
        return False
