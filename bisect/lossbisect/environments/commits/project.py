"""What a commit's build files say, read without running them."""

import posixpath
import re

from packaging.utils import canonicalize_name

from lossbisect.candidates.repository.repository import Repository, Tree
from lossbisect.errors import Untestable
from lossbisect.readers.pyproject import BUILD_FILES, declared_name

_STATES_VERSION = re.compile(r"(?i)_*(version|about|init)_*(\.\w+)?")


def read_texts(repo: Repository, hash: str, tree: Tree, paths: list[str]) -> dict[str, str]:
    blobs = {path: tree[path].blob for path in paths if path in tree and tree[path].is_regular}
    contents = repo.read(hash, blobs.values())
    return {path: contents[blob].decode("utf-8-sig", "replace") for path, blob in blobs.items()}


def find_project(repo: Repository, hash: str, tree: Tree, package: str) -> str:
    """The folder that builds `package`; "" for the top of the repository."""
    paths = [path for path in tree if posixpath.basename(path) in BUILD_FILES]
    texts = read_texts(repo, hash, tree, paths)
    wanted, module = canonicalize_name(package), re.sub(r"[-.]", "_", package.lower())
    ranked, others = [], set()
    for folder in {posixpath.dirname(path) for path in paths}:
        files = {name: texts.get(posixpath.join(folder, name), "") for name in BUILD_FILES}
        name = declared_name(files)
        if name and name != wanted:
            others.add(name)
            continue
        homes = tuple(posixpath.join(folder, start, module, "") for start in ("", "src"))
        holds_it = any(path.startswith(homes) for path in tree)
        if name or holds_it or not folder or canonicalize_name(folder.split("/")[-1]) == wanted:
            ranked.append((not name, not holds_it, folder.count("/"), len(folder), folder))
    if not ranked:
        raise Untestable(
            f"Commit {hash[:8]} has no pyproject.toml or setup.py for {package}.",
            f"It holds {', '.join(sorted(others)[:5])}: check --package." if others else "",
        )
    return min(ranked)[-1]


def find_version(repo: Repository, hash: str, tree: Tree, folder: str, version: str) -> str | None:
    """The file that spells out the version. One that comes from git differs for each commit."""
    paths = [posixpath.join(folder, name) for name in BUILD_FILES]
    inner = (
        path for path in tree if path.startswith(folder) and path[len(folder) + 1 :].count("/") < 3
    )
    paths += sorted(path for path in inner if _STATES_VERSION.fullmatch(posixpath.basename(path)))
    spelled = re.compile(rf"(?im)(^|version\w*\W+){re.escape(version)}(?![\w.])")
    texts = read_texts(repo, hash, tree, paths)
    return next((path for path, text in texts.items() if spelled.search(text)), None)
