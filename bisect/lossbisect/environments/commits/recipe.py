"""What one real build shows about other commits: whether their files can come straight from git."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from posixpath import basename, dirname, join

from lossbisect.candidates.repository.repository import Tree

# Changing these can't change the code that is installed.
_NOT_CODE = re.compile(
    r"(docs?|tests?|examples?|notebooks|benchmarks?|docker|\.github|\.circleci|\.ci)/.*"
    r"|[^/]*\.(md|rst|cff)|\.(gitlab-ci|travis|pre-commit-config|readthedocs)\.ya?ml"
    r"|(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS)([.-][^/]*)?"
)


@dataclass(frozen=True)
class Recipe:
    """How a built commit's files became its wheel. Paths are the repository's."""

    project: str
    # Each top-level installed name, and the folder or file that it came from.
    roots: dict[str, str]
    # The file that states the version. None unless the build did nothing but copy files.
    version_file: str | None = None
    # The files that may steer the build, and their blobs.
    build_files: tuple[tuple[str, str], ...] = ()
    # The files under the roots that were installed, and those that weren't.
    installed: frozenset[str] = frozenset()
    left_out: frozenset[str] = frozenset()

    def installed_path(self, path: str) -> str | None:
        for name, root in self.roots.items():
            if _within(path, root):
                return name + path[len(root) :]
        return None

    def repository_path(self, installed_path: str) -> str | None:
        name, slash, rest = installed_path.partition("/")
        return self.roots[name] + slash + rest if name in self.roots else None

    def can_matter(self, path: str) -> bool:
        if self.installed_path(path) or self._is_build_file(path):
            return True
        if _NOT_CODE.fullmatch(path.removeprefix(f"{self.project}/")):
            return False
        # Elsewhere in the history the package may live in another folder.
        nearby = any(part.startswith(tuple(self.roots)) for part in path.split("/")[:-1])
        return nearby or self.version_file is None

    def plan(self, tree: Tree) -> dict[str, str] | None:
        """Installed path to repository path for another commit, or None if it must be built."""
        if self.version_file is None or self.build_files_in(tree) != self.build_files:
            return None
        files = {path for path in tree if self.installed_path(path)} - self.left_out
        skips_modules = any(path.endswith(".py") for path in self.left_out)
        folders = {dirname(path) for path in files}
        with_code = {dirname(path) for path in self.installed if path.endswith(".py")}
        # Of new files, only a module inside a package has a sure fate.
        for path in files - self.installed:
            in_package = dirname(path) in with_code or join(dirname(path), "__init__.py") in files
            if skips_modules or not (path.endswith(".py") and in_package):
                return None
        lost = self.installed - files
        if any(join(folder, "__init__.py") in lost for folder in folders):
            return None
        if not all(tree[path].is_regular for path in files):
            return None
        return {str(self.installed_path(path)): path for path in files}

    def build_files_in(self, tree: Tree) -> tuple[tuple[str, str], ...]:
        return tuple((path, file.blob) for path, file in tree.items() if self._is_build_file(path))

    def _is_build_file(self, path: str) -> bool:
        """A file beside or above the project's own, or one that makes another package."""
        if path == self.version_file or self.installed_path(path):
            return path == self.version_file
        folder, name = dirname(path), basename(path)
        if _within(self.project, folder) or folder == join(self.project, "requirements"):
            return not _NOT_CODE.fullmatch(name)
        homes = {dirname(root) for root in self.roots.values()}
        is_package = name == "__init__.py" and dirname(folder) in (*homes, self.project)
        return folder in homes or (is_package and not _NOT_CODE.fullmatch(path))


def blob_id(content: bytes, like: str) -> str:
    """git's name for `content`, by the same hash function as the name `like`."""
    algorithm = hashlib.sha256 if len(like) == 64 else hashlib.sha1
    return algorithm(b"blob %d\0" % len(content) + content).hexdigest()


def learn(tree: Tree, project: str, wheel: Mapping[str, str], version_file: str | None) -> Recipe:
    """`wheel` gives the blob of each installed file, metadata aside."""
    recipe = Recipe(project, _find_roots(tree, project, wheel))
    sources = {recipe.repository_path(name) or "": blob for name, blob in wheel.items()}
    if sources and all(path in tree and tree[path].blob == b for path, b in sources.items()):
        recipe = replace(recipe, version_file=version_file)
    return replace(
        recipe,
        build_files=recipe.build_files_in(tree),
        installed=frozenset(sources),
        left_out=frozenset(path for path in tree if recipe.installed_path(path)) - set(sources),
    )


def _find_roots(tree: Tree, project: str, wheel: Mapping[str, str]) -> dict[str, str]:
    """Each installed file votes for the places that hold the same bytes under the same name."""
    copies = defaultdict(list)
    for path, file in tree.items():
        copies[file.blob, basename(path)].append(path)
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for installed, blob in wheel.items():
        name, slash, rest = installed.partition("/")
        for path in copies[blob, basename(installed)]:
            if path.endswith(slash + rest):
                votes[name][path.removesuffix(slash + rest)] += 1
    roots = {}
    for name, counts in votes.items():
        rank = {r: (n, basename(r) == name, _within(r, project)) for r, n in counts.items()}
        best = [root for root in rank if rank[root] == max(rank.values())]
        # With two equal copies, it is unknown which is built, so every commit has to be.
        if len(best) == 1:
            roots[name] = best[0]
    return roots


def _within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")
