"""What a user's file says about where its packages come from."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

LOGIN = re.compile(r"(?<=://)[^/\s]{1,1000}@|\?\S+")
# The local tag of a public package's build for some hardware, as in torch 2.1.2+cu118.
HARDWARE = r"(?:cpu|xpu|cu\d+|rocm[\d.]+)"


@dataclass(frozen=True)
class Origin:
    """An index, or a folder or page of files. Its address holds no login, so it may be stored."""

    url: str
    # It is one list of files, with no page for each project.
    flat: bool = False

    @property
    def holds_builds(self) -> bool:
        """Whether it is one of torch's indexes, or the like: builds of public packages."""
        return bool(re.search(rf"[/+]({HARDWARE}|torch_stable)(\.html|/)?$", self.url))


# The public index, or the mirror that stands in for it.
PUBLIC = Origin("")
# What `--no-index` puts in its place.
NO_INDEX = Origin(os.devnull, flat=True)
# A project on this machine, in place of any release.
LOCAL = Origin("a local folder")


@dataclass(frozen=True)
class Statement:
    source: Origin
    # The address as it was written, with any login.
    written: str = field(default="", repr=False)
    # Empty for any package, and for any version.
    package: str = ""
    version: str = ""
    # It replaces the public index, as `--index-url` does.
    is_main: bool = False
    # It is one file, repository or folder, and so has no list of releases.
    is_address: bool = False


def statement(place: str, folder: Path, flat: bool = False, **more: Any) -> Statement:
    place = place.strip("\"'")
    if "://" not in place:
        place = os.path.abspath(folder / os.path.expanduser(place.removeprefix("file:")))
    url = LOGIN.sub("", place) if "://" in place else place
    return Statement(Origin(url if flat else url.rstrip("/"), flat), place, **more)


def address(name: str, url: str = "") -> Statement:
    """Without a URL, the package is a local folder."""
    source = Origin(LOGIN.sub("", url)) if url else LOCAL
    return Statement(source, url, canonicalize_name(name), is_address=True)


def statements_in(settings: dict[str, Any], folder: Path) -> Iterator[Statement]:
    """The indexes of a pyproject.toml or of a script's header, and its packages' own sources."""
    uv, poetry, pdm = (settings.get("tool", {}).get(tool, {}) for tool in ("uv", "poetry", "pdm"))
    indexes = {}
    for index in (*uv.get("index", ()), *poetry.get("source", ()), *pdm.get("source", ())):
        flat = index.get("format") == "flat" or index.get("type") == "find_links"
        # Poetry gives the public index no address.
        stated = statement(index["url"], folder, flat) if "url" in index else Statement(PUBLIC)
        indexes[index.get("name")] = stated
        if not index.get("explicit") and index.get("priority") != "explicit":
            yield stated
    for url in filter(None, (*uv.get("extra-index-url", ()), uv.get("index-url"))):
        yield statement(url, folder)
    yield from (statement(place, folder, flat=True) for place in uv.get("find-links", ()))
    for name, choices in {**poetry.get("dependencies", {}), **uv.get("sources", {})}.items():
        for choice in _applying(choices):
            if index := choice.get("index") or choice.get("source"):
                # An index that the file doesn't define has none of its packages.
                stated = indexes.get(index) or statement(index, folder)
                yield Statement(stated.source, stated.written, canonicalize_name(name))
            elif choice.keys() & {"url", "git", "path", "workspace"}:
                yield address(name, _url_of(choice, folder))


def requirements_in(settings: dict[str, Any]) -> list[str]:
    """All that a pyproject.toml or a script's header may ask for, in any extra or group."""
    own = settings.get("project", settings)
    extras, groups = own.get("optional-dependencies", {}), settings.get("dependency-groups", {})
    lists = (*extras.values(), *groups.values(), own.get("dependencies", ()))
    return [text for texts in lists for text in texts if isinstance(text, str)]


def _url_of(choice: dict[str, Any], folder: Path) -> str:
    url: str = choice.get("url", "")
    if "git" in choice:
        revision = choice.get("rev") or choice.get("tag") or choice.get("branch")
        url = git_address(choice["git"], revision or "")
    elif choice.get("path", "").endswith((".whl", ".tar.gz", ".zip")):
        url = (folder / choice["path"]).resolve().as_uri()
    inside = choice.get("subdirectory")
    return f"{url}#subdirectory={inside}" if url and inside else url


def git_address(url: str, revision: str) -> str:
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    return f"git+{url}@{revision}" if revision else f"git+{url}"


def _applying(choices: Any) -> list[dict[str, Any]]:
    """A list gives a source for each platform."""
    tables = [c for c in (choices if isinstance(choices, list) else [choices]) if type(c) is dict]
    return [
        table for table in tables if "marker" not in table or Marker(table["marker"]).evaluate()
    ]
