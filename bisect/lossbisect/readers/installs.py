"""The installs in a notebook's shell commands: taken out, and kept as requirements."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from lossbisect.errors import UsageError
from lossbisect.readers.pins import Pins, parse_requirement
from lossbisect.readers.requirements import read_requirements

# One simple command, after any keyword of the shell.
_COMMAND = re.compile(
    r"(?P<keyword>(?:\s*(?:if|then|elif|else|while|do|\{|!)\s)*\s*)"
    r"""(?P<words>#.*|(?:"(?:\\.|[^"\\])*"|'[^']*'|\$\([^)]*\)|\\.|>&|&>|[^;&|()\n])+)"""
)
_INSTALLS = re.compile(
    r"(?:\b(?:pip[\d.]*|pipx|conda|(?:micro)?mamba|poetry|uv|apt|apt-get|setup\.py)['\"]?)"
    r"(?:\s+-\S+(?:\s+[^\s-]\S*)??){0,9}\s+(?:install|uninstall|add|remove|sync|update|develop)\b"
)
_PIP = re.compile(r"(?:.*/)?pip[\d.]*")
_REDIRECTION = re.compile(r"\s[\d&]?>{1,2}(?!=)\s*\S+")
_READ = ("-r", "--requirement", "-c", "--constraint", "-e", "--editable")
_SOURCES = (
    "-i",
    "--index-url",
    "--extra-index-url",
    "--index",
    "--default-index",
    "-f",
    "--find-links",
)
_WITH_A_VALUE = re.compile(
    r"-[Ctp]|--(?:index-strategy|trusted-host|target|prefix|root"
    r"|(?:no|only)-binary|upgrade-strategy|progress-bar|root-user-action|cache-dir|timeout|retries"
    r"|config-settings|global-option|use-(?:feature|deprecated)|python(?:-version)?|platform|proxy"
    r"|torch-backend|prerelease|exclude-newer|src|log|group)"
)


def without_installs(script: str, notebook: Path, pins: Pins) -> str:
    """The shell script with `true` for each command that would change what is installed."""

    def replace(command: re.Match[str]) -> str:
        words = command["words"]
        if words.startswith("#") or not _INSTALLS.search(words):
            return command[0]
        wanted = list(_requirement_lines(words))
        if not wanted:
            pins.note("Not run, as it would change what is installed", words.strip())
        for line in wanted:
            _add(line, notebook, pins)
        return f"{command['keyword']}true "

    return _COMMAND.sub(replace, script.replace("\\\n", ""))


def _requirement_lines(command: str) -> Iterator[str]:
    """The arguments of a `pip install`, as a requirements file would have them."""
    try:
        words = shlex.split(_REDIRECTION.sub("", re.split(r"\s#", command)[0]))
    except ValueError:
        return
    if "install" not in words or not any(map(_PIP.fullmatch, words[: words.index("install")])):
        return
    rest = iter(words[words.index("install") + 1 :])
    for word in rest:
        if word.partition("=")[0] in _SOURCES:
            # It counts for this one command, so it can't replace the index of the others.
            option, _, place = word.partition("=")
            flat = option in ("-f", "--find-links")
            yield f"{'-f' if flat else '--extra-index-url'} {place or next(rest, '')}"
        elif word in _READ or re.fullmatch(r"-[qU]+[rce]", word):
            yield f"{word if word in _READ else '-' + word[-1]} {next(rest, '')}"
        elif _WITH_A_VALUE.fullmatch(word):
            next(rest, None)
            yield word
        elif not word.startswith("-") or word.startswith(_READ):
            yield word


def _add(line: str, notebook: Path, pins: Pins) -> None:
    if line.startswith(("-f ", "--extra-index-url ")):
        # A login in a variable of the notebook's is left to ~/.netrc.
        line = re.sub(r"(?<=://)[^/]*[{$][^/]*@", "", line)
    elif "$" in line or "{" in line:
        pins.note("Not installed, being known only when the notebook runs", line)
        return
    requirement = parse_requirement(line)
    # A later install replaces an earlier one.
    if requirement and (requirement.specifier or requirement.url):
        pins.discard(requirement.name)
    try:
        read_requirements(line, notebook, pins)
    except UsageError:
        pins.note("Not installed, being no requirement or file that can be read", line)
