"""The one place that starts git."""

import contextlib
import functools
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lossbisect.errors import SetupError

# The first that takes settings from GIT_CONFIG_COUNT. An older one would silently go without ours.
OLDEST = (2, 31)
# How long a server may stay silent.
STALL_SECONDS = 120
_INSTALL = "Install git {}.{} or newer.".format(*OLDEST)
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
# Left alone, a partial clone fetches missing objects one by one.
_NO_LAZY_FETCH = {"GIT_NO_LAZY_FETCH": "1"}
# Older gits ignore that variable, but not this one.
_NO_NETWORK = {"GIT_ALLOW_PROTOCOL": "none"}
# We write packed-refs and clear stale locks ourselves, which a reftable would ignore.
_PLAIN_REFS = {"GIT_DEFAULT_REF_FORMAT": "files"}
_NO_CONFIGURATION = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    # For the user's attributes file, and for git 2.31, which lacks the variable above.
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
}


class GitFailed(SetupError):
    """git ran, and exited with an error."""

    def __init__(self, message: str, hint: str = "", status: int = 128) -> None:
        super().__init__(message, hint)
        self.status = status


class GitKilled(SetupError):
    """Not a GitFailed, which callers may take for the answer "there is none"."""

    signal = 0


def run_git(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    network: bool = False,
    settings: Mapping[str, str] | None = None,
    configured: bool = True,
) -> bytes:
    """What git prints. `settings` travel in the environment, out of sight of `ps`.

    Unless `configured`, the user's and the system's configuration and attributes don't apply.
    """
    program, inherited = _installed(os.environ.get("PATH"))
    variables = {**_NO_PROMPTS, **_NO_LAZY_FETCH, **_PLAIN_REFS}
    variables |= {} if configured else _NO_CONFIGURATION
    variables |= {} if network else _NO_NETWORK
    chosen = {**_SETTINGS, **(_patience(folder) if network else {}), **(settings or {})}
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0) if configured else 0
    for key, value in chosen.items():
        variables |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
        count += 1
    variables["GIT_CONFIG_COUNT"] = str(count)
    # GitPython can add variables but not remove them.
    unset = [word for name in inherited if name in os.environ for word in ("-u", name)]
    command = [*(["env", *unset] if unset else []), program, "-C", str(folder), *arguments]
    return _output(command, variables, stdin)


def _patience(folder: Path) -> dict[str, str]:
    """By itself, git waits for a silent server for ever."""
    settings = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": str(STALL_SECONDS)}
    own_ssh = run_git(folder, "config", "--default=", "--get", "core.sshCommand").strip()
    if not own_ssh and "GIT_SSH" not in os.environ:
        settings["core.sshCommand"] = (
            f"ssh -o ConnectTimeout={STALL_SECONDS} -o ServerAliveInterval={STALL_SECONDS // 4}"
        )
    return settings


@functools.cache
def _installed(search_path: str | None) -> tuple[str, set[str]]:
    """The git to start, checked once for each PATH, and the variables to keep from it."""
    try:
        from git import Git

        version, local = Git("/").version_info, Git("/").rev_parse("--local-env-vars").split()
    except Exception as error:  # Without git, GitPython's own error types may not import.
        raise SetupError("Searching commits needs git.", _INSTALL) from error
    if version < OLDEST:
        raise SetupError("git {}.{} is too old for searching commits.".format(*version), _INSTALL)
    # A hook or `git bisect run` passes these on. They describe the user's repository, not ours.
    inherited = {*local, "GIT_NAMESPACE", "GIT_QUARANTINE_PATH", "GIT_ATTR_SOURCE"}
    return Git.GIT_PYTHON_GIT_EXECUTABLE or "git", inherited - {"GIT_CONFIG_COUNT"}


def _output(command: list[str], variables: Mapping[str, str], stdin: str) -> bytes:
    from git import Git

    execute: Any = Git().execute
    handle = execute(
        command,
        as_process=True,
        istream=subprocess.PIPE,
        env=variables,
        # Without a terminal, ssh can't ask for a password either.
        start_new_session=True,
    )
    process: subprocess.Popen[bytes] = handle.proc
    try:
        output, complaint = process.communicate(os.fsencode(stdin))
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        raise
    if process.returncode < 0:
        killed = GitKilled(
            f"git was ended by signal {-process.returncode}.",
            "Check the free memory, then run the same command again. It resumes.",
        )
        killed.signal = -process.returncode
        raise killed
    if process.returncode:
        lines = complaint.decode(errors="replace").strip().splitlines()
        message = " ".join(lines[:6]) or f"git exited with {process.returncode}."
        raise GitFailed(message, status=process.returncode)
    return output
