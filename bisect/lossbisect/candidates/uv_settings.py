"""The user's uv settings, less those that would choose versions.

A project's `override-dependencies` or a shell's UV_OVERRIDE would install one version under every
candidate's name. So the files are found and merged here as uv would, and uv is handed the part that
says where packages are, how to reach them and how to build them.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from lossbisect.candidates import pip_settings
from lossbisect.errors import UsageError

Table = dict[str, Any]

TRUE = ("1", "true", "yes", "on", "y", "t")
_EXTRA = "extra-build-dependencies"
# With the type that is relied on here. uv checks the rest.
_HONOURED: dict[str, type] = {
    **dict.fromkeys(("index", "extra-index-url", "find-links", "allow-insecure-host"), list),
    **dict.fromkeys(("index-url", "index-strategy", "torch-backend", "cache-dir"), str),
    **dict.fromkeys(("no-index", "offline", "native-tls", "system-certs"), bool),
    **dict.fromkeys(
        (
            *("keyring-provider", "http-proxy", "https-proxy", "no-proxy", "proxy-index"),
            *("concurrent-downloads", "concurrent-builds", "concurrent-installs"),
            *("no-cache", "link-mode", "preview", "preview-features"),
            *("python-preference", "python-downloads"),
            *("python-install-mirror", "python-downloads-json-url"),
            *("config-settings", "config-settings-package", "build-constraint-dependencies"),
            *("extra-build-variables", "no-build-isolation", "no-build-isolation-package"),
        ),
        object,
    ),
    **dict.fromkeys(("pip", _EXTRA), dict),
}
_WITHHELD = {
    # These choose versions.
    *("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_EXCLUDE_NEWER"),
    *("UV_RESOLUTION", "UV_PRERELEASE", "UV_FORK_STRATEGY"),
    # These send an install somewhere else, add to it or refuse it.
    *("VIRTUAL_ENV", "PYTHONPATH", "UV_PYTHON", "UV_SYSTEM_PYTHON"),
    *("UV_COMPILE_BYTECODE", "UV_VENV_SEED", "UV_REQUIRE_HASHES", "UV_NO_VERIFY_HASHES"),
    # These choose the files, which is done here.
    *("UV_CONFIG_FILE", "UV_NO_CONFIG", "UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY"),
}
# An environment of links into uv's cache breaks when that is cleaned.
_FRAGILE_LINKS = "symlink"


def honoured_variables() -> dict[str, str]:
    """This process's environment, as uv may see it."""
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _WITHHELD and (name, value) != ("UV_LINK_MODE", _FRAGILE_LINKS)
    }


def honoured_settings() -> Table:
    """The content of one uv.toml that stands for all of the user's, with absolute paths."""
    settings: Table = {}
    for file, table in _files():
        settings = merge(settings, _honoured(table, file))
    # pip's index stands in for the public one, where nothing else does.
    mirror = pip_settings.value("index-url")
    from_pip: Table = {"allow-insecure-host": pip_settings.value("trusted-host").split()}
    if mirror:
        from_pip["index-url"] = absolute(mirror, Path.cwd())
    return merge(settings, from_pip)


def user_settings(*keys: str) -> Table:
    """These settings as the user's files have them, whether or not uv is handed them."""
    settings: Table = {}
    for _, table in _files():
        table = merge(table.get("pip", {}), table)
        settings = merge(settings, {key: table[key] for key in keys if key in table})
    return settings


def merge(stronger: Table, weaker: Table) -> Table:
    """uv's rule: lists are joined, and of two other values the stronger stands."""
    merged = {**weaker, **stronger}
    for key in stronger.keys() & weaker.keys():
        if isinstance(stronger[key], list) and isinstance(weaker[key], list):
            merged[key] = stronger[key] + weaker[key]
        elif isinstance(stronger[key], dict) and isinstance(weaker[key], dict):
            merged[key] = merge(stronger[key], weaker[key])
    return merged


def runtime_matches(settings: Table) -> set[tuple[str, str]]:
    """(package, what it must be built against in the version that is installed beside it)."""
    return {
        (canonicalize_name(package), canonicalize_name(str(entry.get("requirement"))))
        for package, entries in settings.get(_EXTRA, {}).items()
        for entry in entries
        if _matches_runtime(entry)
    }


def without_runtime_matches(settings: Table) -> Table:
    """uv can honour `match-runtime` only where it installs both packages, so builds here do it."""
    kept = dict(settings)
    if _EXTRA in kept:
        kept[_EXTRA] = {
            package: [entry for entry in entries if not _matches_runtime(entry)]
            for package, entries in kept[_EXTRA].items()
        }
    if "pip" in kept:
        kept["pip"] = without_runtime_matches(kept["pip"])
    return kept


def _matches_runtime(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("match-runtime") is True


def is_on(variable: str, otherwise: bool = False) -> bool:
    value = os.environ.get(variable)
    return value.lower() in TRUE if value else otherwise


def absolute(place: str, folder: Path) -> str:
    return place if "://" in place else str((folder / place).resolve())


def _honoured(table: Table, file: Path) -> Table:
    kept = {}
    for key, value in table.items():
        if key in _HONOURED and (key, value) != ("link-mode", _FRAGILE_LINKS):
            try:
                if not isinstance(value, _HONOURED[key]):
                    raise TypeError
                kept[key] = _placed(key, value, file)
            except (TypeError, KeyError) as error:
                raise UsageError(
                    f"`{key}` in {file} is not in the form that uv takes.",
                    "Correct it, or set UV_NO_CONFIG=1.",
                ) from error
    return kept


def _placed(key: str, value: Any, file: Path) -> Any:
    """A setting that no longer depends on which file holds it."""
    if key == "pip":
        return _honoured(value, file)
    if key in ("find-links", "extra-index-url"):
        return [absolute(place, file.parent) for place in value]
    if key == _EXTRA and not all(isinstance(entries, list) for entries in value.values()):
        raise TypeError
    if key == "index-url":
        return absolute(value, file.parent)
    if key == "index":
        indexes = [{**index, "url": absolute(index["url"], file.parent)} for index in value]
        # `exclude-newer = false` says that the index has no upload times. A date chooses versions.
        return [{k: v for k, v in i.items() if not (k == "exclude-newer" and v)} for i in indexes]
    return value


def _files() -> Iterator[tuple[Path, Table]]:
    """uv's settings files, the strongest first."""
    env = os.environ
    here = Path(env.get("UV_WORKING_DIR", "")).absolute()
    if chosen := env.get("UV_CONFIG_FILE"):
        if (table := settings_in(here / chosen)) is None:
            raise UsageError(f"UV_CONFIG_FILE names {chosen}, which can't be read as a uv.toml.")
        yield here / chosen, table
        return
    if is_on("UV_NO_CONFIG"):
        return
    asked = subprocess.run([find_uv_bin(), "workspace", "dir", "--no-config"], capture_output=True)
    root = (here / (os.fsdecode(asked.stdout[:-1]) or env.get("UV_PROJECT", ""))).resolve()
    project = [f / name for f in (root, *root.parents) for name in ("uv.toml", "pyproject.toml")]
    user = [Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "uv/uv.toml"]
    folders = [*(env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    system = [] if is_on("UV_NO_SYSTEM_CONFIG") else [Path(f) / "uv/uv.toml" for f in folders]
    for level in (project, user, system):
        for file in level:
            if (table := settings_in(file)) is not None:
                yield file, table
                break


def settings_in(file: Path) -> Table | None:
    try:
        table: Table = tomli.loads(file.read_text(encoding="utf-8"))
    except OSError:
        return None
    except ValueError as error:
        if file.name == "pyproject.toml":
            return None  # uv passes over a broken one too.
        raise UsageError(f"uv's settings in {file} are not valid TOML: {error}.") from error
    match table:
        case {"tool": {"uv": dict(own)}} if file.name == "pyproject.toml":
            return own
    return None if file.name == "pyproject.toml" else table
