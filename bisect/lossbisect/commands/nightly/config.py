"""The list of checks: lossbisect.toml, or [tool.lossbisect] in pyproject.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli

from lossbisect.commands.nightly import keys
from lossbisect.commands.nightly.starter import check_for
from lossbisect.commands.options import Options
from lossbisect.errors import UsageError
from lossbisect.readers.text import read_text
from lossbisect.readers.versions import (
    BareWord,
    GitWord,
    ReleaseWord,
    looks_like_release,
    read_spelling,
)
from lossbisect.storage import digest

OWN_FILE, PYPROJECT = Path("lossbisect.toml"), Path("pyproject.toml")
RELEASES = ("latest", "pre-releases")
MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Check:
    name: str
    # As `run` takes it, with its prefix: "release:4.35.1" or "git:HASH".
    baseline: str
    # One of `RELEASES`, or a branch.
    follow: str
    options: Options
    # `options` as they would be typed after `lossbisect run`, in the configuration's folder.
    words: tuple[str, ...]
    # A digest of what is measured. Nights under other settings say nothing about this check.
    settings: str


@dataclass(frozen=True)
class Config:
    path: Path
    checks: tuple[Check, ...]

    @property
    def default_out(self) -> Path:
        return self.path.parent / "results" / "nightly"

    def named(self, names: Collection[str]) -> tuple[Check, ...]:
        """These checks, or all of them if there are no names."""
        keys.refuse_unknown(
            names, [check.name for check in self.checks], f"{self.path} has no check"
        )
        return tuple(check for check in self.checks if not names or check.name in names)


def read_config(given: str | Path | None = None) -> Config:
    """Without a path, lossbisect.toml in the working directory, or else pyproject.toml."""
    path = Path(given) if given else next(filter(os.path.lexists, (OWN_FILE, PYPROJECT)), None)
    start = "`lossbisect nightly init` writes a starter file, and --config names one elsewhere."
    if path is None:
        raise UsageError(f"There is no {OWN_FILE} or {PYPROJECT} here.", start)
    table = _own_table(path) or {}
    keys.refuse_unknown(
        table, ["checks"], f"{path} has an unknown key", "Keys go under [[checks]]."
    )
    tables = table.get("checks")
    if not tables:
        raise UsageError(f"{path} lists no checks.", start)
    if not isinstance(tables, list) or not all(isinstance(one, dict) for one in tables):
        raise UsageError(
            f"`checks` in {path} is not a list of tables.",
            "Start each check with [[checks]], or [[tool.lossbisect.checks]] in pyproject.toml.",
        )
    checks: dict[str, Check] = {}
    for number, one in enumerate(tables, 1):
        try:
            check = _check(one, path.parent.absolute())
            # Each name is a folder, and some file systems ignore case.
            if checks.setdefault(check.name.lower(), check) is not check:
                raise UsageError(f"The name {check.name} is taken.", "Give each check its own.")
        except UsageError as error:
            raise UsageError(f"{path}, check {number}: {error.message}", error.hint) from error
    return Config(path, tuple(checks.values()))


def init(path: str | Path | None = None) -> Path:
    """Write a starter configuration, and return its path. Never replaces or hides another."""
    if path is None and os.path.isfile(PYPROJECT) and _own_table(PYPROJECT) is not None:
        raise UsageError(f"{PYPROJECT} already has [tool.lossbisect].", "Add checks there.")
    path = Path(path or OWN_FILE)
    starter = files(__package__).joinpath("templates/starter.toml").read_text("utf-8")
    if own := check_for(path.absolute().parent):
        starter = f"{starter.partition('[[checks]]')[0]}[[checks]]\n{own}"
    if path.name == PYPROJECT.name:
        starter = starter.replace("[[checks]]", "[[tool.lossbisect.checks]]")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(starter)
    except FileExistsError as error:
        raise UsageError(f"{path} exists already.", "Edit it, or give another --config.") from error
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.", "Check the path.") from error
    return path


def _own_table(path: Path) -> dict[str, Any] | None:
    text = read_text(path, MAX_BYTES)
    try:
        # As numbers, 4.40 and 3.10 would be 4.4 and 3.1.
        document = tomli.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}.",
            'Text and versions take straight quotes, as in baseline = "4.35.1".',
        ) from error
    if path.name != PYPROJECT.name and "tool" not in document:
        return document
    tools = document.get("tool")
    table = tools.get("lossbisect") if isinstance(tools, dict) else None
    return table if isinstance(table, dict) else None


_NOT_MEASURED = (
    "name",
    "baseline",
    "timeout",
    "max-runs",
    "max-time",
    "explain",
    "advice",
    "reduce",
    "seeds",
)


def _check(table: dict[str, Any], folder: Path) -> Check:
    values = keys.read_values(table)
    for key, example in (("name", "my-check"), ("baseline", "4.35.1")):
        if key not in values:
            raise UsageError(f"It has no `{key}`.", f'Add a line such as {key} = "{example}".')
    if not re.fullmatch(r"\w[\w.-]{0,59}", values["name"]):
        raise UsageError(
            f"The name {values['name']!r} can't be a folder's.",
            "Use up to 60 letters, digits, dots, dashes and underscores.",
        )
    if "probe" in values and "cmd" in values:
        raise UsageError("`probe` and `cmd` both name the probe.", "Keep one of them.")
    options = _options(values, folder)
    follow = _follow(values.get("follow", "latest"), options.repo)
    measured = {key: value for key, value in values.items() if key not in _NOT_MEASURED}
    return Check(
        values["name"],
        _baseline(values["baseline"], follow, options),
        follow,
        options,
        tuple(keys.command_line(values)),
        digest(measured | {"follow": follow}),
    )


def _options(values: dict[str, Any], folder: Path) -> Options:
    def beside(path: str) -> Path:
        return folder / os.path.expanduser(path)

    fields = keys.as_fields(values)
    fields["requirement_files"] = [beside(path) for path in values.get("with-file", ())]
    # The rest are paths or else names: "auto", a URL, "3.11", a program on PATH.
    if values.get("repo", "auto") != "auto" and ":" not in values["repo"]:
        fields["repo"] = str(beside(values["repo"]))
    for key in ("python", "base"):
        if key in values and ("/" in values[key] or os.path.exists(beside(values[key]))):
            fields[key] = str(beside(values[key]))
    return Options(**fields, folder=folder)


def _follow(word: str, repo: str | None) -> str:
    spellings = {"latest": "latest", "prerelease": "pre-releases", "prereleases": "pre-releases"}
    if known := spellings.get(re.sub("[-_ ]", "", word.lower())):
        return known
    if repo is None:
        raise UsageError(
            f"follow = {word!r} is neither latest nor pre-releases.",
            'To follow a branch, add repo = "URL_OR_PATH".',
        )
    return word.removeprefix("git:")


def _baseline(word: str, follow: str, options: Options) -> str:
    match read_spelling(word, options.package):
        case BareWord(text) if not looks_like_release(text) and options.repo:
            kind = "git"
        case BareWord(text) | ReleaseWord(text) if looks_like_release(text):
            kind = "release"
        case GitWord(text, None) if options.repo:
            kind = "git"
        case _:
            raise UsageError(
                f"The baseline {word!r} is neither a release nor a revision of `repo`.",
                "Give a version, or a hash or a tag with `repo`. Environments go in `with-file`.",
            )
    if text in (follow, "HEAD") or text.lower() == "latest" or text.lower().endswith((".x", ".*")):
        raise UsageError(
            f"The baseline {word!r} would move by itself.", "Give one version, hash or tag."
        )
    return f"{kind}:{text}"
