"""uv.lock, poetry.lock and pylock.toml, which cover every platform at once."""

import copy
import functools
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import tomli
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from lossbisect.errors import UsageError
from lossbisect.readers import uv_lock
from lossbisect.readers.pins import LOCAL, Pins, parse_requirement, release_in

Entry = dict[str, Any]
_PYTHONS = tuple(f"3.{minor}" for minor in range(8, 20))
_WHEEL_PLATFORM = "macosx" if sys.platform == "darwin" else "linux"
_ELSEWHERE = "Ignored, being locked only for other platforms"
# Poetry and pip don't record which extras and groups were installed, so all of them count.
_EXTRA = re.compile(
    r"""extra ?[=!]= ?["'][^"']*["']|["'][\w.-]*["'] (?:not )?in (?:extras|dependency_groups)"""
)


def read_lock(text: str, path: Path, pins: Pins) -> None:
    try:
        lock = tomli.loads(text)
        supported = lock.get("requires-python") or lock.get("metadata", {}).get("python-versions")
        pythons = _allowed(supported) or _PYTHONS
        if len(pythons) == 1:
            pins.set_python(pythons[0])
        entries = lock.get("package") or lock.get("packages") or []
        for entry in entries:
            if "+" in entry.get("version", "") and (index := _index_of(entry)):
                pins.add_index(entry["name"], index, path)
        if project := uv_lock.project_in(lock):
            choices = {
                one: copy.deepcopy(pins) for one in uv_lock.torch_choices(lock, path, project)
            }
            pins.alternatives = {f"the {kind} {name}": p for (kind, name), p in choices.items()}
            for choice, under in ((None, pins), *choices.items()):
                for line in uv_lock.export(text, path, project, under, choice):
                    _add_exported(line, pythons, str(path), under)
        else:
            _read(entries, pythons, str(path), pins)
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a lock file as uv, Poetry or pip writes it: {str(error)[:200]}",
            "Copy the whole file again, or export it as requirements.",
        ) from error


def _index_of(entry: Entry) -> str | None:
    """As uv, Poetry and pylock.toml name it."""
    source = entry.get("source", {})
    legacy = source.get("url") if source.get("type") == "legacy" else None
    index: str | None = source.get("registry") or legacy or entry.get("index")
    return index


def _add_exported(line: str, pythons: tuple[str, ...], place: str, pins: Pins) -> None:
    wanted, _, marker = line.partition(" ; ")
    if not any(_holds(marker, python) for python in pythons):
        pins.note(_ELSEWHERE, wanted.partition("==")[0])
    elif parse_requirement(wanted):
        pins.add_text(wanted, place, _still_open(marker))
    elif release := release_in(wanted):
        pins.add_text(f"{release[0]} @ file:{quote(wanted)}", place, _still_open(marker))
    else:
        pins.note(LOCAL, wanted.removeprefix("-e "))


def _still_open(marker: str) -> str:
    """Of a marker that can hold here. The platform is known by now, and Python's version isn't."""
    return marker if "_version" in marker else ""


def _read(entries: list[Entry], pythons: tuple[str, ...], source: str, pins: Pins) -> None:
    copies = Counter(_name(entry) for entry in entries)
    unneeded = {python: _unneeded(entries, python) for python in pythons}
    taken: dict[str, set[str]] = defaultdict(set)
    # Old Poetry locks list a package's versions oldest first, with no markers.
    for entry in reversed(entries):
        name, marker = _name(entry), _marker(entry)
        usable = [p for p in pythons if _holds(marker, p) and (marker or name not in unneeded[p])]
        usable = usable if _has_build(entry) else []
        if marker and usable:
            _add(entry, _still_open(marker), source, pins)
            continue
        if copies[name] > 1:
            allowed = set(_allowed(entry.get("python-versions"))) - taken[name]
            usable = [python for python in usable if python in allowed]
            taken[name].update(usable)
        if not usable:
            pins.note(_ELSEWHERE, name)
            continue
        some = " or ".join(f'python_version == "{python}"' for python in usable)
        _add(entry, "" if len(usable) == len(pythons) else some, source, pins)


def _name(entry: Entry) -> str:
    return canonicalize_name(entry["name"])


def _allowed(specifier: str | None) -> tuple[str, ...]:
    try:
        allowed = SpecifierSet(specifier or "")
    except ValueError:
        return _PYTHONS
    return tuple(p for p in _PYTHONS if any(f"{p}.{patch}" in allowed for patch in range(30)))


def _marker(entry: Entry) -> str:
    found = entry.get("marker") or entry.get("markers") or entry.get("resolution-markers") or []
    if isinstance(found, dict):
        # Poetry gives a marker for each group that has one.
        found = list(found.values()) if set(entry.get("groups", ())) <= set(found) else []
    parts = [found] if isinstance(found, str) else found
    text = parts[0] if len(parts) == 1 else " or ".join(f"({part})" for part in parts)
    return _without_extras(text)


def _without_extras(marker: str) -> str:
    return _EXTRA.sub('python_version >= "3"', marker)


def _unneeded(entries: list[Entry], python: str) -> set[str]:
    """Poetry 1 marks the ways to a package, and it is left out when all of them are closed."""
    ways: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for entry in entries:
        needs = entry.get("dependencies")
        for name, options in needs.items() if isinstance(needs, dict) else ():
            for option in options if isinstance(options, list) else [options]:
                marker = option.get("markers") if isinstance(option, dict) else None
                ways[canonicalize_name(name)].append((_name(entry), _holds(marker, python)))
    # Poetry 2 marks each package itself.
    names = {_name(entry) for entry in entries if "groups" not in entry} & set(ways)
    closed: set[str] = set()
    while more := {
        name
        for name in names - closed
        if all(parent in closed or not holds for parent, holds in ways[name])
    }:
        closed |= more
    return closed


@functools.lru_cache(maxsize=4096)
def _holds(marker: str | None, python: str) -> bool:
    """On this platform, with an early or a late patch release of this Python."""
    facts = ({"python_version": python, "python_full_version": f"{python}.{n}"} for n in (0, 99))
    return not marker or any(map(Marker(_without_extras(marker)).evaluate, facts))


def _has_build(entry: Entry) -> bool:
    """False when there are only wheels, all for other systems."""
    files = entry.get("wheels") or entry.get("files") or []
    named = [file.get("file") or file.get("url") or file.get("name") or "" for file in files]
    return (
        "sdist" in entry
        or not named
        or any(
            not n.endswith(".whl") or n.endswith("any.whl") or _WHEEL_PLATFORM in n for n in named
        )
    )


def _add(entry: Entry, marker: str, place: str, pins: Pins) -> None:
    name, source, vcs = _name(entry), entry.get("source", {}), entry.get("vcs", {})
    if source.get("type") == "git":
        revision = source.get("resolved_reference") or source.get("reference", "")
        pins.add_git(name, source["url"], revision, source.get("subdirectory", ""), place, marker)
    elif vcs.get("type") == "git" and "url" in vcs:
        pins.add_git(name, vcs["url"], vcs["commit-id"], vcs.get("subdirectory", ""), place, marker)
    elif "version" not in entry or "directory" in (*entry, source.get("type")):
        pins.note(LOCAL, name)
    else:
        if "archive" in entry or (
            source and "registry" not in source and source.get("type") != "legacy"
        ):
            pins.note("Taken from the index, not from the file that is named", name)
        pins.pin(name, entry["version"], place, marker)
