"""The blocks that libraries' issue templates ask for, as they are pasted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from lossbisect.readers.conda import read_conda_list
from lossbisect.readers.pins import Pins

# Quote marks, bullets, an emoji, and the `#-` of Lightning's template.
_BULLET = re.compile(r"(?:#-|[^\w\[#]){0,40}")
_LABELLED = re.compile(
    r"(?P<name>[\w/-]{1,60}(?: [\w-]{1,20}){0,2})[ _]version ?(?P<hint>\([^)]{0,40}\))? ?:"
    r"\s*(?P<value>.*)",
    re.IGNORECASE,
)
_PINNED = re.compile(r"(?P<pip>\[pip3?\]\s*)?(?P<name>[\w.-]{1,80})\s?==\s?(?P<value>\S+)")
_ENTRY = re.compile(r"(?P<name>[\w.-]{1,80}) ?:\s*(?P<value>.+)")
# scikit-learn and Lightning list `name: version` under these.
_PACKAGE_HEADINGS = ("python dependencies:", "python deps:", "packages:", "lightning:")
_VERSION = re.compile(r"v?(\d[\w.+!-]*\w|\d)")
# A dotted number that is no part of a word or a path, and no size or frequency.
_LIKE_VERSION = re.compile(
    r"(?<![\w./-])v?(?:\d{1,4}\.\d{1,4}\.\d|\d{1,2}\.\d{1,3}(?!\d|\s?[KMGT]i?(?:B|Hz)))"
)
_RENAMED = {"pytorch": "torch", "hf-hub": "huggingface-hub", "sklearn": "scikit-learn"}
_TWO_WORDS = ("hf hub", "huggingface hub", "pytorch lightning", "lightning app", "scikit learn")
_NOT_PACKAGES = re.compile(
    r"cuda|cudnn|nccl|rocm|hip|cann|musa|driver|gcc|clang|cmake|g?libc|kernel|(mac)?os|.*[ /].*"
)


@dataclass(frozen=True)
class _Mention:
    line: int
    name: str
    # None where the report has "not installed" or nothing.
    version: str | None
    # Listed by pip, which may belong to another environment than the one that was imported.
    by_pip: bool = False


def is_report(text: str) -> bool:
    """A sentence in a log, such as `Using torch version: 2.1.2`, doesn't make it one."""
    return any(m.version and " " not in m.name for m in _mentions(text, known=False))


def note_unused(line: str, pins: Pins) -> None:
    if _LIKE_VERSION.search(line):
        pins.note("Not used, though it may hold a version", " ".join(_bare(line).split()))


def read_report(text: str, source: str, pins: Pins) -> None:
    lines, mentions = text.split("\n"), list(_mentions(text, known=True))
    unread = dict(enumerate(lines, 1))
    if not any(mention.by_pip for mention in mentions):
        listed = [_bare(line).partition("[conda]")[2] for line in lines]
        rows = [row if _LIKE_VERSION.search(row) else "" for row in listed]
        read_conda_list("\n".join(rows), source, pins)
        unread = {number: line for number, line in unread.items() if not rows[number - 1]}
        for mention in mentions:
            if mention.version:
                pins.discard(mention.name)
    imported = {m.name: m.version for m in mentions if m.version and not m.by_pip}
    for mention in mentions:
        name, version = mention.name, mention.version
        if _NOT_PACKAGES.fullmatch(name) and not mention.by_pip:
            pins.note("Ignored, not being a Python package", name)
        elif version is None:
            pins.note("Left out, having no version in the report", name)
        elif name == "python":
            pins.set_python(version)
        elif mention.by_pip and _differ(version, imported.get(name, version)):
            pins.note("Ignored, as the report gives another version too", f"{name} {version}")
        else:
            pins.pin(name, version, f"{source}, line {mention.line}")
        unread.pop(mention.line, None)
    used = {("[conda]", mention.name, mention.version) for mention in mentions}
    for line in unread.values():
        if tuple(_bare(line).replace("_", "-").split()[:3]) not in used:
            note_unused(line, pins)
    pins.note("Unknown from such a report, and so perhaps different", "all other packages")


def _differ(listed: str, imported: str) -> bool:
    ours, theirs = (version.partition("+")[0] for version in (listed, imported))
    return not f"{ours}.".startswith(theirs[:-1]) if theirs.endswith("*") else ours != theirs


def _bare(line: str) -> str:
    line = line[:1000].replace("`", "").replace("**", "")
    return _BULLET.sub("", line, count=1).strip()


def _mentions(text: str, known: bool) -> Iterator[_Mention]:
    """Lines that other files have too count only once the text is `known` to be a report."""
    in_packages = False
    for number, line in enumerate(map(_bare, text.split("\n")), 1):
        if match := _LABELLED.fullmatch(line):
            version = _version(match["value"])
            # Beside an example, the version is typed from memory, and 2.1 is any 2.1.
            if "e.g" in (match["hint"] or "") and version and re.fullmatch(r"\d+\.\d+", version):
                version += ".*"
            yield _Mention(number, _name(match["name"]), version)
        elif match := _PINNED.fullmatch(line):
            if (match["pip"] or known) and (version := _version(match["value"])):
                yield _Mention(number, canonicalize_name(match["name"]), version, by_pip=True)
        elif line.endswith(":"):
            in_packages = line.lower() in _PACKAGE_HEADINGS
        elif match := _ENTRY.fullmatch(line):
            name, version = _name(match["name"]), _version(match["value"])
            is_entry = in_packages and (version or match["value"] == "None")
            if is_entry or (name == "python" and version and known):
                yield _Mention(number, name, version)


def _name(label: str) -> str:
    name = canonicalize_name(label.replace(" ", "-") if label.lower() in _TWO_WORDS else label)
    return _RENAMED.get(name, name)


def _version(value: str) -> str | None:
    match = _VERSION.match(value)
    return match[1] if match else None
