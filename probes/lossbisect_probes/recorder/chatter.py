"""Telling what the packages under test print of their own accord from what the probe prints."""

from __future__ import annotations

import sys
from types import FrameType

from lossbisect_probes.recorder.imports import is_probe_code
from lossbisect_probes.recorder.journal import Journal

_MOST_TEXTS = 5000


def watch(journal: Journal) -> None:
    settings = journal.settings
    prefixes = tuple(root + name for root in settings.installed for name in settings.modules)
    seen: set[str] = set()

    def is_chatter(frame: FrameType | None) -> bool:
        """With no code of the user's on the stack, the package is itself the program."""
        in_package = False
        while frame is not None:
            file = frame.f_code.co_filename
            if file.startswith(prefixes):
                in_package = True
            elif is_probe_code(settings, file) and not file.startswith("<"):
                return in_package and file.endswith(".py")
            frame = frame.f_back
        return False

    def write(text: str) -> int:
        count: int = original(text)
        if text not in seen and len(seen) < _MOST_TEXTS and is_chatter(sys._getframe(1)):
            seen.add(text)
            journal.write("chatter", text=text[:20_000])
        return count

    if sys.stdout is not None:
        original = sys.stdout.write
        sys.stdout.write = write  # type: ignore[method-assign]
