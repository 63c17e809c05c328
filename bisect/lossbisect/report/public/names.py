"""Which of one outcome's names may be published, and what stands in for the others."""

from __future__ import annotations

import builtins
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise

from packaging.utils import canonicalize_name

from lossbisect.comparison.metrics import DEVICE, TEXT
from lossbisect.report.public import listed
from lossbisect.report.scrub import REDACTED
from lossbisect.result import Outcome, Result
from lossbisect.runs import costs

_GAP = "..."
# A version, a commit's hash or a date.
_RELEASE = re.compile(rf"{listed.VERSION}|[0-9a-f]{{10,12}}|[0-9a-f]{{40}}|\d{{4}}-\d\d-\d\d")
_GITHUB = re.compile(
    r"(?:git\+)?https://github\.com/([\w-]+)/[\w.-]+(?:@[0-9a-f]+|/(?:pull|commit)/[0-9a-f]+)"
)


def is_usual_metric(name: str) -> bool:
    if name in (TEXT, DEVICE, *costs.METRICS):
        return True
    words = {word for word in re.split(r"[_:/ \[\]]", name) if not re.fullmatch(r"\d{0,2}", word)}
    return bool(words & listed.MEASURES) and words <= listed.MEASURES | listed.QUALIFIERS


class Names:
    """Each public method takes any text, and returns what may be published in its place."""

    def __init__(self, outcome: Outcome) -> None:
        result, probe = outcome.result, outcome.probe
        self.built_in = probe.name if probe and probe.kind == "built-in" else None
        self._compares_logs = result.command == "compare" and probe is None
        self._packages = listed.PACKAGES | set(map(canonicalize_name, _accused(result)))
        # --wrap MODULE:FUNCTION can put modules of the user's into a built-in probe's model.
        arguments = (word for run in outcome.runs for word in run.arguments)
        self._model_is_ours = self.built_in and not any(":" in word for word in arguments)
        code = " ".join(text for c in result.changes for text in (c.diff, *c.functions))
        self._identifiers = listed.MODULES | set(re.findall(r"\w+", code))
        self._sides = {side for t in outcome.tables for side in (t.good_version, t.bad_version)}
        self._stand_ins: dict[str, dict[str, str]] = defaultdict(dict)

    def _stand_in(self, kind: str, name: str) -> str:
        """Such as "metric2", and the same each time."""
        given = self._stand_ins[kind]
        return given.setdefault(name, f"{kind}{len(given) + 1}")

    def run(self, name: str) -> str:
        return self._stand_in("run", name)

    def metric(self, name: str) -> str:
        return name if is_usual_metric(name) else self._stand_in("metric", name)

    def package(self, name: str) -> str:
        return name if self._is_package(name) else self._stand_in("package", name)

    def _is_package(self, name: str) -> bool:
        return canonicalize_name(name) in self._packages

    def label(self, label: str) -> str:
        """What a side is called: a release, a file's name, or values of --vary and --across."""
        if self._compares_logs:
            return self._stand_in("log", label)
        return ", ".join(
            part
            if all(map(self._is_label_word, re.findall(r"[^ ()]+", part)))
            else self._stand_in("setting" if "=" in part else "side", part)
            for part in label.split(", ")
        )

    def _is_label_word(self, word: str) -> bool:
        name, equals, value = word.partition("=")
        if equals:
            return self._is_switch(name, value)
        is_ours = word in listed.LABELS or word == self.built_in
        return is_ours or self._is_package(word) or bool(_RELEASE.fullmatch(word))

    def _is_switch(self, name: str, value: str) -> bool:
        """A number given to the user's own script could be anything, such as an account's."""
        is_number = self.built_in and name != "model" and re.fullmatch(listed.NUMBER, value)
        is_listed = value in listed.SWITCH_VALUES or value in listed.MODELS
        return name in listed.SWITCHES and bool(is_listed or is_number)

    def tensor(self, name: str) -> str:
        """A module's path or class, or a parameter's name."""
        if self._model_is_ours:
            return name
        return ".".join(
            part
            if part in self._identifiers or re.fullmatch(r"\d{1,3}", part)
            else self._stand_in("name", part)
            for part in name.split(".")
        )

    def failure(self, cause: str) -> str:
        """The exception's type. Its message may quote anything."""
        name = cause.partition(":")[0].rpartition(".")[2]
        is_known = hasattr(builtins, name) or name in self._identifiers
        return name if is_known and name.endswith(("Error", "Exception")) else "an error"

    def sentence(self, text: str) -> str | None:
        text = re.sub(r"(?<=packages of its own day) \([^()]*\)", "", text)  # Some may be private.
        if any(re.fullmatch(rf"{form}\.", text) for form in listed.SENTENCES):
            return text
        text = re.sub(r" Your line is `[^`]*`\.$", "", text)
        frame = re.fullmatch(r"The \w+ side failed .*`, at (`(\w+)/[\w/]+\.py:\d+ in \w+`)\.", text)
        return f"It fails at {frame[1]}." if frame and self._is_package(frame[2]) else None

    def setting(self, setting: str) -> str | None:
        """The argument without the user's call around it. It comes from the package's code."""
        match = re.fullmatch(r"\w+\(\.\.\., (\w+=.+)\)|(torch\.[\w. =]+)", setting)
        return match[1] or match[2] if match else None

    def address(self, url: str) -> str | None:
        match = _GITHUB.fullmatch(url)
        return url if match and match[1].lower() in listed.REPOSITORY_OWNERS else None

    def requirement(self, line: str) -> str | None:
        """None for a package that can't be named. An address or an odd version is REDACTED."""
        match = re.fullmatch(r"([\w.-]+)([=<>!]=?| @ )(.+)", line)
        if match is None or not self._is_package(match[1]):
            return None
        name, link, target = match.groups()
        if self.address(target) or all(map(_RELEASE.fullmatch, re.split(",[=<>!]=?", target))):
            return line
        commit = re.fullmatch(r"git\+.*(@[0-9a-f]{40})", target)
        return f"{name}{link}{REDACTED}{commit[1] if commit else ''}"

    def pin(self, pin: str) -> str | None:
        """A part of it might not avoid the change, so it goes in whole or not at all."""
        return pin if all(self.requirement(word) == word for word in pin.split()) else None

    def models(self, revisions: Mapping[str, str]) -> dict[str, str]:
        return {name: at for name, at in revisions.items() if name in listed.MODELS}

    def arguments(self, words: Sequence[str]) -> tuple[str, ...]:
        """A built-in probe's, with REDACTED for such values as a model or a data file."""
        options = {f"--{name}" for name in (*listed.SWITCHES, "data", "revision")}
        return tuple(
            word if word in options or self._is_switch(before[2:], word) else REDACTED
            for before, word in pairwise(["", *_split(words)])
            if self.built_in
        )

    def command_line(self, words: Sequence[str]) -> tuple[str, ...]:
        """With "..." wherever something is left out."""
        cut = words.index("--") if "--" in words else len(words)
        pairs = (pair for pair in pairwise(["", *_split(words[:cut])]) if "--out" not in pair)
        kept = [word if self._is_command_word(word, before) else _GAP for before, word in pairs]
        if arguments := words[cut + 1 :]:
            kept += ["--", *(self.arguments(arguments) or [_GAP])]
        return tuple(w for word, same in groupby(kept) for w in ([word] if word == _GAP else same))

    def _is_command_word(self, word: str, before: str) -> bool:
        if word in listed.COMMAND_WORDS or word == self.built_in or self._is_package(word):
            return True
        if before in ("--vary", "--across"):
            name, _, values = word.partition("=")
            return all(self._is_switch(name, value) for value in values.split(","))
        if before in listed.NUMERIC_OPTIONS:
            return bool(re.fullmatch(listed.NUMBER, word))
        if before in ("--good", "--bad", "--from", "--to", "--python") or word in self._sides:
            return bool(_RELEASE.fullmatch(word)) and not self._compares_logs
        return self.requirement(word) == word or (before == "--metric" and is_usual_metric(word))


def _split(words: Sequence[str]) -> list[str]:
    """With --option=value as two words."""
    return [part for w in words for part in (w.split("=", 1) if w.startswith("--") else [w])]


def _accused(result: Result) -> Iterator[str]:
    """The packages that the report is about."""
    words = result.invocation
    own = _split(words[: words.index("--")] if "--" in words else words)
    yield from (value for option, value in pairwise(own) if option == "--package")
    for change in result.changes:
        # Where no search narrowed them down, these are all that differ between two environments.
        if len(change.packages) == 1 or (result.status == "found" and change.kind != "rounding"):
            yield from change.packages
