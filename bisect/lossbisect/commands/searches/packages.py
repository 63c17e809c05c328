"""From two whole environments to the packages, and then the releases, that make them differ."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import astuple, replace
from pathlib import Path

from lossbisect.candidates.index import Release, between
from lossbisect.commands.bench import Bench
from lossbisect.commands.searches.answers import SPENT
from lossbisect.commands.searches.findings import Finding, Placed, attributed, finding
from lossbisect.commands.searches.narrowing import Search, narrow
from lossbisect.comparison.traces import CantRun
from lossbisect.environments.files import Described, install_as_described
from lossbisect.environments.hybrids import Hybrids
from lossbisect.environments.model import Candidate, Environment
from lossbisect.environments.resolve import name_of
from lossbisect.errors import SetupError, Untestable
from lossbisect.progress import log
from lossbisect.readers.environments import EnvironmentFile, read_environment
from lossbisect.runs.runner import OutOfRuns
from lossbisect.search.subsets import Diverges, smallest_cause


def describe(bench: Bench, end: Path | Release, like: Described | None) -> Described:
    """An environment file's stack. A release stands for the other end's stack with that release."""
    essential = {"torch", bench.package, *map(name_of, bench.chooser.requested.requirements)}
    try:
        if isinstance(end, Path):
            file, label = read_environment(end), end.name
        else:
            assert like is not None
            others = (p.name for p in like.environment.pins if p.name in like.stated)
            pin = f"{bench.package}=={end.version}"
            file, label = EnvironmentFile((*others, pin), like.environment.python.short, ()), pin
        described = install_as_described(
            bench.chooser, file, essential, like.environment if like else None
        )
    except Untestable as error:
        raise SetupError(f"{label} won't install: {error.message}", error.hint) from error
    for note in described.notes:
        bench.note(f"{label}: {note}")
    return described


class EnvironmentSearch:
    def __init__(self, bench: Bench, good: Path | Release, bad: Path | Release) -> None:
        self.bench = bench
        if isinstance(good, Path):
            before = describe(bench, good, None)
            after = describe(bench, bad, before)
        else:
            after = describe(bench, bad, None)
            before = describe(bench, good, after)
        self.hybrids = Hybrids(before, after)
        self.factors = self.hybrids.factors
        self._guessed = set(self.factors) - (before.stated & after.stated) - {"python"}
        self._by_moved = functools.cache(self._make)
        labels = [end.name if isinstance(end, Path) else end.version for end in (good, bad)]
        if labels[0] == labels[1]:
            labels = [f"good {labels[0]}", f"bad {labels[1]}"]
        self._labels = {frozenset(): labels[0], frozenset(self.factors): labels[1]}
        self.good = self._by_moved(frozenset())
        self.bad = self._by_moved(frozenset(self.factors))

    def _make(self, moved: frozenset[str]) -> Candidate:
        names = sorted(moved)
        shown = ", ".join(names) if len(names) <= 3 else f"{len(names)} packages"
        label = self._labels.get(moved, f"good with the bad {shown}")
        environment = self.hybrids.taking(moved)
        return Candidate(
            label, lambda: environment, tuple(n for n in self.factors if n != "python")
        )

    def _candidate(self, taken: frozenset[str]) -> Candidate:
        return self._by_moved(self.hybrids.moved(taken))

    def search(self, search: Search) -> list[Placed]:
        """Find a smallest guilty set, then the next, until the bad environment's numbers result."""
        log.info("%d packages differ", len(self.factors))
        placed: list[Placed] = []
        base: frozenset[str] = frozenset()
        try:
            while search.probe(self._candidate(base), self.bad).relation == "diverged":
                found, taken = self._one_cause(search, base)
                placed += found
                if taken == base:
                    break
                base = taken
        except OutOfRuns:
            self.bench.note(SPENT)
            if not placed:
                whole = finding(self.good, self.bad, search.ends, search.judge.traces, None)
                placed = [Placed(replace(whole, settled=False))]
        return placed

    def _one_cause(
        self, search: Search, base: frozenset[str]
    ) -> tuple[list[Placed], frozenset[str]]:
        start = self._candidate(base)

        def diverges(taken: frozenset[str]) -> bool | None:
            with contextlib.suppress(Untestable, CantRun):
                verdict = search.probe(start, self._candidate(base | taken))
                return None if verdict.relation == "unsure" else not verdict.agrees
            return None

        culprits = smallest_cause([name for name in self.factors if name not in base], diverges)
        chosen = self._without_bystanders(base, frozenset(sum(astuple(culprits), ())), diverges)
        taken = self.hybrids.moved(base | chosen)
        enabling = frozenset(culprits.enabling if culprits.needed else ())
        if enabling and diverges(enabling) is False:
            # They are there only so that the rest can run, and belong on both sides.
            base = self.hybrids.moved(base | enabling)
        moved = taken - base
        guilty = sorted(
            name
            for name in moved
            if name not in enabling and not self._forced(name, moved, chosen, base)
        )
        good, bad = self._candidate(base), self._candidate(taken)
        whole = finding(good, bad, search.judge.compare(good, bad), search.judge.traces, None)
        whole = whole.changed(
            packages=tuple(guilty), moved_with=tuple(sorted((moved | enabling) - set(guilty)))
        )
        for name in sorted(self._guessed.intersection(guilty)):
            self.bench.note(f"One of the files doesn't give {name}'s version, so that is a guess.")
        if len(guilty) > 1 and len(culprits.needed) < len(guilty):
            why = "Environments with only some of these didn't run, so not all need be guilty."
            return [Placed(whole.changed(untested=tuple(guilty)).adding(why))], taken
        return self._to_releases(search, whole, base), taken

    def _without_bystanders(
        self, base: frozenset[str], chosen: frozenset[str], diverges: Diverges
    ) -> frozenset[str]:
        """What a chosen package forced along may be guilty without it."""
        for name in self.factors:
            moved = self.hybrids.moved(base | chosen) - base
            for dropped in sorted(chosen) if name in moved - chosen else ():
                other = chosen - {dropped} | {name}
                with contextlib.suppress(Untestable):
                    if self.hybrids.moved(base | other) - base < moved and diverges(other):
                        chosen = other
                        break
        return chosen

    def _forced(
        self, name: str, moved: frozenset[str], chosen: frozenset[str], base: frozenset[str]
    ) -> bool:
        """Whether it moved only because of a package that requires it."""
        users = self.hybrids.users_of(name) & moved
        if name not in chosen or not users:
            return bool(users)
        with contextlib.suppress(Untestable):
            return not users.isdisjoint(self.hybrids.moved(base | {name}))
        return True

    def _to_releases(self, search: Search, whole: Finding, base: frozenset[str]) -> list[Placed]:
        guilty = whole.change.packages
        before, after = whole.good.environment(), whole.bad.environment()
        if len(guilty) > 1:
            good, bad = (
                ", ".join(f"{n} {e.versions.get(n, 'absent')}" for n in guilty)
                for e in (before, after)
            )
            why = "No smaller set of packages changes the numbers: it takes these together."
            return [Placed(whole.changed(last_good=good, first_bad=bad).adding(why))]
        (package,) = guilty
        first, last = (self._release(package, side) for side in (before, after))
        labels = [side.versions.get(package, "not installed") for side in (before, after)]
        ends = [
            replace(c, label=label)
            for c, label in zip((whole.good, whole.bad), labels, strict=True)
        ]
        if first is None or last is None:
            return [Placed(whole.changed(last_good=labels[0], first_bad=labels[1]))]
        log.info("%s is guilty. Searching its releases", package)
        stack = self.hybrids.stack(base, varying=package)
        inner = between(self.bench.index.releases(package), first, last)[1:-1]
        candidates = [ends[0], *(stack.with_release(package, r) for r in inner), ends[1]]
        found = narrow(search, candidates, package)
        return [Placed(attributed(one, search.judge, stack), stack) for one in found]

    def _release(self, package: str, environment: Environment) -> Release | None:
        pin = next((pin for pin in environment.pins if pin.name == package and not pin.url), None)
        return self.bench.index.release(package, pin.version) if pin else None
