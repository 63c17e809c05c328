"""The files around a probe that say where packages come from, though no option names them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from lossbisect.candidates.origins import Origins
from lossbisect.candidates.uv_settings import Table, is_on, settings_in
from lossbisect.environments import project
from lossbisect.environments.pythons import own_python
from lossbisect.environments.resolve import name_of
from lossbisect.environments.stated import applying
from lossbisect.errors import UsageError
from lossbisect.readers.environments import read_statements
from lossbisect.readers.pins import parse_requirement
from lossbisect.readers.sources import address, requirements_in, statements_in
from lossbisect.runs.advice import WELL_KNOWN
from lossbisect.runs.probe import Probe, header_of

# The weakest comes first.
_FILES = (
    *("environment.y*ml", "requirements/*.txt", "requirements?*.txt", "requirements.txt"),
    *("pylock.toml", "poetry.lock", "uv.lock"),
)


def nearby_settings(probe: Probe) -> Iterator[tuple[Table, Path]]:
    """Each in the form of a pyproject.toml, and with its folder. The weakest comes first."""
    for folder in _folders(probe):
        yield project.settings_of(folder), folder
        if not is_on("UV_NO_CONFIG") and (table := settings_in(folder / "uv.toml")):
            yield {"tool": {"uv": table}}, folder
    yield from ((header_of(script), script.parent) for script in probe.scripts)


def state_nearby(probe: Probe, origins: Origins, words: Sequence[str]) -> None:
    """A file among the command line's `words` is left to speak for itself."""
    if is_on("UV_NO_SOURCES"):
        return
    named = [(Path.cwd() / re.sub(r"^(--[\w-]+=)?(env:)?", "", word)) for word in words]
    for folder in _folders(probe):
        for path in (path for pattern in _FILES for path in sorted(folder.glob(pattern))):
            if path.is_file() and path not in named:
                _state_file(path, origins)
    for settings, folder in nearby_settings(probe):
        state_addresses(requirements_in(settings), origins)
        stated = statements_in(settings, folder)
        origins.state(s for s in stated if s.source.url not in origins.sources.find_links)


def state_addresses(requirements: Iterable[str], origins: Origins) -> None:
    """A well-known package's releases stay within reach, since they are no stranger's."""
    valid = [] if is_on("UV_NO_SOURCES") else list(filter(parse_requirement, requirements))
    for text in applying(valid, own_python()):
        if (url := Requirement(text).url) and name_of(text) not in WELL_KNOWN.values():
            origins.state([address(name_of(text), url)])


def _state_file(path: Path, origins: Origins) -> None:
    try:
        file = read_statements(path)
    except UsageError as error:
        raise UsageError(
            f"{path.name} may say where your packages come from. {error.message}",
            f"{error.hint} UV_NO_SOURCES=1 sets the file aside.",
        ) from error
    origins.state(file.sources)
    state_addresses(file.requirements, origins)
    for name, version, hashes in file.hashes:
        origins.state_hashes(name, version, hashes)


def _folders(probe: Probe) -> list[Path]:
    starts = dict.fromkeys((*probe.folders, *(script.parent for script in probe.scripts)))
    return list(dict.fromkeys(f for s in starts for f in (*project.stating_folders(s), s)))
