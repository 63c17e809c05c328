"""The names and strings that may go into a draft: those that the libraries' own source has."""

from __future__ import annotations

import re
import sys
from typing import Any

from lossbisect_probes.draft import LIBRARIES

# A quoted word, or a name that is assigned or annotated.
_WORD = re.compile(r"""["']([A-Za-z][\w.:-]{0,39})["']|\b([A-Za-z]\w{0,49})(?: ?=|: )""", re.ASCII)


class Words:
    def __init__(self, installed: tuple[str, ...]) -> None:
        self._installed = installed
        self._read: set[str] = set()
        self._words: set[str] = set()
        self._stand_ins: dict[str, str] = {}

    def is_library(self, module: object) -> bool:
        """By where it lies too, since a module of the user's may have a library's name."""
        if not isinstance(module, str) or module.partition(".")[0] not in LIBRARIES:
            return False
        return _file_of(module).startswith(self._installed)

    def is_public(self, word: object) -> bool:
        if not isinstance(word, str):
            return False
        if word not in self._words:
            for module in filter(self.is_library, sys.modules.keys() - self._read):
                self._read.add(module)
                if (path := _file_of(module)).endswith(".py"):
                    with open(path, encoding="utf-8", errors="replace") as file:
                        self._words.update(a or b for a, b in _WORD.findall(file.read()))
        return word in self._words

    def stand_in(self, word: str) -> str:
        """Such as "name2", and the same each time."""
        return self._stand_ins.setdefault(word, f"name{len(self._stand_ins) + 1}")

    def import_of(self, thing: Any) -> tuple[str, str] | None:
        """The shortest module that offers a library's class or function, and its name there."""
        name, home = getattr(thing, "__name__", "_"), getattr(thing, "__module__", "")
        if name.startswith("_") or not self.is_library(home):
            return None
        parts = home.split(".")
        modules = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
        offering = (m for m in modules if getattr(sys.modules.get(m), name, None) is thing)
        return next(((module, name) for module in offering), None)


def _file_of(module: str) -> str:
    # Through __dict__, because a lazy module imports on any attribute access.
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
