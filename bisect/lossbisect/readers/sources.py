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


def statement(place: str, folder: Path, flat: bool = False, **more: Any) -> Statement:
    place = place.strip("\"'")
    if "://" not in place:
        place = os.path.abspath(folder / os.path.expanduser(place.removeprefix("file:")))
    url = LOGIN.sub("", place) if "://" in place else place
    return Statement(Origin(url if flat else url.rstrip("/"), flat), place, **more)


def statements_in(settings: dict[str, Any], folder: Path) -> Iterator[Statement]:
    """The indexes of a pyproject.toml or of a script's header, and the packages tied to them."""
    uv, poetry = (settings.get("tool", {}).get(tool, {}) for tool in ("uv", "poetry"))
    indexes = {}
    for index in (*uv.get("index", ()), *poetry.get("source", ())):
        # Poetry gives the public index no address.
        stated = indexes[index.get("name")] = (
            statement(index["url"], folder, index.get("format") == "flat")
            if "url" in index
            else Statement(PUBLIC)
        )
        if not index.get("explicit") and index.get("priority") != "explicit":
            yield stated
    for name, choices in {**poetry.get("dependencies", {}), **uv.get("sources", {})}.items():
        for choice in _applying(choices):
            if index := choice.get("index") or choice.get("source"):
                # An index that the file doesn't define has none of its packages.
                stated = indexes.get(index) or statement(index, folder)
                yield Statement(stated.source, stated.written, canonicalize_name(name))


def addresses_in(settings: dict[str, Any], folder: Path) -> Iterator[tuple[str, str]]:
    """Each package that `[tool.uv.sources]` takes from a repository or a file, and its address."""
    for name, choices in settings.get("tool", {}).get("uv", {}).get("sources", {}).items():
        for choice in _applying(choices):
            url = choice.get("url")
            if "git" in choice:
                revision = choice.get("rev") or choice.get("tag") or choice.get("branch")
                url = git_address(choice["git"], revision or "")
            elif choice.get("path", "").endswith((".whl", ".tar.gz", ".zip")):
                url = (folder / choice["path"]).resolve().as_uri()
            if url:
                inside = choice.get("subdirectory")
                yield canonicalize_name(name), f"{url}#subdirectory={inside}" if inside else url


def git_address(url: str, revision: str) -> str:
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url.removeprefix("git+"))
    return f"git+{url}@{revision}" if revision else f"git+{url}"


def _applying(choices: Any) -> list[dict[str, Any]]:
    """A list gives a source for each platform."""
    tables = [c for c in (choices if isinstance(choices, list) else [choices]) if type(c) is dict]
    return [
        table for table in tables if "marker" not in table or Marker(table["marker"]).evaluate()
    ]
