"""Where uv looks for packages, read from the same variables and files as uv reads."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from lossbisect.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Sources:
    # In order of priority. None stands for the default index.
    indexes: tuple[str | None, ...] = (None,)
    find_links: tuple[str, ...] = ()
    offline: bool = False
    # uv stops at the first index that has a package, unless told to be "unsafe".
    merge_indexes: bool = False

    @property
    def identity(self) -> list[str | None]:
        """The same name and version may be other files elsewhere, so cache keys include this."""
        places = (*self.indexes, *self.find_links, os.environ.get("UV_TORCH_BACKEND"))
        return [place and without_credentials(place) for place in places]

    def local_files(self, project: str | None = None) -> list[tuple[str, int, int]]:
        """The name, size and time of the files in local sources, which can change in place."""
        prefix = "" if project is None else project.replace("-", "_") + "-"
        found = []
        for place in (*self.find_links, *self.indexes):
            folder = local_folder(place) if place else None
            if folder is not None and folder.is_dir():
                for file in folder.glob("*" if place in self.find_links else "*/*"):
                    if file.name.lower().startswith(prefix) and file.is_file():
                        found.append((file.name, file.stat().st_size, file.stat().st_mtime_ns))
        return sorted(found)

    def in_find_links(self, project: str) -> bool:
        return bool(replace(self, indexes=()).local_files(project))


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def local_folder(place: str) -> Path | None:
    if place.startswith("file:"):
        return Path(unquote(urlsplit(place).path))
    return None if "://" in place else Path(place)


def read_sources() -> Sources:
    env = os.environ
    first = [*env.get("UV_INDEX", "").split(), *env.get("UV_EXTRA_INDEX_URL", "").split()]
    extra = [_with_login(entry) for entry in first]
    default = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")
    default = default and _with_login(default)
    links = [
        _absolute(link, Path.cwd()) for link in env.get("UV_FIND_LINKS", "").split(",") if link
    ]
    flags: dict[str, Any] = {}
    for folder, table in _configuration():
        settings = {**table, **table.get("pip", {})}
        flags = {**settings, **flags}
        links += [_absolute(link, folder) for link in settings.get("find-links", [])]
        for index in settings.get("index", []):
            url = _with_login(f"{index.get('name', '')}={_absolute(index.get('url', ''), folder)}")
            if index.get("format") == "flat":
                links.append(url)
            elif index.get("default"):
                default = default or url
            elif not index.get("explicit"):
                extra.append(url)
        extra += settings.get("extra-index-url", [])
        default = default or settings.get("index-url")
    strategy = env.get("UV_INDEX_STRATEGY") or flags.get("index-strategy", "")
    return Sources(
        indexes=() if flags.get("no-index") else (*extra, default or None),
        find_links=tuple(links),
        offline=_is_on(env["UV_OFFLINE"]) if "UV_OFFLINE" in env else bool(flags.get("offline")),
        merge_indexes=strategy.startswith("unsafe"),
    )


def _is_on(value: str) -> bool:
    return value.lower() in ("1", "true", "yes", "on", "y", "t")


def _absolute(place: str, folder: Path) -> str:
    return place if "://" in place else str((folder / place).resolve())


def _with_login(entry: str) -> str:
    """The address of a `NAME=URL` entry, with the login that uv takes from its variables."""
    named = re.fullmatch(r"([\w.-]*)=(.*)", entry)
    name, url = named.groups() if named else ("", entry)
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    if name and (user or password):
        return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
    return _absolute(url, Path.cwd())


def _configuration() -> list[tuple[Path, dict[str, Any]]]:
    """uv's settings files, the strongest first."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [(Path(chosen).parent, _table(Path(chosen)) or {})]
    if _is_on(os.environ.get("UV_NO_CONFIG", "")):
        return []
    here = Path.cwd()
    project = [f / name for f in (here, *here.parents) for name in ("uv.toml", "pyproject.toml")]
    user = [Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "uv/uv.toml"]
    shared = [*os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"), "/etc"]
    found = []
    for level in (project, user, [Path(folder) / "uv/uv.toml" for folder in shared]):
        for file in level:
            if (table := _table(file)) is not None:
                found.append((file.parent, table))
                break
    return found


def _table(file: Path) -> dict[str, Any] | None:
    try:
        table: dict[str, Any] = tomllib.loads(file.read_text(encoding="utf-8"))
    except OSError:
        return None
    except ValueError as error:
        if file.name == "pyproject.toml":
            return None  # uv passes over a broken one too.
        raise UsageError(f"uv's settings in {file} are not valid TOML: {error}.") from error
    return table.get("tool", {}).get("uv") if file.name == "pyproject.toml" else table
