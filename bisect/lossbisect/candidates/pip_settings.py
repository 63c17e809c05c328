"""pip's settings, none of which uv reads."""

from __future__ import annotations

import configparser
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from lossbisect.readers.sources import Statement, statement


def value(option: str) -> str:
    """What `pip install` would take for the option."""
    return next(_values(option), "").strip()


def statements() -> Iterator[Statement]:
    for option in ("find-links", "extra-index-url", "index-url"):
        for place in value(option).split():
            yield statement(place, Path.cwd(), flat=option == "find-links")


def _values(option: str) -> Iterator[str]:
    """The strongest comes first."""
    if text := os.environ.get("PIP_" + option.upper().replace("-", "_")):
        yield text
    for section in ("install", "global"):
        for file in _files():
            parser = configparser.RawConfigParser(strict=False)
            with contextlib.suppress(configparser.Error, UnicodeError):
                parser.read(file)
                for key, text in parser.items(section):
                    if key.replace("_", "-").removeprefix("--") == option:
                        yield text


def _files() -> list[Path]:
    env, home = os.environ, Path.home()
    chosen = env.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    user = [Path(env.get("XDG_CONFIG_HOME") or home / ".config") / "pip", home / ".pip"]
    if chosen and os.path.exists(chosen):
        user = []
    system = [Path(f) / "pip" for f in (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    folders = (Path(env.get("VIRTUAL_ENV") or sys.prefix), *user, Path("/etc"), *system)
    return [*([Path(chosen)] if chosen else []), *(folder / "pip.conf" for folder in folders)]
