"""What a commit's build files say, read without running them."""

import ast
import configparser
import posixpath
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tomli
from packaging.utils import canonicalize_name

from lossbisect.candidates.repository import Repository, Tree
from lossbisect.errors import Untestable
from lossbisect.readers.python import parse

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# Tools that copy files into a wheel unchanged. Any other may generate code or a version.
_COPYING_TOOLS = {
    *("setuptools", "distutils", "pkg-resources", "wheel", "packaging", "tomli", "tomllib"),
    *("hatchling", "flit-core", "poetry-core", "pdm-backend", "uv-build"),
}
_BUILD_TABLES = ("setuptools", "flit", "poetry")
_HOOK = re.compile(
    r"build(_py|_ext)?|install(_lib)?|egg_info|bdist_wheel|hooks|scm|use_scm_version|"
    r"setup_requires|subprocess|popen|system|import_module|(setuptools|distutils)\.command.*"
)


@dataclass(frozen=True)
class Settings:
    """The parts of a project's build files that bear on its wheel."""

    # Every key, name and string in them, sentences aside.
    words: frozenset[str]
    # The files and folders of a build backend that lives in the repository.
    backend_paths: tuple[str, ...]
    # Why the build may do more than copy files.
    doubt: str | None


def read_texts(repo: Repository, hash: str, tree: Tree, paths: list[str]) -> dict[str, str]:
    blobs = {path: tree[path].blob for path in paths if path in tree and tree[path].is_regular}
    contents = repo.read(hash, blobs.values())
    return {path: contents[blob].decode("utf-8-sig", "replace") for path, blob in blobs.items()}


def find_project(repo: Repository, hash: str, tree: Tree, package: str) -> str:
    """The folder that builds `package`; "" for the top of the repository."""
    paths = [path for path in tree if posixpath.basename(path) in _PROJECT_FILES]
    texts = read_texts(repo, hash, tree, paths)
    wanted, module = canonicalize_name(package), re.sub(r"[-.]", "_", package.lower())
    ranked, others = [], set()
    for folder in {posixpath.dirname(path) for path in paths}:
        files = {name: texts.get(posixpath.join(folder, name), "") for name in _PROJECT_FILES}
        name = _declared_name(files)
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


def read_settings(repo: Repository, hash: str, tree: Tree, folder: str) -> Settings:
    paths = [posixpath.join(folder, name) for name in _PROJECT_FILES]
    texts = read_texts(repo, hash, tree, paths)
    pyproject, setup_py, setup_cfg = (texts.get(path, "") for path in paths)
    config = _toml(pyproject)
    system, tool = config.get("build-system", {}), config.get("tool", {})
    hatch, pdm = tool.get("hatch", {}), tool.get("pdm", {})
    tables = [
        *(system, config.get("project"), *(tool.get(name) for name in _BUILD_TABLES)),
        *(hatch.get("build"), hatch.get("version"), hatch.get("metadata")),
        *(pdm.get("build"), pdm.get("version"), tool.get("uv", {}).get("build-backend")),
        _setup_cfg(setup_cfg),
    ]
    words = set(_words_in(tables))
    doubts = [f"it sets {word}" for word in words & {"cmdclass", "hooks", "scm", "setup_requires"}]
    tools = {re.split(r"[^\w.-]", requirement)[0] for requirement in system.get("requires", [])}
    if "build" in tool.get("poetry", {}) or posixpath.join(folder, "pdm_build.py") in tree:
        doubts.append("it has a build script")

    backends = [_join(folder, place) for place in system.get("backend-path", [])]
    module = system.get("build-backend", "").partition(":")[0].replace(".", "/")
    own = read_texts(repo, hash, tree, [posixpath.join(one, f"{module}.py") for one in backends])
    if backends and (not own or re.search(r"\.(replace|sub\w*)\(", "".join(own.values()))):
        doubts.append("its own backend may rewrite files")
    for script in (setup_py, *own.values()):
        imported, said = _read_script(script)
        words |= said
        tools |= {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
        doubts += [f"it uses {word}" for word in said | imported if _HOOK.fullmatch(word)]
    doubts += [f"it uses {one}" for one in tools if canonicalize_name(one) not in _COPYING_TOOLS]
    return Settings(frozenset(words), (*filter(None, backends), *own), min(doubts, default=None))


def _join(folder: str, path: str) -> str:
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined


def _declared_name(files: Mapping[str, str]) -> str | None:
    names = [_setup_cfg(files["setup.cfg"]).get("metadata", {}).get("name")]
    config = _toml(files["pyproject.toml"])
    for keys in (("project", "name"), ("tool", "poetry", "name")):
        value: Any = config
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        names.append(value)
    for node in ast.walk(_parse(files["setup.py"]) or ast.Pass()):
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup":
            names += [
                getattr(one.value, "value", None) for one in node.keywords if one.arg == "name"
            ]
    return next((canonicalize_name(name) for name in names if isinstance(name, str)), None)


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError:
        return {}


def _setup_cfg(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    wanted = ("metadata", "options", "egg_info")
    return {name: dict(parser[name]) for name in parser.sections() if name.startswith(wanted)}


def _parse(script: str) -> ast.Module | None:
    try:
        return parse(script)
    except (SyntaxError, ValueError):
        return None


def _words_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from re.findall(r"[^\s,]+", value)
    elif isinstance(value, dict):
        yield from _words_in([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _words_in(item)


def _read_script(script: str) -> tuple[set[str], set[str]]:
    """The modules that a script imports, and its words."""
    module = _parse(script)
    if module is None:
        return {"unreadable-code"}, set()
    imported, words = set(), set()
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.keyword) and node.arg:
            words.add(node.arg)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"\S+", str(node.value)):
            words.add(str(node.value))
    return imported, words
