"""Calling uv, and telling a candidate that can't be had from trouble that will pass."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin

from lossbisect.candidates.sources import without_credentials
from lossbisect.errors import SetupError, Untestable

_PASSING = re.compile(
    r"No space left|File too large|Disk quota|Failed to (fetch|download `)|Request failed"
    r"|error sending request"
    r"|timed out|network (was|connectivity is) disabled|\b(401|403) (Unauthorized|Forbidden)"
    r"|Permission denied|Cannot allocate memory|Failed to write|Read-only file system",
    re.IGNORECASE,
)
# These would send an install somewhere else, or make it pass over a choice made here.
_OVERRIDDEN = ("VIRTUAL_ENV", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_COMPILE_BYTECODE", "PYTHONPATH")
_running: set[subprocess.Popen[str]] = set()


def stop_all() -> None:
    """End the calls of other threads, so that an interrupt doesn't wait for a download."""
    for process in list(_running):
        process.kill()


def uv(*arguments: str | Path, variables: Mapping[str, str] | None = None) -> str:
    """uv's output. Raises `Untestable` for a fact about the packages, else `SetupError`."""
    env = {name: value for name, value in os.environ.items() if name not in _OVERRIDDEN}
    with subprocess.Popen(
        [find_uv_bin(), "--color=never", "--no-progress", *map(str, arguments)],
        env={**env, **(variables or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as done:
        _running.add(done)
        try:
            stdout, stderr = done.communicate()
        finally:
            done.kill()
            _running.discard(done)
    if done.returncode == 0:
        return stdout
    cause = _cause(stderr)
    if done.returncode < 0 or _PASSING.search(stderr):
        raise SetupError(
            f"uv failed: {cause}",
            "Check the network, uv's index settings and the free disk (`lossbisect doctor`), "
            "then run the same command again. It resumes.",
        )
    unbuilt = re.search(r"[Ww]heels are required for `([^`]+)`", stderr)
    hint = (
        f"{unbuilt[1]} has no wheel that fits. --build {unbuilt[1]} builds it." if unbuilt else ""
    )
    raise Untestable(cause, hint)


def _cause(stderr: str) -> str:
    start = re.search(r"^\s*(error:|\u00d7)", stderr, re.MULTILINE)
    text = re.split(r"^\s*hint:", stderr[start.start() if start else 0 :], flags=re.MULTILINE)[0]
    words = re.sub(r"^\s*(error:|cause:|[\u00d7\u2500-\u25b6]+)", "", text, flags=re.MULTILINE)
    line = without_credentials(" ".join(words.split())).replace(
        "No solution found when resolving dependencies ", "No solution: "
    )
    return line if len(line) <= 700 else f"{line[:250]} ... {line[-450:]}"
