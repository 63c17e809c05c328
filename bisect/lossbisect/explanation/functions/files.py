"""Put all of the old Python files in place: the one test of whether the cause is in them at all.

It covers what no swap of a definition does, such as an import's side effect or the order of fields.
"""

import difflib
from collections.abc import Mapping, Sequence

from lossbisect.explanation import hunks
from lossbisect.explanation.functions.contract import Patch, Trial, TryPatches
from lossbisect.explanation.functions.swaps import Difference
from lossbisect.explanation.functions.units import Module
from lossbisect.search.subsets import by_prefixes

# A patch can't delete a file.
_EMPTIED = "# The good release has no such file.\n"
_TRIES_OF_LINES = 8


class OldFiles:
    def __init__(self, difference: Difference, try_patches: TryPatches) -> None:
        self._try_patches = try_patches
        self._tried: dict[tuple[tuple[str, str], ...], Trial] = {}
        good, bad = difference.good, difference.bad
        # The files of the bad release, the texts that replace them, and the files that it lacks.
        self._new: dict[str, str] = {}
        self._old: dict[str, str] = {}
        self._removed: dict[str, str] = {}
        for file in difference.files:
            old, new = good.module(file), bad.module(file)
            if file in good.unreadable | bad.unreadable:
                continue
            if new:
                self._new[file], self._old[file] = new.text, old.text if old else _EMPTIED
            elif old:
                self._removed[file] = old.text
        # A package hides a module of the same name, so that module can't be put back.
        self.complete = not any(bad.file_of(file[:-3].replace("/", ".")) for file in self._removed)

    def try_all(self) -> Trial | None:
        """None if there is nothing to put back."""
        return self.trial(self._old, "all its old files") if self._old or self._removed else None

    def trial(self, files: Mapping[str, str], what: str = "") -> Trial:
        key = tuple(sorted(files.items()))
        if key not in self._tried:
            names = ", ".join(file.rpartition("/")[2] for file in files)
            what = what or f"old code in {names if len(files) <= 2 else f'{len(files)} files'}"
            (self._tried[key],) = self._try_patches([Patch(self.with_removed(files), what)])
        return self._tried[key]

    def control(self) -> Trial:
        """The release is copied as for any patch, and none of its files is altered."""
        return self.trial(self._new, "nothing swapped")

    def with_removed(self, files: Mapping[str, str]) -> dict[str, str]:
        return {**self._removed, **files}

    def narrowed(self, likely: Sequence[str]) -> dict[str, str]:
        """Few files, and few lines of them, that bring the good result back, given that all do."""

        def cures(files: Mapping[str, str]) -> bool:
            return self.trial(files).outcome == "good"

        order = [file for file in dict.fromkeys([*likely, *self._old]) if file in self._old]
        needed = by_prefixes(order, lambda chosen: cures({f: self._old[f] for f in sorted(chosen)}))
        files = {file: self._old[file] for file in sorted(needed)}
        changed = hunks.hunks_between(self._new, files)
        fewer = hunks.applied(
            self._new, hunks.fewest(self._new, changed, cures, _TRIES_OF_LINES)[0]
        )
        return next(one for one in (fewer, files, self._old) if cures(one))

    def definitions_in(self, files: Mapping[str, str]) -> tuple[str, ...]:
        """The labels of the definitions whose lines these texts change, or else of the file."""
        labels = []
        for file, text in files.items():
            old, new = Module(file, text), Module(file, self._new[file])
            matcher = difflib.SequenceMatcher(None, old.lines, new.lines, autojunk=False)
            units = [
                module.at(line + 1)
                for tag, i, i_end, j, j_end in matcher.get_opcodes()
                for module, lines in ((old, range(i, i_end)), (new, range(j, j_end)))
                for line in (lines if tag != "equal" else ())
            ]
            # To name an import would point at what it imports, which needn't have changed.
            names = [unit.name for unit in units if unit and unit.kind != "import"]
            labels += [f"{file}::{name}" for name in names or [file.rpartition("/")[2]]]
        return tuple(dict.fromkeys(labels))

    def diff(self, files: Mapping[str, str]) -> str:
        """From good to bad."""
        return "".join(
            f"{line}\n"
            for file, text in files.items()
            for line in difflib.unified_diff(
                text.splitlines(),
                self._new[file].splitlines(),
                f"good/{file}",
                f"bad/{file}",
                lineterm="",
            )
        )
