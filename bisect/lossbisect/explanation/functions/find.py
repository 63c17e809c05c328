"""Run the function search, and say what it proved or why it proved nothing."""

import difflib
import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lossbisect.explanation.functions.contract import Finding, Hint, Side, TryMixes
from lossbisect.explanation.functions.ranking import rank
from lossbisect.explanation.functions.release import Release
from lossbisect.explanation.functions.search import by_evidence, find_good, minimise
from lossbisect.explanation.functions.swaps import Difference, Swap
from lossbisect.explanation.functions.trials import BudgetSpent, Trials
from lossbisect.explanation.functions.units import Unit, first_line
from lossbisect.quoting import quoted

_SUSPECTS = 5


def find_functions(
    good: Side,
    bad: Side,
    hints: Sequence[Hint],
    try_mixes: TryMixes,
    budget: int = 60,
    width: int = 1,
) -> Finding:
    """Find a 1-minimal set of definitions whose old versions bring the good numbers back.

    At most `budget` mixes are tried, at most `width` in a call. One may be empty, as a control.
    """
    with _collector_paused():
        difference = Difference(Release(good), Release(bad))
    trials = Trials(difference, rank(difference, hints), try_mixes, budget, width)
    try:
        found = find_good(trials)
        if not found:
            return _unproved(trials, _why_not(difference, trials))
        culprits = trials.in_order(minimise(trials, found))
        # Until some mix has given the bad numbers, the way of running mixes could be the cure.
        needs_control = len(culprits) == 1 and not trials.that_gave("bad")
        if needs_control and trials.first_good([frozenset()]) is not None:
            reason = "The bad release gave the good numbers with nothing swapped"
            return Finding((), (), "", f"{reason}, so swapping proves nothing.", trials.count)
    except BudgetSpent:
        return _unproved(trials, _why_stopped(trials, budget))
    names = ", ".join(quoted(swap.name) for swap in culprits)
    evidence = f"Restoring {names} brings the good numbers back"
    evidence += ", and none of them can be left out." if len(culprits) > 1 else "."
    return Finding(_labels(culprits), (), _diff(culprits), evidence, trials.count)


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


def _unproved(trials: Trials, evidence: str) -> Finding:
    near = frozenset(swap for swap in trials.ranked if not swap.remote)
    pool = next(iter(trials.that_gave("good")), near)
    suspects = by_evidence(trials, pool)[:_SUSPECTS]
    return Finding((), _labels(suspects), _diff(suspects), evidence, trials.count)


def _labels(swaps: Sequence[Swap]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label for swap in swaps for label in swap.labels))


def _why_stopped(trials: Trials, budget: int) -> str:
    spent = f"The budget of {budget} trials was spent"
    if good := trials.that_gave("good"):
        return (
            f"{spent}: restoring {len(good[0])} of the changed definitions brings the good "
            "numbers back, but the proof that each is needed is unfinished."
        )
    crashed = len(trials.that_gave("crashed"))
    return f"{spent} before any mix brought the good numbers back" + (
        f"; {crashed} of the mixes would not run." if crashed else "."
    )


def _why_not(difference: Difference, trials: Trials) -> str:
    elsewhere = "the cause may lie in compiled code, a data file or another package"
    if unreadable := sorted(difference.good.unreadable | difference.bad.unreadable):
        elsewhere = f"the cause may lie in {unreadable[0]}, which this Python can't parse"
    if not trials.results:
        return f"None of the Python code that ran has changed; {elsewhere}."
    near = frozenset(swap for swap in trials.ranked if not swap.remote)
    whole = {trial.outcome for swaps, trial in trials.results.items() if swaps >= near}
    restored = "Restoring the changed Python code that ran"
    if "other" in whole:
        return f"{restored} gives a third set of numbers; part of {elsewhere}."
    if "bad" in whole:
        return f"{restored} leaves the bad numbers; {elsewhere}."
    return (
        f"{len(trials.that_gave('crashed'))} of {len(trials.results)} mixes of the two releases "
        "would not run, and no other brought the good numbers back."
    )


def _diff(swaps: Sequence[Swap]) -> str:
    """A unified diff from good to bad of each definition, with its files' line numbers."""
    out = []
    for swap in swaps:
        header = all(unit.kind == "class" for unit in swap.units) and len(swap.units) == 2
        (old_at, old), (new_at, new) = (_lines(unit, header) for unit in (swap.old, swap.new))
        out += [f"--- good/{swap.old.file if swap.old else swap.file}", f"+++ bad/{swap.file}"]
        for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes():
            (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
            out.append(f"@@ -{old_at + a},{a_end - a} +{new_at + b},{b_end - b} @@ {swap.name}")
            for tag, i, i_end, j, j_end in group:
                out += [(" " if tag == "equal" else "-") + line for line in old[i:i_end]]
                out += ["+" + line for line in new[j:j_end] if tag != "equal"]
    return "".join(f"{line}\n" for line in out)


def _lines(unit: Unit | None, header: bool) -> tuple[int, list[str]]:
    if unit is None:
        return 0, []
    module = unit.module
    texts = (
        module.indent(n) + module.text[slice(*module.span(n, header=header))] for n in unit.nodes
    )
    return first_line(unit.nodes[0]), "\n".join(texts).split("\n")
