"""Requirements files and `pip freeze`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.pins import Pins, parse_requirement, release_in, shown
from lossbisect.readers.sources import NO_INDEX, Statement, statement
from lossbisect.readers.text import as_displayed, read_text

MAX_ENVIRONMENT_BYTES = 32 << 20
MAX_FILES = 100
_OPTION = re.compile(r"(--[a-z-]+|-[a-zA-Z])[\s=]*(.*)")
_PER_REQUIREMENT = re.compile(r"\s--(?:hash|config-settings|global-option)")
_PATH = re.compile(r"[./~\\]|[A-Za-z]:[\\/]|file:|[\w.-]+/|[^@]*\.(?:whl|tar\.gz|zip)$")
# What comes along when a terminal or an issue is copied.
PASTED = re.compile(r"```|[$>%!] ?\w|\(\S{1,80}\) |\[notice\]|WARNING|DEPRECATION|Using Python|<")


def read_requirements(text: str, path: Path, pins: Pins) -> None:
    constraints = Pins()
    _Reader(constraints, {os.path.realpath(path)}).read(text, path, pins)
    pins.constrain(constraints, str(path))


def logical_lines(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Lines with their continuations joined and their comments removed, and each one's hashes."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            whole = "".join(parts)
            if joined := _PER_REQUIREMENT.split(whole)[0].strip():
                yield number - len(parts) + 1, joined, re.findall(r"\s--hash[= ]\s*(\S+)", whole)
            parts = []


class _Reader:
    def __init__(self, constraints: Pins, seen: set[str]) -> None:
        self._constraints = constraints
        self._seen = seen

    def read(self, text: str, path: Path, pins: Pins) -> None:
        for number, line, hashes in logical_lines(text):
            line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda v: os.environ.get(v[1]) or v[0], line)
            place = f"{path}, line {number}"
            option = _OPTION.fullmatch(line)
            if option is None:
                _add(line, place, pins, path.parent, hashes)
            elif option[1] in ("-r", "--requirement"):
                self._include(option[2], path, place, pins)
            elif option[1] in ("-c", "--constraint"):
                self._include(option[2], path, place, self._constraints)
            elif option[1] in ("-e", "--editable"):
                if option[2].startswith("git+"):
                    _add(option[2], place, pins, path.parent, hashes)
                else:
                    pins.leave_out_local(line, path.parent)
            else:
                _read_options(line, place, pins, path.parent)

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


def _read_options(line: str, place: str, pins: Pins, folder: Path) -> None:
    """One line may hold several."""
    for name, value in (
        m.groups() for part in re.split(r"\s+(?=-)", line) if (m := _OPTION.fullmatch(part))
    ):
        is_main = name in ("-i", "--index-url", "--pypi-url", "--default-index")
        if name == "--no-index":
            pins.sources.insert(0, Statement(NO_INDEX, is_main=True))
        elif not is_main and name not in ("--extra-index-url", "--index", "-f", "--find-links"):
            pins.note("Ignored pip's options", name)
        elif not value or not value.isprintable():
            raise UsageError(f"{place}: {name} has no address.", "Give one, or remove the line.")
        else:
            if is_main:  # The last one stands.
                pins.sources = [s for s in pins.sources if not s.is_main or s.source == NO_INDEX]
            # pip looks for a folder beside the file, and then where it is run.
            start = folder if os.path.exists(folder / value.strip("\"'")) else Path.cwd()
            flat = name in ("-f", "--find-links")
            pins.sources.append(statement(value, start, flat, is_main=is_main))


def _add(line: str, place: str, pins: Pins, folder: Path, hashes: list[str]) -> None:
    file = re.fullmatch(r"(?:([\w.,\[\]-]+) ?@ ?)?([^:@;]+)", line)
    if file and (release := release_in(file[2])):
        start = folder if os.path.exists(folder / file[2]) else Path.cwd()
        line = f"{file[1] or release[0]} @ {Path(os.path.abspath(start / file[2])).as_uri()}"
    elif re.match(r"(?:git\+\w+|https?)://", line) or (
        line.startswith("file:") and release_in(line)
    ):
        egg = re.search(r"[#&]egg=([\w.-]+)", line)
        release = release_in(line)
        if egg or release:
            line = f"{egg[1] if egg else release and release[0]} @ {line}"
        elif line.startswith("git+"):
            name = re.split("[@#]", line.split("/", 4)[-1])[0].rstrip("/").rpartition("/")[2]
            pins.note("Named after its repository", name.removesuffix(".git"))
            line = f"{name.removesuffix('.git')} @ {line}"
    elif _PATH.match(line):
        pins.leave_out_local(line, folder)
        return
    requirement = parse_requirement(line.removeprefix("- ").removeprefix("* "))
    if requirement and requirement.name.lower() == "python":
        pins.set_python(str(requirement.specifier).lstrip("="))
    elif requirement:
        exact = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
        pins.add_hashes(requirement.name, requirement.url or "".join(exact[:1]), hashes)
        pins.add(requirement, place)
    elif PASTED.match(line) or not (pins or re.match(r"\S+ ?[=<>~@]|\S+\s+v?\d\S*$", line)):
        pins.note("Ignored, not being a requirement", line)
    else:
        raise UsageError(
            f"{place}: {shown(line)!r} is not a requirement.",
            "Write it as NAME==VERSION, or start the line with # to leave it out.",
        )
