"""From two whole environments to the packages, and then the releases, that make them differ."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import astuple, replace

from lossbisect.candidates.index import Release, between
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.blends import Blends
from lossbisect.environments.files import Described, install_as_described, install_as_of
from lossbisect.environments.model import Candidate, Environment
from lossbisect.environments.project import declared_in
from lossbisect.environments.resolve import exact_version, name_of
from lossbisect.errors import SetupError, Untestable
from lossbisect.evidence import shown
from lossbisect.investigation.bisect import changes_along
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.confirm import attributed
from lossbisect.investigation.ends import WholeEnvironment
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.spaces import Line, Space
from lossbisect.progress import log
from lossbisect.readers.environments import EnvironmentFile, read_environment
from lossbisect.report.wording import listed
from lossbisect.search.subsets import Culprits, Effect, smallest_cause

_TRIED_ALONE = 2


def describe(
    catalog: Catalog, end: WholeEnvironment | Release, like: Described | None
) -> Described:
    """A release stands for the other end's stack with that release."""
    chooser = catalog.chooser
    essential = {"torch", catalog.package, *map(name_of, chooser.requested.requirements)}
    label = end.label if isinstance(end, WholeEnvironment) else f"{catalog.package}=={end.version}"
    other = like.environment if like else None
    try:
        if isinstance(end, Release):
            assert like and other
            with contextlib.suppress(Untestable):
                return _with_release(catalog, like, end)
            # It needs what is newer than that stack, or another torch.
            names = (pin.name for pin in other.pins if pin.name in like.stated)
            file = EnvironmentFile((*names, label), other.python.short, ())
            described = install_as_described(chooser, file, essential, other)
        elif end.day:
            described = install_as_of(chooser, end.day, declared_in(end.path))
        else:
            file = read_environment(end.path, chooser.requested.own)
            described = install_as_described(chooser, file, essential, other)
    except Untestable as error:
        raise SetupError(f"{label} won't install: {error.message}", error.hint) from error
    for note in described.notes:
        catalog.note(f"{label}: {note}")
    return described


def _with_release(catalog: Catalog, like: Described, release: Release) -> Described:
    """Only what the release rules out moves, however much older than the rest it is."""
    package, recipe = catalog.package, like.stack.recipe
    held = catalog.chooser.requested.requirements
    others = (text for text in recipe.requirements if name_of(text) != package)
    loose = (name_of(text) if exact_version(text) and text not in held else text for text in others)
    recipe = replace(
        recipe,
        requirements=(*loose, f"{package}=={release.version}"),
        constraints=tuple(text for text in recipe.constraints if name_of(text) != package),
        overrides=(),
    )
    stack = replace(like.stack, recipe=recipe).holding(like.environment)
    environment = stack.with_release(package, release).environment()
    return Described(stack, environment, like.stated | {package}, ())


class Packages(Space):
    def __init__(
        self, catalog: Catalog, good: WholeEnvironment | Release, bad: WholeEnvironment | Release
    ) -> None:
        self.catalog = catalog
        for end in (good, bad):  # A source that one end states also holds for the other's gaps.
            if isinstance(end, WholeEnvironment) and not end.day:
                catalog.chooser.index.state(read_environment(end.path).sources)
        if isinstance(good, WholeEnvironment):
            before = describe(catalog, good, None)
            after = describe(catalog, bad, before)
        else:
            after = describe(catalog, bad, None)
            before = describe(catalog, good, after)
        self.blends = Blends(before, after)
        self.factors = self.blends.factors
        self._guessed = set(self.factors) - (before.stated & after.stated) - {"python"}
        self._by_moved = functools.cache(self._make)
        labels = [end.version if isinstance(end, Release) else end.label for end in (good, bad)]
        if labels[0] == labels[1]:
            labels = [f"good {labels[0]}", f"bad {labels[1]}"]
        self._labels = {frozenset(): labels[0], frozenset(self.factors): labels[1]}
        self.good = self._by_moved(frozenset())
        self.bad = self._by_moved(frozenset(self.factors))

    def _make(self, moved: frozenset[str]) -> Candidate:
        names = sorted(moved)
        shown = ", ".join(names) if len(names) <= 3 else f"{len(names)} packages"
        label = self._labels.get(moved, f"good with the bad {shown}")
        environment = self.blends.taking(moved)
        return Candidate(label, environment, tuple(n for n in self.factors if n != "python"))

    def _candidate(self, taken: frozenset[str]) -> Candidate:
        return self._by_moved(self.blends.moved(taken))

    def planned(self) -> Line:
        return Line([self.good, self.bad], None)

    def held(self) -> str:
        return f"all but {listed(self.factors) or 'nothing'}"

    def likely_runs(self) -> int:
        return 6 + 2 * len(self.factors).bit_length()

    def search(self, judge: Judge, line: Line, guess: int | None = None) -> list[Finding] | Blocked:
        """Find a smallest guilty set, then the next, until the bad environment's numbers result."""
        log.info("%d packages differ", len(self.factors))
        findings: list[Finding] = []
        base: frozenset[str] = frozenset()
        while isinstance(left := judge.screen(self._candidate(base), self.bad), Verdict):
            if left.relation == "unsure" or left.agrees_for(judge.sought):
                break
            found, taken = self._one_cause(judge, base, left)
            findings += found
            if taken == base:
                break
            base = taken
        return left if isinstance(left, Blocked) and not findings else findings

    def _one_cause(
        self, judge: Judge, base: frozenset[str], left: Verdict
    ) -> tuple[list[Finding], frozenset[str]]:
        """`left` is the difference that remains between `base` and the bad environment."""
        start = self._candidate(base)
        brief = judge.shortened(start, left.step)

        def diverges(taken: frozenset[str]) -> bool | None:
            if judge.oracle.spent:
                return None
            try:
                verdict = brief.screen(start, self._candidate(base | taken))
            except Untestable:
                return None
            if isinstance(verdict, Blocked) or verdict.relation == "unsure":
                return None
            return not verdict.agrees_for(judge.sought)

        others = [name for name in self.factors if name not in base]
        alone = (name for name in self._likeliest(brief, others) if diverges(frozenset([name])))
        culprits = (
            Culprits((name,)) if (name := next(alone, None)) else smallest_cause(others, diverges)
        )
        chosen = self._without_bystanders(base, frozenset(sum(astuple(culprits), ())), diverges)
        taken = self.blends.moved(base | chosen)
        enabling = frozenset(culprits.enabling if culprits.needed else ())
        if enabling and diverges(enabling) is False:
            # They are there only so that the rest can run, and belong on both sides.
            base = self.blends.moved(base | enabling)
        moved = taken - base
        guilty = sorted(
            name
            for name in moved
            if name not in enabling and not self._forced(name, moved, chosen, base)
        )
        good, bad = self._candidate(base), self._candidate(taken)
        verdict = judge.confirm(good, bad)
        if (
            isinstance(verdict, Blocked)
            or judge.oracle.spent
            or verdict.relation in ("same", "unsure")
        ):
            rest = finding(start, self.bad, left, judge.experiment, None)
            if judge.oracle.spent:  # The packages that are left to tell apart.
                rest = rest.changed(packages=tuple(sorted(moved)), untested=tuple(sorted(moved)))
            return [replace(rest, settled=False)], frozenset(self.factors)
        whole = finding(good, bad, verdict, judge.experiment, None).changed(
            packages=tuple(guilty), moved_with=tuple(sorted((moved | enabling) - set(guilty)))
        )
        for name in sorted(self._guessed.intersection(guilty)):
            self.catalog.note(
                f"One of the files doesn't give {name}'s version, so that is a guess."
            )
        if len(guilty) > 1 and len(culprits.needed) < len(guilty):
            whole = whole.changed(untested=tuple(guilty))
            return [whole.adding(shown("inseparable packages"))], taken
        return self._to_releases(judge, whole, base), taken

    def _likeliest(self, judge: Judge, names: Sequence[str]) -> list[str]:
        """The few whose code the bad environment runs the most of, when there are many."""
        if len(names) <= 2 * _TRIED_ALONE:
            return []
        run = judge.oracle.observe([self.bad], judge.experiment.but(inspect=1))[0]
        ran = [name for name in names if run.calls.get(name)]
        ran.sort(key=lambda name: (name != self.catalog.package, -run.calls[name]))
        return ran[:_TRIED_ALONE]

    def _without_bystanders(
        self, base: frozenset[str], chosen: frozenset[str], diverges: Effect[str]
    ) -> frozenset[str]:
        """What a chosen package forced along may be guilty without it."""

        def moves_alone(name: str) -> bool:
            with contextlib.suppress(Untestable):
                return chosen.isdisjoint(self.blends.moved(base | {name}))
            return False

        free = frozenset(filter(moves_alone, self.blends.moved(base | chosen) - base - chosen))
        if len(free) > 1 and diverges(free) is False:
            return chosen
        for name in self.factors:
            moved = self.blends.moved(base | chosen) - base
            for dropped in sorted(chosen) if name in moved - chosen else ():
                other = chosen - {dropped} | {name}
                with contextlib.suppress(Untestable):
                    if self.blends.moved(base | other) - base < moved and diverges(other):
                        chosen = other
                        break
        return chosen

    def _forced(
        self, name: str, moved: frozenset[str], chosen: frozenset[str], base: frozenset[str]
    ) -> bool:
        """Whether it moved only because of a package that requires it."""
        users = self.blends.users_of(name) & moved
        if name not in chosen or not users:
            return bool(users)
        with contextlib.suppress(Untestable):
            return not users.isdisjoint(self.blends.moved(base | {name}))
        return True

    def _to_releases(self, judge: Judge, whole: Finding, base: frozenset[str]) -> list[Finding]:
        guilty = whole.change.packages
        before, after = whole.good.environment(), whole.bad.environment()
        if len(guilty) > 1:
            good, bad = (
                ", ".join(f"{n} {e.versions.get(n, 'absent')}" for n in guilty)
                for e in (before, after)
            )
            return [whole.changed(last_good=good, first_bad=bad).adding(shown("packages together"))]
        (package,) = guilty
        first, last = (self._release(package, side) for side in (before, after))
        labels = [side.versions.get(package, "not installed") for side in (before, after)]
        ends = [
            replace(c, label=label)
            for c, label in zip((whole.good, whole.bad), labels, strict=True)
        ]
        whole = whole.changed(last_good=labels[0], first_bad=labels[1])
        if first is None or last is None:
            return [whole]
        log.info("%s is guilty. Searching its releases", package)
        stack = self.blends.stack(base, varying=package)
        inner = between(self.catalog.chooser.index.releases(package), first, last)[1:-1]
        candidates = [ends[0], *(stack.with_release(package, r) for r in inner), ends[1]]
        found = changes_along(judge, candidates, package)
        if isinstance(found, Blocked):
            return [replace(whole, settled=False)]
        return [attributed(one, judge, stack) for one in found]

    def _release(self, package: str, environment: Environment) -> Release | None:
        pin = next((pin for pin in environment.pins if pin.name == package and not pin.url), None)
        return self.catalog.chooser.index.release(package, pin.version) if pin else None
