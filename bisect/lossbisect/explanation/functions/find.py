"""Run the function search, and say what it proved or why it proved nothing."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from lossbisect.evidence import Claim, Evidence, shown
from lossbisect.explanation.functions import search
from lossbisect.explanation.functions.contract import Hint, Patch, Side, Trial, TryPatches
from lossbisect.explanation.functions.diffs import diff_of
from lossbisect.explanation.functions.files import OldFiles
from lossbisect.explanation.functions.patching import build_patch
from lossbisect.explanation.functions.ranking import rank
from lossbisect.explanation.functions.release import Release
from lossbisect.explanation.functions.statements import lines_that_need, swaps_of_statements
from lossbisect.explanation.functions.swaps import Difference, Swap
from lossbisect.explanation.functions.trials import Swaps, Trials
from lossbisect.progress import log
from lossbisect.result import ProvedBy

_SUSPECTS = 5
_TRIES_TO_UNTANGLE = 8
_NOT_BACK: dict[str, Claim] = {"bad": "bad numbers stay", "other": "third numbers"}


@dataclass(frozen=True)
class Proof:
    """Either `functions`, proved by swapping, or `suspects`, likeliest first. Never both."""

    evidence: Evidence
    functions: tuple[str, ...] = ()
    proved_by: ProvedBy | None = None
    suspects: tuple[str, ...] = ()
    diff: str = ""
    trials: int = 0
    # The bad release's files with `functions` restored. Empty where new code went into the good.
    patch: Mapping[str, str] = field(default_factory=dict)
    # The definitions behind `functions` or `suspects`, and the two releases.
    swaps: Sequence[Swap] = field(default=(), compare=False)
    difference: Difference | None = field(default=None, compare=False)


def difference_between(good: Side, bad: Side) -> Difference:
    with _collector_paused():
        return Difference(Release(good), Release(bad))


def find_functions(
    difference: Difference,
    hints: Sequence[Hint],
    try_patches: TryPatches,
    budget: int = 70,
    width: int = 1,
    both_ways: bool = True,
) -> Proof:
    """Find a 1-minimal set of definitions that make the change.

    At most `budget` patches are tried, at most `width` in a call. One may be a control.
    With `both_ways`, new code may be tried in the good release.
    """
    runner = _Budgeted(try_patches, budget)

    def trials_of(difference: Difference, swaps: Sequence[Swap], forwards: bool = True) -> Trials:
        ranked = rank(difference, swaps, hints if forwards else [hint.flipped() for hint in hints])
        log.debug("  Ranked: %s", ", ".join(swap.name for swap in ranked[:12]))
        return Trials(difference, ranked, runner, width, forwards)

    def in_other_ways() -> Iterator[tuple[Trials, Swaps | None]]:
        """For old definitions that won't run in the bad release."""
        lines = trials_of(difference, swaps_of_statements(difference, difference.swaps))
        yield lines, search.in_growing_groups(lines)
        if both_ways:
            backwards = Difference(difference.bad, difference.good)
            new = trials_of(backwards, backwards.swaps, forwards=False)
            yield new, search.likeliest_alone(new) or search.each_that_stands_alone(new)

    def with_the_lines_that_need(setters: list[Swap]) -> Iterator[tuple[Trials, Swaps | None]]:
        """An old constructor, say, sets too little for new code elsewhere."""
        for setter in setters:
            if lines := lines_that_need(setter, difference, difference.swaps):
                mixed = trials_of(difference, [setter, *lines])
                yield mixed, Swaps(mixed.ranked) if mixed.is_good(Swaps(mixed.ranked)) else None

    def attempts() -> Iterator[tuple[Trials, Swaps | None]]:
        others = in_other_ways()
        yield whole, search.likeliest_alone(whole)
        yield from with_the_lines_that_need(search.first_group(whole))
        if search.mostly_crashed(whole):
            yield from others
        yield whole, search.in_larger_sets(whole)
        if whole.that_gave("crashed") and not search.all_are_cleared(whole):
            yield from others

    def untangled(found: Swaps) -> Iterator[tuple[Trials, Swaps | None]]:
        """Definitions that only run together say less than the statements in them that matter."""
        yield from with_the_lines_that_need(whole.in_order(found))
        lines = trials_of(difference, swaps_of_statements(difference, whole.in_order(found)))
        yield lines, search.in_growing_groups(lines, most=_TRIES_TO_UNTANGLE)

    whole = trials_of(difference, difference.swaps)
    trials, found = next((attempt for attempt in attempts() if attempt[1]), (whole, None))
    if found and trials is whole and search.is_tangled(whole, found):
        trials, found = next((fewer for fewer in untangled(found) if fewer[1]), (whole, found))
    proved = search.minimise(trials, found) if found else frozenset()
    # Until some patch has given the bad numbers, the way of running patches could be the cure.
    if len(proved) == 1 and not runner.left_as_it_was[trials.forwards] and trials.is_good(Swaps()):
        proof = Proof(shown("swap control"))
    elif runner.out_of_runs:
        proof = _unproved(trials, _why_stopped(trials, runner))
    else:
        proof = _proved(trials, proved) if proved else _by_files(whole, runner)
    return replace(proof, trials=len(runner.outcomes), difference=difference)


class _Budgeted:
    """Tries patches until the budget is spent. Once one couldn't be tried, no other is."""

    def __init__(self, try_patches: TryPatches, budget: int) -> None:
        self._try_patches, self._budget = try_patches, budget
        self.outcomes: list[str] = []
        self.out_of_runs = False
        # By whether it went into the bad release: whether some patch changed no result.
        self.left_as_it_was = {True: False, False: False}

    def __call__(self, patches: Sequence[Patch]) -> list[Trial]:
        allowed = [] if self.out_of_runs else patches[: self._budget - len(self.outcomes)]
        trials = list(self._try_patches(allowed)) if allowed else []
        trials += [Trial("blocked")] * (len(patches) - len(trials))
        self.out_of_runs = trials[0].outcome == "blocked"
        for patch, trial in zip(patches, trials, strict=True):
            if trial.outcome != "blocked":
                self.outcomes.append(trial.outcome)
            if trial.outcome == ("bad" if patch.into_bad else "good"):
                self.left_as_it_was[patch.into_bad] = True
        return trials


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing makes millions of lasting objects, which the collector would scan over and over."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _proved(trials: Trials, proved: Swaps) -> Proof:
    culprits, trial = trials.in_order(proved), trials.results[proved]
    names = list(dict.fromkeys(swap.name for swap in culprits))
    if not trials.forwards:
        labels, culprits = _labels(culprits), [swap.flipped() for swap in culprits]
        evidence = shown("brought about", names=names)
        return Proof(evidence, labels, "new code", diff=diff_of(culprits), swaps=culprits)
    in_part = any(swap.part for swap in culprits)
    claim: Claim = "lines restored" if in_part else "restored"
    return Proof(
        shown(claim, trial.covered, names=names, how=trial.how),
        _labels(culprits),
        "old lines" if in_part else "old code",
        diff=diff_of(culprits),
        patch=build_patch(trials.difference, proved),
        swaps=culprits,
    )


def _by_files(whole: Trials, runner: _Budgeted) -> Proof:
    """No swap gave a proof. Only with all the old files in place is Python code ruled out."""
    difference = whole.difference
    old = OldFiles(difference, runner)
    unreadable = min(difference.good.unreadable | difference.bad.unreadable, default=None)
    if (trial := old.try_all()) is None:
        return Proof(shown("no code changed", unreadable=unreadable))
    if trial.outcome == "good":
        files = old.narrowed([swap.file for swap in whole.ranked])
        labels, trial = old.definitions_in(files), old.trial(files)
        if labels and (runner.left_as_it_was[True] or old.control().outcome == "bad"):
            names = [label.partition("::")[2] for label in labels]
            why = shown("lines restored", trial.covered, names=names, how=trial.how)
            patch = old.with_removed(files)
            return Proof(why, labels, "old lines", diff=old.diff(files), patch=patch)
    if runner.out_of_runs:
        return _unproved(whole, _why_stopped(whole, runner))
    if trial.outcome in _NOT_BACK and old.complete:
        return _unproved(whole, shown(_NOT_BACK[trial.outcome], unreadable=unreadable), True)
    crashed, count = runner.outcomes.count("crashed"), len(runner.outcomes)
    why = shown("swaps crash", crashed=crashed, trials=count)
    return _unproved(whole, why, search.all_are_cleared(whole))


def _unproved(trials: Trials, evidence: Evidence, all_were_tried: bool = False) -> Proof:
    near = frozenset(swap for swap in trials.ranked if not swap.remote)
    if all_were_tried:  # Then only what moved the numbers is still a suspect.
        near &= frozenset().union(*(s for s in trials.that_gave("other") if len(s) == 1))
    suspects = search.by_evidence(trials, next(iter(trials.that_gave("good")), near))[:_SUSPECTS]
    labels = _labels(suspects)
    suspects = suspects if trials.forwards else [swap.flipped() for swap in suspects]
    return Proof(evidence, suspects=labels, diff=diff_of(suspects), swaps=suspects)


def _labels(swaps: Sequence[Swap]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label for swap in swaps for label in swap.labels))


def _why_stopped(trials: Trials, runner: _Budgeted) -> Evidence:
    count = len(runner.outcomes)
    if good := trials.that_gave("good"):
        return shown("swaps unfinished", trials=count, count=len(good[0]))
    return shown("swaps spent", trials=count, crashed=runner.outcomes.count("crashed"))
