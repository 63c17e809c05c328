"""Try sets of swaps within a budget, never the same mix twice, and mend those that crash."""

import ast
import warnings
from collections.abc import Iterable, Mapping, Sequence

from lossbisect.explanation.functions.contract import Trial, TryMixes
from lossbisect.explanation.functions.crashes import Crash, read_crash
from lossbisect.explanation.functions.links import find_links
from lossbisect.explanation.functions.mixing import build_mix
from lossbisect.explanation.functions.swaps import Difference, Swap

Swaps = frozenset[Swap]


class BudgetSpent(Exception):
    """Another trial is needed, and none is left."""


class Trials:
    def __init__(
        self,
        difference: Difference,
        ranked: Sequence[Swap],
        try_mixes: TryMixes,
        budget: int,
        width: int,
    ) -> None:
        self.ranked = ranked
        self.width = max(1, width)
        self.count = 0
        self.results: dict[Swaps, Trial] = {}
        self.links = find_links(difference, ranked)
        self._difference = difference
        self._try_mixes = try_mixes
        self._budget = budget
        self._by_mix: dict[tuple[tuple[str, str], ...], Trial] = {}
        self._crashes: dict[Swaps, Crash] = {}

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

    def first_good(self, sets: Sequence[Swaps]) -> Swaps | None:
        """Try exactly these sets, in order, until one is good."""
        for index, swaps in enumerate(sets):
            if swaps not in self.results:
                self._run([s for s in sets[index:] if s not in self.results][: self.width])
            if swaps not in self.results:
                raise BudgetSpent
            if self.results[swaps].outcome == "good":
                return swaps
        return None

    def mended(
        self, sets: Sequence[Swaps], pool: Swaps, repairs: int, *, shed: bool = False
    ) -> list[Swaps]:
        """Try the sets side by side, and return what each became.

        One that crashes grows from the pool. If nothing there could help and `shed` is set, it
        loses the swap that crashed: old code may not suit the bad side's other packages.
        """
        current = [self.linked(swaps, pool) for swaps in sets]
        pools = [pool] * len(sets)
        for left in range(repairs, -1, -1):
            for swaps in current:
                if swaps not in self.results:
                    self._run([s for s in current if s not in self.results][: self.width])
                if swaps not in self.results:
                    raise BudgetSpent
            if not left or any(self.results[swaps].outcome == "good" for swaps in current):
                break
            for index, swaps in enumerate(current):
                if crash := self._crashes.get(swaps):
                    blamed = crash.blamed(self.in_order(swaps))
                    if remedy := crash.remedy(self.in_order(pools[index] - swaps)):
                        current[index] = swaps | self.linked(remedy, pools[index])
                        if blamed:
                            self.links[blamed].update(remedy)
                    elif shed and blamed and len(swaps) > 1:
                        current[index] = swaps - {blamed}
                        pools[index] -= {blamed}
        return current

    def _run(self, sets: Sequence[Swaps]) -> None:
        """Record the results of as many of the sets as the budget allows."""
        mixes = {swaps: build_mix(self._difference, swaps) for swaps in sets}
        fresh = {}
        for mix in mixes.values():
            key = tuple(mix.items())
            if key not in self._by_mix and _parses(mix):
                fresh[key] = mix
        batch = list(fresh)[: max(0, self._budget - self.count)]
        if batch:
            trials = self._try_mixes([fresh[key] for key in batch])
            self._by_mix.update(zip(batch, trials, strict=True))
            self.count += len(batch)
        for swaps, mix in mixes.items():
            key = tuple(mix.items())
            if trial := self._by_mix.get(key):
                self.results[swaps] = trial
                if trial.outcome == "crashed":
                    bad = self._difference.bad
                    files = sorted({*bad.imported, *self._difference.files, *mix})
                    self._crashes[swaps] = read_crash(trial.log, mix, bad, files)
            elif key not in fresh:
                self.results[swaps] = Trial("crashed")


def _parses(mix: Mapping[str, str]) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for text in mix.values():
                ast.parse(text)
    except SyntaxError:
        return False
    return True
