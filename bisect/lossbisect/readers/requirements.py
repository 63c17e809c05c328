"""Requirements files and `pip freeze`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.pins import LOCAL, Pins, parse_requirement, release_in, shown
from lossbisect.readers.text import as_displayed, read_text

MAX_ENVIRONMENT_BYTES = 32 << 20
MAX_FILES = 100
_OPTION = re.compile(r"(--[a-z-]+|-[a-zA-Z])[\s=]*(.*)")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
_PATH = re.compile(r"[./~\\]|[A-Za-z]:[\\/]|file:|[\w.-]+/|[^@]*\.(?:whl|tar\.gz|zip)$")
# What comes along when a terminal or an issue is copied.
PASTED = re.compile(r"```|[$>%!] ?\w|\(\S{1,80}\) |\[notice\]|WARNING|DEPRECATION|Using Python|<")


def read_requirements(text: str, path: Path, pins: Pins) -> None:
    constraints = Pins()
    _Reader(constraints, {os.path.realpath(path)}).read(text, path, pins)
    pins.constrain(constraints, str(path))


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines with their continuations joined and their comments and hashes removed."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            joined = re.split(r"\s--(?:hash|config-settings|global-option)", "".join(parts))[0]
            if joined.strip():
                yield number - len(parts) + 1, joined.strip()
            parts = []


class _Reader:
    def __init__(self, constraints: Pins, seen: set[str]) -> None:
        self._constraints = constraints
        self._seen = seen

    def read(self, text: str, path: Path, pins: Pins) -> None:
        for number, line in logical_lines(text):
            place = f"{path}, line {number}"
            option = _OPTION.fullmatch(line)
            if option is None:
                _add(line, place, pins)
            elif option[1] in ("-r", "--requirement"):
                self._include(option[2], path, place, pins)
            elif option[1] in ("-c", "--constraint"):
                self._include(option[2], path, place, self._constraints)
            elif option[1] in ("-e", "--editable"):
                if option[2].startswith("git+"):
                    _add(option[2], place, pins)
                else:
                    pins.note(LOCAL, line)
            elif option[1] in _INDEX_OPTIONS and "\0" not in option[2]:
                pins.add_index("", option[2].strip("\"'"), path)
                pins.note("Used only for versions with a local tag, such as +cu118", option[1])
            else:
                pins.note("Ignored pip's options", option[1])

    def _include(self, name: str, parent: Path, place: str, pins: Pins) -> None:
        if "://" in name or "\0" in name:
            raise UsageError(
                f"{place}: {shown(name)!r} is not a local file.", "Save it, and name the copy."
            )
        path = parent.parent / name.strip("\"'")
        try:
            real = os.path.realpath(path)
        except ValueError:
            real = str(path)
        if real in self._seen:
            return
        self._seen.add(real)
        if len(self._seen) > MAX_FILES:
            raise UsageError(f"{place}: past the limit of {MAX_FILES} files.", "Merge them.")
        try:
            text = as_displayed(read_text(path, MAX_ENVIRONMENT_BYTES))
        except UsageError as error:
            raise UsageError(f"{place}: {error.message}", error.hint) from error
        self.read(text, path, pins)


def _add(line: str, place: str, pins: Pins) -> None:
    if re.match(r"(?:git\+\w+|https?)://", line):
        egg = re.search(r"[#&]egg=([\w.-]+)", line)
        release = release_in(line)
        if egg or release:
            line = f"{egg[1] if egg else release and release[0]} @ {line}"
        elif line.startswith("git+"):
            name = re.split("[@#]", line.split("/", 4)[-1])[0].rstrip("/").rpartition("/")[2]
            pins.note("Named after its repository", name.removesuffix(".git"))
            line = f"{name.removesuffix('.git')} @ {line}"
    elif _PATH.match(line):
        pins.note(LOCAL, line)
        return
    requirement = parse_requirement(line.removeprefix("- ").removeprefix("* "))
    if requirement and requirement.name.lower() == "python":
        pins.set_python(str(requirement.specifier).lstrip("="))
    elif requirement:
        pins.add(requirement, place)
    elif PASTED.match(line) or not (pins or re.match(r"\S+ ?[=<>~@]|\S+\s+v?\d\S*$", line)):
        pins.note("Ignored, not being a requirement", line)
    else:
        raise UsageError(
            f"{place}: {shown(line)!r} is not a requirement.",
            "Write it as NAME==VERSION, or start the line with # to leave it out.",
        )
