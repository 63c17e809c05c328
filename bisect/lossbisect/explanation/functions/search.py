"""Find a set of swaps that brings the good numbers back, then make it 1-minimal."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise, takewhile

from lossbisect.explanation.functions.swaps import Swap
from lossbisect.explanation.functions.trials import Swaps, Trials
from lossbisect.search.subsets import by_prefixes, one_minimal

_TRIED_ALONE = 3
_FIRST_GROUP = 8
_GROUP_STARTS = (0, 1, 2, 4, 8, 16, 24, 32, 48, 64)
_FEW = 3
_SMALL_SET = 5
# A set of up to this many is reduced one by one, once halving it has crashed twice.
_TANGLED_SET = 12
# After this many trials that moved no number, the search ends if most of them crashed.
_FRUITLESS = 20


def likeliest_alone(trials: Trials) -> Swaps | None:
    near = _near(trials)
    alone = [frozenset([swap]) for swap in near[:_TRIED_ALONE]]
    return _first_mended(trials, alone, frozenset(near), repairs=2, largest=_TANGLED_SET)


def each_that_stands_alone(trials: Trials) -> Swaps | None:
    """Where mixtures crash, swaps that seem to need no other may not."""
    near = _near(trials)
    pool, alone = frozenset(near), (frozenset([swap]) for swap in near)
    free = (swaps for swaps in alone if trials.linked(swaps, pool) == swaps)
    return _first_mended(trials, islice(free, _FIRST_GROUP), pool, repairs=0)


def in_growing_groups(trials: Trials, most: int = _FRUITLESS) -> Swaps | None:
    """For swaps that need no other. A group that crashes or moves the numbers is halved."""
    waiting = [trials.ranked[start:end] for start, end in pairwise(_GROUP_STARTS)]
    while waiting and trials.count < most and not trials.out_of_runs:
        if len(trials.that_gave("crashed")) == trials.count >= _FIRST_GROUP:
            break
        if not (group := waiting.pop(0)):
            continue
        if trials.is_good(swaps := frozenset(group)):
            return swaps
        if len(group) > 1 and swaps not in trials.that_gave("bad"):
            waiting[:0] = [group[: len(group) // 2], group[len(group) // 2 :]]
        movers = frozenset().union(*(one for one in trials.that_gave("other") if len(one) == 1))
        if len(movers) > 1 and trials.is_good(movers):
            return movers
    return None


def in_larger_sets(trials: Trials) -> Swaps | None:
    """Likely groups first, then everything, then whatever still might run."""
    near = _near(trials)
    pool, everything = frozenset(near), frozenset(trials.ranked)
    alone = [frozenset([swap]) for swap in near]
    groups = [frozenset(near[:_FIRST_GROUP]), *islice(_by_file(near), 1)]
    if good := _first_mended(trials, groups, pool, repairs=2):
        return good
    if mostly_crashed(trials) and (good := each_that_stands_alone(trials)):
        return good
    for whole in filter(None, (pool, everything)):
        [tried] = trials.mended([whole], whole, repairs=5, shed=True)
        if trials.was_good(tried):
            return tried
        if _hopeless(trials):
            return None
    if all_are_cleared(trials):
        return None
    rest = takewhile(lambda _: not _hopeless(trials), [*islice(_by_file(near), 4), *alone])
    if good := _first_mended(trials, rest, pool, repairs=1):
        return good
    # Changes that each moved the numbers part of the way may be the whole of it together.
    return _first_mended(trials, [frozenset().union(*trials.that_gave("other"))], pool, repairs=2)


def first_group(trials: Trials) -> list[Swap]:
    return _near(trials)[:_FIRST_GROUP]


def _near(trials: Trials) -> list[Swap]:
    return [swap for swap in trials.ranked if not swap.remote]


def mostly_crashed(trials: Trials) -> bool:
    return 2 * len(trials.that_gave("crashed")) > len(trials.results)


def all_are_cleared(trials: Trials) -> bool:
    """Whether the bad numbers stayed with every swap made that is seen to be used."""
    return any(swaps.issuperset(_near(trials)) for swaps in trials.that_gave("bad"))


def is_tangled(trials: Trials, swaps: Swaps) -> bool:
    """Whether one of the likeliest seems to run only with several of the others."""
    likeliest = by_evidence(trials, swaps)[:_TRIED_ALONE]
    return any(len(trials.linked([swap], swaps)) > _FEW for swap in likeliest)


def _hopeless(trials: Trials) -> bool:
    return trials.count >= _FRUITLESS and mostly_crashed(trials) and not trials.that_gave("other")


def minimise(trials: Trials, good: Swaps) -> Swaps:
    """A good subset from which no one swap can be left out, as tried."""
    found, crashes = good, len(trials.that_gave("crashed"))

    def restores(swaps: Swaps) -> bool:
        """A patch that can't be mended counts as not good, which may keep too much."""
        nonlocal found
        small = len(found) <= _TANGLED_SET
        if small and len(trials.that_gave("crashed")) >= crashes + 2:
            return swaps >= found
        mended = _first_mended(trials, [swaps], found, repairs=1 if small else 2)
        found = mended or found
        return mended is not None

    # Halving a large set takes many trials, and the likeliest of it may do by itself.
    if len(good) > _TANGLED_SET and trials.is_good(alone := Swaps(by_evidence(trials, good)[:1])):
        return alone
    by_prefixes(by_evidence(trials, good), restores)
    return one_minimal(found, trials.is_good, lambda swaps: _reductions(trials, swaps))


def by_evidence(trials: Trials, swaps: Swaps) -> list[Swap]:
    """In rank order, but first what moved the numbers and last what didn't."""
    cleared = frozenset().union(*trials.that_gave("bad"))
    movers = trials.that_gave("good") + trials.that_gave("other")

    def key(swap: Swap) -> tuple[bool, int]:
        sizes = (len(tried - cleared) for tried in movers if swap in tried)
        return swap in cleared, min(sizes, default=len(trials.ranked) + 1)

    return sorted(trials.in_order(swaps), key=key)


def _by_file(swaps: Sequence[Swap]) -> Iterator[Swaps]:
    for file in dict.fromkeys(swap.file for swap in swaps):
        yield frozenset(swap for swap in swaps if swap.file == file)


def _first_mended(
    trials: Trials, sets: Iterable[Swaps], pool: Swaps, repairs: int, largest: float = math.inf
) -> Swaps | None:
    waiting = filter(None, sets)
    while batch := list(islice(waiting, trials.width)):
        for tried in trials.mended(batch, pool, repairs, largest=largest):
            if trials.was_good(tried):
                return tried
    return None


def _reductions(trials: Trials, good: Swaps) -> list[Swaps]:
    """Proper subsets worth trying, likeliest first. They include each that lacks a single swap."""
    order = by_evidence(trials, good)
    known = [swaps for swaps in trials.that_gave("good") if swaps < good]
    # Pieces that crash when one is left out may still hold one that works by itself.
    alone = [frozenset([swap]) for swap in (order if len(order) <= _SMALL_SET else order[:1])]
    # What a larger set couldn't do without is likely to be needed still.
    needed = {
        swap
        for larger in trials.that_gave("good")
        for swap in good
        if larger - {swap} in trials.results
    }
    leaving = sorted(order, key=lambda swap: (swap in needed, -order.index(swap)))
    without_one = [good - {swap} for swap in leaving]
    # A caller and its callee can only leave together.
    without_users = [
        frozenset(other for other in good if swap not in trials.linked([other], good))
        for swap in reversed(order)
    ]
    hopeful = [swaps for swaps in without_users if order[0] in swaps]
    options = known + alone + sorted(hopeful, key=len) + without_one
    return [swaps for swaps in dict.fromkeys(options) if swaps and swaps != good]
