"""Calling uv, and telling a candidate that can't be had from trouble that will pass."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomli_w
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from lossbisect.candidates.sources import INDEX_VARIABLES, defined_indexes
from lossbisect.candidates.uv_settings import (
    Table,
    absolute,
    honoured_settings,
    honoured_variables,
    merge,
    without_runtime_matches,
)
from lossbisect.errors import SetupError, Untestable, UsageError
from lossbisect.readers.sources import LOGIN

_PASSING = re.compile(
    r"No space left|File too large|Disk quota|Failed to (fetch|download `)|Request failed"
    r"|error sending request|error decoding response body|Received some unexpected"
    r"|Unsupported `Content-Type`|Git operation failed"
    r"|timed out|network (was|connectivity is) disabled|\b(401|403) (Unauthorized|Forbidden)"
    r"|Permission denied|Cannot allocate memory|Failed to write|Read-only file system",
    re.IGNORECASE,
)
_NO_NETWORK = re.compile(r"(?i)client error \(Connect\)|network (was|connectivity is) disabled")
# How uv begins an error that is about the packages. Its exit codes don't tell: they differ between
# its versions, and 1 also stands for an index that is down.
_ABOUT_PACKAGES = re.compile(
    r"^\s*(error:|\u00d7) (No solution|Failed to (download and build|build|install|read `\w)"
    r"|Failed to (resolve dependencies for|determine installation plan)"
    r"|Requirements contain conflicting|Requested package name|Distribution not found)",
    re.MULTILINE,  # A build's own output, errors and all, can come first.
)
# A mirror can withhold or lose one file, and go on listing it.
_REFUSED_FILE = re.compile(r"\.(whl|tar\.gz|zip)\b.* client error \((403|404|410) ")
# Not a file, since the settings may hold a password.
_SETTINGS_PIPE = "/dev/stdin"
_running: set[subprocess.Popen[str]] = set()


class Unreachable(SetupError):
    """There is no network, or uv is set to do without."""


class NoWheel(Untestable):
    """A release that is needed has no wheel for this Python and platform."""

    # Its package, if uv names one release.
    package: str | None = None


class NeedsSource(NoWheel):
    """Nothing fits without an sdist of one of these packages."""

    packages: tuple[str, ...] = ()


class Undated(Untestable):
    """A date made uv pass over these packages, whose index gives no upload times."""

    packages: tuple[str, ...] = ()


class BuildFailed(Untestable):
    """A package's build backend ran, and failed."""

    # All that uv and the build printed.
    output = ""
    # The name and version, if it is a release.
    release: tuple[str, str] | None = None


def stop_all() -> None:
    """End the calls of other threads, so that an interrupt doesn't wait for a download."""
    for process in list(_running):
        process.kill()


def uv(
    *arguments: str | Path,
    variables: Mapping[str, str] | None = None,
    settings: Table | None = None,
    indexes: Sequence[Table] = (),
    only_first: bool = False,
) -> str:
    """uv's output. Raises `Untestable` for a fact about the packages, else `SetupError`.

    `indexes` come before the user's own. With `only_first`, a package that the first of them has
    is looked for nowhere else.
    """
    table, env = without_runtime_matches(honoured_settings()), honoured_variables()
    if indexes:
        # Variables outrank a file, so the user's indexes all move into the file.
        table = merge(table.pop("pip", {}), table)
        own = defined_indexes(table)
        if table.pop("no-index", False):
            own = [{"name": "none", "url": os.devnull, "default": True, "explicit": True}]
        table["index"] = [*indexes, *({k: v for k, v in i.items() if v != ""} for i in own)]
        table = {k: v for k, v in table.items() if k not in ("index-url", "extra-index-url")}
        env = {name: value for name, value in env.items() if name not in INDEX_VARIABLES}
    if only_first:
        links = [
            *filter(None, env.pop("UV_FIND_LINKS", "").split(",")),
            *table.pop("find-links", ()),
        ]
        table["index"] += [{"url": absolute(link, Path.cwd()), "format": "flat"} for link in links]
        env["UV_INDEX_STRATEGY"] = "first-index"
    toml = tomli_w.dumps({**table, **(settings or {})})
    options = ("--color=never", "--no-progress", f"--config-file={_SETTINGS_PIPE}")
    with subprocess.Popen(
        [find_uv_bin(), *options, *map(str, arguments)],
        env={**env, "UV_NO_WRAP": "1", **(variables or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as done:
        _running.add(done)
        try:
            stdout, stderr = done.communicate(toml)
        finally:
            done.kill()
            _running.discard(done)
    # This is only a warning where uv found a way around them, such as a much older release.
    if files := re.findall(
        r"([\w.-]+?)-\d[^-\s]*(?:-\S*\.whl)?`? is missing an upload date", stderr
    ):
        undated = Undated(f"The index gives no upload time for {files[0]}.")
        undated.packages = tuple(sorted(set(map(canonicalize_name, files))))
        raise undated
    if done.returncode != 0:
        if wrong := re.search(r"Hash mismatch for `([^`]+)`", stderr):
            raise UsageError(
                f"The file of {LOGIN.sub('', wrong[1])} doesn't have the stated hash.",
                "Name the index that it was locked from, or renew the hashes.",
            )
        raise _failure(done.returncode, stderr)
    return stdout


def _failure(code: int, stderr: str) -> SetupError:
    start = re.search(r"^\s*(error:|\u00d7)", stderr, re.MULTILINE)
    error, *hints = re.split(r"^\s*hint:", stderr[start.start() if start else 0 :], flags=re.M)
    cause = _one_line(error)
    if _REFUSED_FILE.search(" ".join(error.split())):
        return Untestable(cause, "If the index refuses other files too, check its login.")
    if code < 0 or _PASSING.search(stderr) or not _ABOUT_PACKAGES.search(stderr):
        # Of a refused login or a disabled network, the error itself says only "not found".
        told = [line for line in map(_one_line, hints) if _PASSING.search(line)]
        return (Unreachable if _NO_NETWORK.search(stderr) else SetupError)(
            " ".join(["uv failed:", cause, *told]),
            "Check the network, uv's index settings and the free disk (`lossbisect doctor`), "
            "then run the same command again. It resumes.",
        )
    if failed := re.search(r"^.*Failed to (?:download and )?build `", stderr, re.MULTILINE):
        return _build_failure(stderr[: failed.start()], stderr[failed.start() :])
    if unbuilt := re.findall(r"[Ww]heels are required for `([^`]+)`", stderr):
        needs_source = NeedsSource(cause, build_hint(unbuilt[0]))
        needs_source.packages = tuple(unbuilt)
        lacking: NoWheel = needs_source
    elif re.search(r"ha(s|ve) no wheels", stderr):
        lacking = NoWheel(cause)
    else:
        return Untestable(cause)
    if release := re.search(r"([\w.-]+)==\S+ has no (?:usable )?wheels", cause):
        lacking.package = release[1]
    return lacking


def _build_failure(before: str, report: str) -> Untestable:
    """`uv build` prints the build's own output before its report, and other commands inside."""
    printed = re.sub(r"(?m)^\s*(Building|Using|Resolved|warning:) .*", "", before)
    # The build's two streams arrive in either order, so its last line may not be the cause.
    errors = re.findall(r"(?im)^.*(?:error|exception):.*\n", printed)[-3:]
    cause = _one_line(re.split(r"(?m)^\s*hint:", report)[0] + ("".join(errors) or printed))
    if "Failed to resolve requirements" in report:
        return Untestable(cause)
    error = BuildFailed(cause)
    error.output = before + report
    if named := re.match(r".*? `([\w.-]+)==([^`]+)`", report):
        error.release = named[1], named[2]
    return error


def build_hint(package: str) -> str:
    return f"{package} has no wheel that fits. --build {package} builds it."


def _one_line(text: str) -> str:
    words = re.sub(r"^\s*(error:|cause:|[\u00d7\u2500-\u25b6]+)", "", text, flags=re.MULTILINE)
    line = LOGIN.sub("", " ".join(words.split())).replace(_SETTINGS_PIPE, "uv's settings")
    line = re.sub("No solution found when resolving dependencies:? ", "No solution: ", line)
    return line if len(line) <= 700 else f"{line[:250]} ... {line[-450:]}"
