"""A kind of candidate: any other, with the user's script edited."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import distributions
from itertools import zip_longest
from pathlib import Path

from packaging.version import InvalidVersion, Version

from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate, Environment
from lossbisect.errors import Untestable
from lossbisect.explanation.edits.rewriting import Edit
from lossbisect.readers.python import encoded
from lossbisect_probes.recorder.arguments import EDITS


@dataclass(frozen=True)
class Since:
    """Where in a package's history the script stops at a name."""

    package: str
    # The last candidate that runs without the edit, and the first that was seen to need it.
    before: Candidate
    first: Candidate
    untested: tuple[str, ...] = ()
    # In a line of commits, those from `first` on, since their versions don't order them.
    commits: tuple[str, ...] = ()
    # The last that needs it, where the name comes back before the bad end.
    last: Candidate | None = None

    @property
    def labels(self) -> tuple[str, str]:
        sides = self.before, self.first
        before, first = (
            side.label if self.commits else str(_version(side.environment(), self.package))
            for side in sides
        )
        return before, first

    def includes(self, environment: Environment) -> bool:
        if self.commits:
            layer = environment.layer
            return layer is not None and any(one in layer.requirement for one in self.commits)
        sides = self.before.environment(), self.first.environment(), environment
        before, first, own = (_version(side, self.package) for side in sides)
        if before is None or first is None or own is None:
            return own == first
        last = _version(self.last.environment(), self.package) if self.last else None
        if first > before:
            return before < own <= (last or own)
        return before > own >= (last or own)


@dataclass(frozen=True)
class TestedEdit:
    edit: Edit
    since: Since
    # On the results with and without it. Blocked or unsure where they couldn't be compared.
    verdict: Verdict
    # Whether the release before can run with it. If not, `verdict` is on two releases.
    runs_before: bool
    # Whether a difference between the two releases is known not to be its doing.
    cleared: bool = False
    # One that changes the results is made on every candidate, so that like is compared with like.
    everywhere: bool = False
    # For one that changes the results: a version that doesn't need it, and gave the good end's.
    avoided_by: str = ""

    @property
    def keeps_results(self) -> bool | None:
        return None if self.verdict.is_open else self.verdict.agrees

    @property
    def may_be_the_cause(self) -> bool:
        """Of a difference between a candidate that has it and one that doesn't."""
        return not (self.keeps_results or self.cleared or self.edit.only_moves)


@dataclass(frozen=True)
class EditedScript:
    # The user's files as they are. A notebook is the script that is made of it.
    sources: Mapping[Path, str] = field(default_factory=dict)
    edits: tuple[TestedEdit, ...] = ()

    def needed_by(self, candidate: Candidate) -> list[TestedEdit]:
        if EDITS in dict(candidate.variables):  # It was given its own.
            return []
        with contextlib.suppress(Untestable):
            return [
                one
                for one in self.edits
                if one.everywhere or one.since.includes(candidate.environment())
            ]
        return []

    def texts(self, edits: Sequence[Edit]) -> dict[Path, str]:
        """The files that these edits change."""
        texts: dict[Path, str] = {}
        for edit in edits:
            texts[edit.file] = edit.applied_to(texts.get(edit.file, self.sources[edit.file]))
        return texts

    def texts_on(self, candidate: Candidate, more: Sequence[Edit] = ()) -> dict[Path, str]:
        return self.texts([*(one.edit for one in self.needed_by(candidate)), *more])

    def on(self, candidate: Candidate, more: Sequence[Edit] = ()) -> Candidate:
        """The candidate with the edits that it needs, and with `more`."""
        texts = self.texts_on(candidate, more)
        if not texts:
            return candidate
        files = [_described(file, self.sources[file], text) for file, text in texts.items()]
        count = len(self.needed_by(candidate)) + len(more)
        label = f"{candidate.label} with {count} edit{'s' * (count != 1)}"
        variables = (*candidate.variables, (EDITS, json.dumps(files)))
        return replace(candidate, label=label, variables=variables)


def _described(file: Path, before: str, after: str) -> tuple[str, int, dict[int, str]]:
    """For the recorder: the file's name, its checksum, and its new lines with a byte a letter."""
    old, new = (encoded(text).splitlines(keepends=True) for text in (before, after))
    pairs = enumerate(zip_longest(old, new, fillvalue=b""), 1)
    changed = {number: line.decode("latin-1") for number, (was, line) in pairs if was != line}
    return file.name, zlib.crc32(encoded(before)), changed


def _version(environment: Environment, package: str) -> Version | None:
    """A commit has the version that it declares."""
    version, layer = environment.versions.get(package, ""), environment.layer
    if layer and layer.name == package:
        version = next((one.version for one in distributions(path=[str(layer.folder)])), "")
    with contextlib.suppress(InvalidVersion):
        return Version(version)
    return None
