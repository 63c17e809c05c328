"""Follows a result's advice as a user would, without lossbisect, and says which of it is false."""

import math
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

import lossbisect

Numbers = list[float] | None


@dataclass
class ByHand:
    python: Path | str
    script: str
    # The text of planted/__init__.py in each release, oldest first. The first is the good end.
    releases: Mapping[str, str]
    bad_end: str
    yanked: Collection[str] = ()
    # How far rounding may move a printed number, relative to its size.
    tolerance: float = 1e-9
    _printed: dict[tuple[str, str, str], Numbers] = field(default_factory=dict)

    def printed(self, release: str, patch: str = "", script: str = "") -> Numbers:
        """The losses and errors that the script prints. None if it or the patch fails."""
        key = release, patch, script
        if key not in self._printed:
            with tempfile.TemporaryDirectory() as folder:
                self._printed[key] = self._run(Path(folder), *key)
        return self._printed[key]

    def _run(self, site: Path, release: str, patch: str, script: str) -> Numbers:
        (site / "planted").mkdir()
        (site / "planted/__init__.py").write_text(self.releases[release])
        (site / "train.py").write_text(script or self.script)
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "probes")}
        for words in [["patch", "-p1", "--batch"]] * bool(patch) + [[self.python, "train.py"]]:
            done = subprocess.run(
                words, cwd=site, env=env, input=patch, capture_output=True, text=True, check=False
            )
            if done.returncode:
                return None
        return [float(text) for text in re.findall(r"(?:loss|error): (\S+)", done.stdout)]

    def gives(self, release: str, numbers: Numbers) -> bool:
        wanted = self.printed(release)
        if numbers is None or wanted is None or len(numbers) != len(wanted):
            return numbers == wanted
        pairs = zip(numbers, wanted, strict=True)
        return all(
            math.isclose(a, b, rel_tol=self.tolerance, abs_tol=self.tolerance) for a, b in pairs
        )

    def is_good(self, release: str) -> bool:
        return self.gives(next(iter(self.releases)), self.printed(release))

    def falsehoods(self, result: lossbisect.Result) -> Iterator[str]:
        for share in re.findall(r"makes (-?\d+)%", result.message):
            if not 0 <= int(share) <= 100:
                yield f"a change makes {share}% of the gap"
        for release in re.findall(r"last good: ([\d.]+\d)", result.message):
            if not self.is_good(release):
                yield f"{release} is called good"
        ran = [entry.label for entry in result.timeline if entry.state == "tested"]
        for change in result.changes:
            yield from self._of_the_pin(change, ran)
            yield from self._of_the_cures(change)
            yield from self._of_upgrading(" ".join(change.advice))

    def _of_the_pin(self, change: lossbisect.Change, ran: list[str]) -> Iterator[str]:
        if not change.pin:
            return
        admitted = list(Requirement(change.pin).specifier.filter(self.releases))
        chosen = ([one for one in admitted if one not in self.yanked] or admitted)[-1]
        if chosen in self.yanked and "yanked" not in " ".join(change.advice):
            yield f"{change.pin} is yanked, and that isn't said"
        for release in admitted:
            if release in (chosen, *ran) and not self.is_good(release):
                yield f"{change.pin} admits {release}"

    def _of_the_cures(self, change: lossbisect.Change) -> Iterator[str]:
        advice = " ".join(change.advice)
        promised = change.last_good if change.after_another else next(iter(self.releases))
        if change.patch and not self.gives(promised, self.printed(change.first_bad, change.patch)):
            yield f"the patch of {change.first_bad} doesn't give {promised}'s numbers"
        if setting := re.search(r"adding `(.+?)` to (.*?\))(?= [a-z])", advice):
            lines = self.script.splitlines()
            for callee, number in re.findall(r"`([\w.]+)` \(train.py:(\d+)\)", setting[2]):
                call = rf"({re.escape(callee)}\([^)]*)"
                lines[int(number) - 1] = re.sub(call, rf"\1, {setting[1]}", lines[int(number) - 1])
            if not self.gives(promised, self.printed(change.first_bad, script="\n".join(lines))):
                yield f"{setting[1]} doesn't give {promised}'s numbers"
        undoes = change.undone_in and not change.after_another and "results differ" not in advice
        if undoes and not self.is_good(change.undone_in):
            yield f"{change.undone_in} is said to undo {change.first_bad}"

    def _of_upgrading(self, advice: str) -> Iterator[str]:
        for release, rest in re.findall(r"Upgrading to ([\d.]+) (?:brings|lets)(.*?)\.", advice):
            if "results differ" not in rest and not self.is_good(release):
                yield f"upgrading to {release} is said to help"
        for release in re.findall(r"doesn't help(?::| up to) ([\d.]+\d)", advice):
            if not self.gives(self.bad_end, self.printed(release)):
                yield f"{release} is said to be as far off as {self.bad_end}"
        measured = r"On ([\d.]+), `loss` is (?:still )?off from ([\d.]+)'s by up to (\S+)\.(?: |$)"
        for release, good, said in re.findall(measured, advice):
            pairs = zip(self.printed(release) or (), self.printed(good) or (), strict=True)
            gap = max(abs(a - b) for a, b in pairs)
            if not math.isclose(gap, float(said), rel_tol=0.01, abs_tol=self.tolerance):
                yield f"{release} is off by {gap:.3g}, and not by {said}"
