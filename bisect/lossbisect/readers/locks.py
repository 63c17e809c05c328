"""uv.lock, poetry.lock and pylock.toml, which cover every platform at once."""

import copy
import functools
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import tomli
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from lossbisect.errors import UsageError
from lossbisect.readers import uv_lock
from lossbisect.readers.pins import PUBLIC_FILE, Pins, parse_requirement, release_in
from lossbisect.readers.sources import PUBLIC, Statement, statement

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
            # Old Poetry locks keep the files apart.
            entry.setdefault("files", lock.get("metadata", {}).get("files", {}).get(entry["name"]))
            _state(entry, path.parent, pins)
        if project := uv_lock.project_in(lock):
            choices = {
                one: copy.deepcopy(pins) for one in uv_lock.torch_choices(lock, path, project)
            }
            pins.alternatives = {f"the {kind} {name}": p for (kind, name), p in choices.items()}
            for choice, under in ((None, pins), *choices.items()):
                for line in uv_lock.export(text, path, project, under, choice):
                    _add_exported(line, pythons, path, under)
        else:
            _read(entries, pythons, path, pins)
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a lock file as uv, Poetry or pip writes it: {str(error)[:200]}",
            "Copy the whole file again, or export it as requirements.",
        ) from error


def _state(entry: Entry, folder: Path, pins: Pins) -> None:
    """Where an entry comes from, and its hashes, as uv, Poetry and pylock.toml give them."""
    name, version, source = _name(entry), entry.get("version", ""), entry.get("source", {})
    legacy = source.get("url") if source.get("type") == "legacy" else None
    if index := source.get("registry") or legacy or entry.get("index"):
        # uv records a folder or a page of files as a registry too.
        is_folder = "://" not in index and not (folder / index / name).is_dir()
        flat = is_folder or index.endswith(".html")
        pins.sources.append(statement(index, folder, flat, package=name, version=version))
    elif not source and any(
        PUBLIC_FILE.search(f.get("url", "")) or "file" in f for f in _files(entry)
    ):
        pins.sources.append(Statement(PUBLIC, package=name, version=version))
    hashes = [file["hash"] for file in _files(entry) if file.get("hash")]
    hashes += [":".join(pair) for file in _files(entry) for pair in file.get("hashes", {}).items()]
    pins.add_hashes(name, _address(entry, folder) or version, hashes)


def _files(entry: Entry) -> list[Entry]:
    others = (entry[key] for key in ("sdist", "archive") if key in entry)
    return [*entry.get("wheels", ()), *(entry.get("files") or ()), *others]


def _address(entry: Entry, folder: Path) -> str | None:
    """The one file that an entry is installed from, if it names no index."""
    source = entry.get("source", {})
    if "index" in entry or "registry" in source or source.get("type") in ("legacy", "git"):
        return None
    files = [source] if source else _files(entry)
    places = [place for file in files if (place := file.get("url") or file.get("path"))]
    # Among several platforms' wheels, the hashes tell whether the user's index has the same.
    fitting = [place for place in places if len(places) == 1 or place.endswith("-none-any.whl")]
    if not fitting or PUBLIC_FILE.search(fitting[0]):
        return None
    inside = source.get("subdirectory") or entry.get("archive", {}).get("subdirectory")
    url: str = fitting[0] if "://" in fitting[0] else (folder / fitting[0]).resolve().as_uri()
    return f"{url}#subdirectory={inside}" if inside else url


def _add_exported(line: str, pythons: tuple[str, ...], path: Path, pins: Pins) -> None:
    place = str(path)
    wanted, _, marker = line.partition(" ; ")
    if not any(_holds(marker, python) for python in pythons):
        pins.note(_ELSEWHERE, wanted.partition("==")[0])
    elif "://" not in wanted and (release := release_in(wanted)):
        url = (path.parent / wanted).resolve().as_uri()
        pins.add_text(f"{release[0]} @ {url}", place, _still_open(marker))
    elif parse_requirement(wanted):
        pins.add_text(wanted, place, _still_open(marker))
    else:
        pins.leave_out_local(wanted.removeprefix("-e "), path.parent)


def _still_open(marker: str) -> str:
    """Of a marker that can hold here. The platform is known by now, and Python's version isn't."""
    return marker if "_version" in marker else ""


def _read(entries: list[Entry], pythons: tuple[str, ...], path: Path, pins: Pins) -> None:
    copies = Counter(_name(entry) for entry in entries)
    unneeded = {python: _unneeded(entries, python) for python in pythons}
    taken: dict[str, set[str]] = defaultdict(set)
    # Old Poetry locks list a package's versions oldest first, with no markers.
    for entry in reversed(entries):
        name, marker = _name(entry), _marker(entry)
        usable = [p for p in pythons if _holds(marker, p) and (marker or name not in unneeded[p])]
        usable = usable if _has_build(entry) else []
        if marker and usable:
            _add(entry, _still_open(marker), path, pins)
            continue
        if copies[name] > 1:
            allowed = set(_allowed(entry.get("python-versions"))) - taken[name]
            usable = [python for python in usable if python in allowed]
            taken[name].update(usable)
        if not usable:
            pins.note(_ELSEWHERE, name)
            continue
        some = " or ".join(f'python_version == "{python}"' for python in usable)
        _add(entry, "" if len(usable) == len(pythons) else some, path, pins)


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


def _add(entry: Entry, marker: str, path: Path, pins: Pins) -> None:
    place = str(path)
    name, source, vcs = _name(entry), entry.get("source", {}), entry.get("vcs", {})
    if source.get("type") == "git":
        revision = source.get("resolved_reference") or source.get("reference", "")
        pins.add_git(name, source["url"], revision, source.get("subdirectory", ""), place, marker)
    elif vcs.get("type") == "git" and "url" in vcs:
        pins.add_git(name, vcs["url"], vcs["commit-id"], vcs.get("subdirectory", ""), place, marker)
    elif "directory" in (*entry, source.get("type")):
        pins.leave_out_local(name)
    elif address := _address(entry, path.parent):
        pins.add_text(f"{name} @ {address}", place, marker)
    elif "version" in entry:
        pins.pin(name, entry["version"], place, marker)
    else:
        pins.leave_out_local(name)
