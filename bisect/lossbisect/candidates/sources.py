"""Where uv looks for packages, read from the same variables and files as uv reads."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from lossbisect.candidates import pip_settings
from lossbisect.candidates.uv_settings import (
    TRUE,
    Table,
    absolute,
    honoured_settings,
    is_on,
    merge,
    runtime_matches,
)
from lossbisect.candidates.waiting import Waiting, read_waiting
from lossbisect.readers.sources import LOGIN, NO_INDEX, Statement

INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX_URL")


@dataclass(frozen=True)
class Sources:
    # In order of priority. None stands for the default index.
    indexes: tuple[str | None, ...] = (None,)
    find_links: tuple[str, ...] = ()
    offline: bool = False
    # uv stops at the first index that has a package, unless told to be "unsafe".
    merge_indexes: bool = False
    # Those of the indexes that are one list of files, with no page for each project.
    flat: tuple[str, ...] = ()
    # Those with `exclude-newer = false`, whose upload times are absent or mean nothing.
    undated: tuple[str, ...] = ()
    # (index, HTTP status) where that status means "not here".
    ignored_statuses: tuple[tuple[str, int], ...] = ()
    torch_backend: str | None = None
    insecure_hosts: tuple[str, ...] = ()
    system_certificates: bool = False
    # (package, an installed package that it is built against), from `match-runtime`.
    runtime_matches: frozenset[tuple[str, str]] = frozenset()
    waiting: Waiting = field(default_factory=Waiting)
    # The addresses of all indexes that have a login, with it.
    logins: tuple[str, ...] = field(default=(), repr=False)
    # The places that pip's settings name, and uv's don't.
    from_pip: tuple[Statement, ...] = ()

    @property
    def identity(self) -> list[str | None]:
        """The same name and version may be other files elsewhere, so cache keys include this."""
        places = (*self.indexes, *self.find_links, self.torch_backend)
        merged = ["merged"] if self.merge_indexes and len(self.indexes) > 1 else []
        undated = [f"undated {without_credentials(index)}" for index in self.undated]
        return [*(place and without_credentials(place) for place in places), *merged, *undated]

    def local_files(self, project: str | None = None) -> list[tuple[str, int, int]]:
        """The signatures of the files in local sources, which can change in place."""
        start = "" if project is None else "[-_.]".join(project.split("-")) + r"-\d"
        found = []
        for place in (*self.find_links, *self.indexes):
            folder = local_folder(place) if place else None
            if folder is not None and folder.is_dir():
                for file in folder.glob("*" if place in (*self.find_links, *self.flat) else "*/*"):
                    if re.match(start, file.name.lower()):
                        found += file_signature(str(file))
        return sorted(found)

    def ignores(self, url: str, status: int) -> bool:
        return any(
            status == ignored and f"{url}/".startswith(f"{index.rstrip('/')}/")
            for index, ignored in self.ignored_statuses
        )

    def is_insecure(self, url: str) -> bool:
        """Whether the user has turned off the check of this host's certificate."""
        parts = urlsplit(url)
        names = ("*", parts.hostname, f"{parts.hostname}:{parts.port}")
        hosts = (host.removeprefix(f"{parts.scheme}://") for host in self.insecure_hosts)
        return any(host.partition("/")[0] in names for host in hosts)


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def local_folder(place: str) -> Path | None:
    if place.startswith("file:"):
        return Path(unquote(urlsplit(place).path))
    return None if "://" in place else Path(place)


def file_signature(place: str | None) -> list[tuple[str, int, int]]:
    """The name, size and time of change of the local file at this path or URL, if there is one."""
    file = local_folder(place) if place else None
    if file is None or not file.is_file():
        return []
    # Not the time of modification, which `cp -p` and reproducible builds keep.
    return [(file.name, file.stat().st_size, file.stat().st_ctime_ns)]


def read_sources(nearby: Iterable[Table] = ()) -> Sources:
    """`nearby` are further tables of uv's settings, which may set a waiting period."""
    env = os.environ
    general = honoured_settings()
    settings = merge(general.get("pip", {}), general)
    defined = defined_indexes(settings)
    extra = [index for index in defined if not index.get("default")]
    defaults = [index for index in defined if index.get("default")]
    default: Table = defaults[0] if defaults else {"url": None}
    searched = [] if settings.get("no-index") else [*extra, default]
    searched = [index for index in searched if not index.get("explicit")]
    links = [absolute(link, Path.cwd()) for link in env.get("UV_FIND_LINKS", "").split(",") if link]
    strategy = env.get("UV_INDEX_STRATEGY") or settings.get("index-strategy", "")
    system = bool(settings.get("system-certs", settings.get("native-tls")))
    insecure = (*env.get("UV_INSECURE_HOST", "").split(), *settings.get("allow-insecure-host", []))
    links += settings.get("find-links", [])
    known = {
        LOGIN.sub("", url or "").rstrip("/") for url in (*(i["url"] for i in searched), *links)
    }
    from_pip = [s for s in pip_settings.statements() if s.source.url.rstrip("/") not in known]
    if pip_settings.value("no-index").lower() in TRUE and not defaults:
        from_pip.append(Statement(NO_INDEX, is_main=True))
    return Sources(
        indexes=tuple(index["url"] for index in searched),
        find_links=tuple(links),
        offline=is_on("UV_OFFLINE", settings.get("offline", False)),
        merge_indexes=strategy.startswith("unsafe"),
        flat=tuple(index["url"] for index in searched if index.get("format") == "flat"),
        undated=tuple(index["url"] for index in searched if index.get("exclude-newer") is False),
        ignored_statuses=tuple(
            (index["url"], status)
            for index in searched
            for status in index.get("ignore-error-codes", [])
        ),
        torch_backend=env.get("UV_TORCH_BACKEND") or settings.get("torch-backend"),
        insecure_hosts=tuple(map(str, insecure)),
        system_certificates=is_on("UV_SYSTEM_CERTS", is_on("UV_NATIVE_TLS", system)),
        runtime_matches=frozenset(runtime_matches(settings)),
        waiting=read_waiting(nearby),
        logins=tuple(index["url"] for index in defined if LOGIN.search(index["url"])),
        from_pip=() if settings.get("no-index") else tuple(from_pip),
    )


def defined_indexes(settings: Table) -> list[Table]:
    """Each as an `[[index]]` table, in uv's order. Of two with one name, the first stands."""
    env = os.environ
    defined = [
        *_entries([env.get("UV_DEFAULT_INDEX", "")], default=True),
        *_entries(env.get("UV_INDEX", "").split()),
        *_entries(env.get("UV_EXTRA_INDEX_URL", "").split()),
        *_entries([env.get("UV_INDEX_URL", "")], default=True),
        *settings.get("index", []),
        *_entries(settings.get("extra-index-url", [])),
        *_entries([settings.get("index-url", "")], default=True),
    ]
    unique: dict[object, Table] = {}
    for position, index in enumerate(defined):
        unique.setdefault(index.get("name") or position, {**index, "url": _with_login(index)})
    return list(unique.values())


def _entries(texts: list[str], default: bool = False) -> list[Table]:
    """Tables for addresses that may be written `NAME=URL`."""
    tables = []
    for text in filter(None, texts):
        named = re.fullmatch(r"([\w.-]*)=(.*)", text)
        name, url = named.groups() if named else ("", text)
        tables.append({"name": name, "url": absolute(url, Path.cwd()), "default": default})
    return tables


def _with_login(index: Table) -> str:
    """The index's address, with the login that uv takes from its variables."""
    name, url = str(index.get("name", "")), str(index["url"])
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    if not (name and (user or password)):
        return url
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return without_credentials(url).replace("://", f"://{login}@", 1)
