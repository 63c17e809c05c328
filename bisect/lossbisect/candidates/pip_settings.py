"""A mirror that only pip knows of. uv reads none of pip's settings, which surprises many."""

from __future__ import annotations

import configparser
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from lossbisect.candidates.sources import Sources, without_credentials

_IN_UV = {"index-url": "UV_DEFAULT_INDEX", "extra-index-url": "UV_INDEX"}


def mirror_hint(sources: Sources) -> str:
    """Which variable gives uv the index that pip uses, if uv is left with its default one."""
    known = {without_credentials(index).rstrip("/") for index in sources.indexes if index}
    for option, variable in _IN_UV.items() if None in sources.indexes else ():
        origin, value = next(_values(option), ("", ""))
        urls = [without_credentials(url) for url in value.split()]
        if not known.issuperset(url.rstrip("/") for url in urls):
            login = ", with its login" if urls != value.split() else ""
            return (
                f"{origin} names an index for pip, but packages are fetched with uv, which doesn't "
                f"read it. Set {variable}='{' '.join(urls)}'{login}."
            )
    return ""


def _values(option: str) -> Iterator[tuple[str, str]]:
    """Where pip finds the option, and as what. The strongest comes first."""
    variable = "PIP_" + option.upper().replace("-", "_")
    if value := os.environ.get(variable):
        yield variable, value
    for section in ("install", "global"):
        for file in _files():
            parser = configparser.RawConfigParser(strict=False)
            with contextlib.suppress(configparser.Error, UnicodeError):
                parser.read(file)
                for key, value in parser.items(section):
                    if key.replace("_", "-") == option:
                        yield str(file), value


def _files() -> list[Path]:
    env, home = os.environ, Path.home()
    chosen = env.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    user = [Path(env.get("XDG_CONFIG_HOME") or home / ".config") / "pip", home / ".pip"]
    system = [Path(f) / "pip" for f in (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    folders = (Path(env.get("VIRTUAL_ENV") or sys.prefix), *user, Path("/etc"), *system)
    return [*([Path(chosen)] if chosen else []), *(folder / "pip.conf" for folder in folders)]
