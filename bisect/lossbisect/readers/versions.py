"""Versions and revisions as people type them."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from lossbisect.errors import UsageError

MAX_WORD = 4096
_NAMED = re.compile(r"([A-Za-z][\w.-]*)?(?:\[[\w, -]*\])?\s*(===?|[<>~!]=|[<>=]|@(?= ?git\+))(.*)")
_SERIES = re.compile(r"v?([0-9]{1,9}(?:\.[0-9]{1,9}){0,3})\.[x*]")
_GIT_URL = re.compile(r"([a-z]+://[^/]*|[\w.-]+@[\w.-]+:|)([^@]*)(?:@(.*))?", re.DOTALL)


@dataclass(frozen=True)
class ReleaseWord:
    text: str


@dataclass(frozen=True)
class GitWord:
    revision: str
    url: str | None = None


@dataclass(frozen=True)
class PathWord:
    path: Path


@dataclass(frozen=True)
class BareWord:
    """A release, a path or a revision: the caller finds out which of them exists."""

    text: str


Spelling = ReleaseWord | GitWord | PathWord | BareWord


def read_spelling(word: str, package: str) -> Spelling:
    word = word.strip()
    if not word or len(word) > MAX_WORD or "\0" in word:
        raise UsageError(
            f"{word[:40]!r} is not a version.", "Give a release, a git revision or a file's path."
        )
    if word.startswith(("git+", "git://")):
        return _git(word)
    prefix, colon, rest = (part.strip() for part in word.partition(":"))
    prefix = prefix.lower()
    if colon and prefix in ("release", "git", "env"):
        if not rest:
            raise UsageError(f"Nothing follows {word!r}.", f"Write it as {prefix}:VALUE.")
        if prefix == "env":
            return PathWord(Path(os.path.expanduser(rest)))
        if prefix == "git":
            return _git(rest) if "://" in rest else GitWord(_revision(rest))
        return _named(rest, package) or ReleaseWord(rest)
    return _named(word, package) or BareWord(word)


def _named(word: str, package: str) -> ReleaseWord | GitWord | None:
    """`transformers == 4.36.0` and its kin."""
    match = _NAMED.fullmatch(word)
    if not match:
        return None
    name, operator, rest = match[1], match[2], match[3].strip()
    is_ours = not name or canonicalize_name(name) == canonicalize_name(package)
    # A file may well be called `lr=0.1.txt`.
    if operator == "=" and not (is_ours and looks_like_release(rest)):
        return None
    if not is_ours:
        raise UsageError(
            f"{word!r} names {name}, but the package that varies is {package}.",
            f"Add --package {name}, or hold it fixed with --with.",
        )
    if operator == "@":
        return _git(rest)
    if operator.strip("=") or not rest:
        raise UsageError(f"{word!r} is not one release.", f"Name one, as in {package}==VERSION.")
    return ReleaseWord(rest)


def _git(word: str) -> GitWord:
    match = _GIT_URL.fullmatch(word.removeprefix("git+").partition("#")[0])
    if not match or not match[2] or match[0].startswith("-"):
        raise UsageError("That git address names no repository.", "Write it as git+URL@REVISION.")
    return GitWord(_revision(match[3] or "HEAD"), match[1] + match[2])


def _revision(text: str) -> str:
    if text.startswith("-"):
        raise UsageError(f"{text!r} is not a git revision.", "Give a hash, a tag or a branch.")
    return text


def looks_like_release(text: str) -> bool:
    text = text.strip().lower()
    if text == "latest" or _SERIES.fullmatch(text):
        return True
    # Short hashes such as 9829418 and 1234b56 are valid versions too.
    return _version(text) is not None and not re.fullmatch(r"[0-9a-f]{7,}", text)


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:
        return None


def choose_release(
    text: str, versions: Sequence[Version], yanked: Collection[Version], package: str
) -> tuple[Version, str | None]:
    """The release that `text` means, and a note whenever that took a choice."""
    known = sorted(versions)
    if not known:
        raise UsageError(f"The index has no release of {package}.", "Check --package.")
    word = text.strip().lower()
    if word == "latest":
        chosen = _preferred(known, yanked)[-1]
        return chosen, f"Took {text} as {package} {chosen}, the newest release."
    series = _SERIES.fullmatch(word)
    wanted = _version(series[1] if series else word)
    if wanted is None:
        raise UsageError(
            f"{text!r} is not a version of {package}.",
            f"The newest are {_listed(_preferred(known, yanked)[-3:])}. "
            "For a branch or a commit, add --repo.",
        )
    members = [v for v in known if (*v.release, 0, 0)[: len(wanted.release)] == wanted.release]
    if series:
        if not members:
            raise _unknown(text, wanted, known, package)
        chosen = _preferred(members, yanked)[-1]
        return chosen, f"Took {text} as {package} {chosen}, the newest of that series."
    public = Version(wanted.public)
    is_short = len(wanted.release) < 3 and wanted.public == wanted.base_version
    found = [v for v in known if v == wanted] or [v for v in known if v == public]
    if not found and not (is_short and members):
        raise _unknown(text, public, known, package)
    chosen = (found or _preferred(members, yanked))[0]
    notes = []
    if wanted.local and not chosen.local:
        notes.append(f"Took {text} as {package} {chosen}: the index has no +{wanted.local} build.")
    elif chosen.release != wanted.release:
        notes.append(f"Took {text} as {package} {chosen}.")
        if chosen != _preferred(members, yanked)[-1]:
            notes.append(f"For the newest of that series, write {wanted.base_version}.x.")
    if chosen in yanked:
        notes.append(f"{package} {chosen} was yanked from the index; it still installs.")
    return chosen, " ".join(notes) or None


def _preferred(versions: list[Version], yanked: Collection[Version]) -> list[Version]:
    finals = [v for v in versions if not v.is_prerelease]
    return [v for v in finals if v not in yanked] or finals or versions


def _unknown(text: str, wanted: Version, known: list[Version], package: str) -> UsageError:
    finals = _preferred(known, ())
    nearest = [v for v in finals if v < wanted][-1:] + [v for v in finals if v > wanted][:1]
    if wanted.is_devrelease:
        return UsageError(
            f"{package} {text} is a build from source, which the index doesn't hold.",
            f"Use a neighbouring release ({_listed(nearest)}), or give the commit, with --repo.",
        )
    return UsageError(f"{package} has no release {text}.", f"Nearest: {_listed(nearest)}.")


def _listed(versions: list[Version]) -> str:
    return ", ".join(map(str, versions))
