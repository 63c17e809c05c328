"""Try sets of swaps, never the same patch twice, and mend those that crash."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from lossbisect.explanation.functions.contract import Patch, Trial, TryPatches
from lossbisect.explanation.functions.crashes import Crash, read_crash
from lossbisect.explanation.functions.links import find_links
from lossbisect.explanation.functions.patching import build_patch
from lossbisect.explanation.functions.swaps import Difference, Swap
from lossbisect.progress import log
from lossbisect.readers.python import parse

Swaps = frozenset[Swap]


class Trials:
    """Unless `forwards`, the releases have changed places, and so have "good" and "bad"."""

    def __init__(
        self,
        difference: Difference,
        ranked: Sequence[Swap],
        try_patches: TryPatches,
        width: int,
        forwards: bool,
    ) -> None:
        self.ranked = ranked
        self.width = max(1, width)
        self.forwards = forwards
        # Whether a trial was wanted when none was left. From then on, nothing is tried.
        self.out_of_runs = False
        self.results: dict[Swaps, Trial] = {}
        self.links = find_links(difference, ranked)
        self.difference = difference
        self._try_patches = try_patches
        self._by_patch: dict[tuple[tuple[str, str], ...], Trial] = {}
        self._crashes: dict[Swaps, Crash] = {}

    @property
    def count(self) -> int:
        return len(self._by_patch)

    def in_order(self, swaps: Iterable[Swap]) -> list[Swap]:
        chosen = set(swaps)
        return [swap for swap in self.ranked if swap in chosen]

    def that_gave(self, outcome: str) -> list[Swaps]:
        """The sets tried with this outcome, smallest first."""
        return sorted((s for s, trial in self.results.items() if trial.outcome == outcome), key=len)

    def linked(self, swaps: Iterable[Swap], pool: Swaps) -> Swaps:
        """The swaps, and those of the pool that they seem to need."""
        found = list(swaps)
        for swap in found:
            found += (self.links[swap] & pool).difference(found)
        return frozenset(found)

    def is_good(self, swaps: Swaps) -> bool:
        """Try exactly this set."""
        return self.was_good(self.mended([swaps], frozenset(), repairs=0)[0])

    def was_good(self, swaps: Swaps) -> bool:
        return swaps in self.results and self.results[swaps].outcome == "good"

    def mended(
        self,
        sets: Sequence[Swaps],
        pool: Swaps,
        repairs: int,
        *,
        shed: bool = False,
        largest: float = math.inf,
    ) -> list[Swaps]:
        """Try the sets side by side, and return what each became.

        One that crashes grows from the pool, up to `largest`. If nothing there could help and
        `shed` is set, it loses the swap that crashed: old code may not suit the other packages.
        """
        current = [self.linked(swaps, pool) for swaps in sets]
        pools = [pool] * len(sets)
        for left in range(repairs, -1, -1):
            for swaps in current:
                if swaps not in self.results and not self.out_of_runs:
                    self._run([s for s in current if s not in self.results][: self.width])
                    self.out_of_runs = swaps not in self.results
            if not left or self.out_of_runs or any(map(self.was_good, current)):
                break
            for index, swaps in enumerate(current):
                if crash := self._crashes.get(swaps):
                    blamed = crash.blamed(self.in_order(swaps))
                    if remedy := crash.remedy(self.in_order(pools[index] - swaps)):
                        grown = swaps | self.linked(remedy, pools[index])
                        if len(grown) > largest:
                            continue
                        current[index] = grown
                        if blamed:
                            self.links[blamed].update(remedy)
                    elif shed and blamed and len(swaps) > 1:
                        current[index] = swaps - {blamed}
                        pools[index] -= {blamed}
        return current

    def _patch(self, swaps: Swaps) -> dict[str, str]:
        """With no swap it is a control: the release is copied as for any patch, and not altered."""
        if swaps:
            return build_patch(self.difference, swaps)
        module = self.difference.bad.module(self.ranked[0].file)
        return {module.file: module.text} if module else {}

    def _described(self, swaps: Swaps) -> str:
        names = list(dict.fromkeys(swap.name for swap in self.in_order(swaps)))
        if not names:
            return "nothing swapped"
        named = " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"
        if any(swap.part for swap in swaps):
            return f"old lines in {named}"
        return f"the {'old' if self.forwards else 'new'} {named}"

    def _run(self, sets: Sequence[Swaps]) -> None:
        """Record the results of as many of the sets as the budget allows."""
        patches = {swaps: self._patch(swaps) for swaps in sets}
        fresh = {}
        for swaps, patch in patches.items():
            key = tuple(patch.items())
            if key not in self._by_patch and parses(patch):
                fresh[key] = Patch(patch, self._described(swaps), self.forwards)
        trials = self._try_patches(list(fresh.values())) if fresh else []
        for key, trial in zip(fresh, trials, strict=True):
            if not self.forwards and trial.outcome in ("good", "bad"):
                trial = replace(trial, outcome="bad" if trial.outcome == "good" else "good")
            if trial.outcome != "blocked":
                self._by_patch[key] = trial
        for swaps, patch in patches.items():
            key = tuple(patch.items())
            if key in self._by_patch:
                trial = self.results[swaps] = self._by_patch[key]
                log.debug(
                    "  %s: %s", trial.outcome, ", ".join(s.name for s in self.in_order(swaps))
                )
                if trial.outcome == "crashed":
                    bad = self.difference.bad
                    files = sorted({*bad.imported, *self.difference.files, *patch})
                    self._crashes[swaps] = read_crash(trial.log, patch, bad, files)
            elif key not in fresh:
                self.results[swaps] = Trial("crashed")


def parses(patch: Mapping[str, str]) -> bool:
    try:
        for text in patch.values():
            parse(text)
    except SyntaxError:
        return False
    return True
