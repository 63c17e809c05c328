"""Run the function search, and say what it proved or why it proved nothing."""

import difflib
import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from lossbisect.evidence import Claim, Evidence, shown
from lossbisect.explanation.functions.contract import Hint, Side, TryPatches
from lossbisect.explanation.functions.patching import build_patch
from lossbisect.explanation.functions.ranking import rank
from lossbisect.explanation.functions.release import Release
from lossbisect.explanation.functions.search import by_evidence, find_good, minimise
from lossbisect.explanation.functions.swaps import Difference, Swap
from lossbisect.explanation.functions.trials import Trials
from lossbisect.explanation.functions.units import Unit, first_line
from lossbisect.progress import log

_SUSPECTS = 5


@dataclass(frozen=True)
class Proof:
    """Either `functions`, proved by swapping, or `suspects`, likeliest first. Never both."""

    functions: tuple[str, ...]
    suspects: tuple[str, ...]
    diff: str
    evidence: Evidence
    trials: int
    # The bad release's files with `functions` restored.
    patch: Mapping[str, str] = field(default_factory=dict)
    # The definitions behind `functions` or `suspects`, and the release that has them.
    swaps: Sequence[Swap] = field(default=(), compare=False)
    bad: Release | None = field(default=None, compare=False)


def find_functions(
    good: Side,
    bad: Side,
    hints: Sequence[Hint],
    try_patches: TryPatches,
    budget: int = 60,
    width: int = 1,
) -> Proof:
    """Find a 1-minimal set of definitions whose old versions bring the good numbers back.

    At most `budget` patches are tried, at most `width` in a call. One may be a control.
    """
    with _collector_paused():
        difference = Difference(Release(good), Release(bad))
    trials = Trials(difference, rank(difference, hints), try_patches, budget, width)
    log.debug("  Ranked: %s", ", ".join(swap.name for swap in trials.ranked[:12]))
    found = find_good(trials)
    proved = minimise(trials, found) if found else frozenset()
    # Until some patch has given the bad numbers, the way of running patches could be the cure.
    if len(proved) == 1 and not trials.that_gave("bad") and trials.is_good(frozenset()):
        return Proof((), (), "", shown("swap control"), trials.count)
    if trials.out_of_runs:
        return _unproved(difference, trials, _why_stopped(trials))
    if not proved:
        return _unproved(difference, trials, _why_not(difference, trials))
    culprits, trial = trials.in_order(proved), trials.results[proved]
    names = [swap.name for swap in culprits]
    evidence = shown("restored", trial.covered, names=names, how=trial.how)
    patch = build_patch(difference, proved)
    found_in = patch, culprits, difference.bad
    return Proof(_labels(culprits), (), _diff(culprits), evidence, trials.count, *found_in)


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


def _unproved(difference: Difference, trials: Trials, evidence: Evidence) -> Proof:
    near = frozenset(swap for swap in trials.ranked if not swap.remote)
    # With everything swapped and the numbers not back, only what moved them is still a suspect.
    if evidence.claim in ("bad numbers stay", "third numbers"):
        near &= frozenset().union(*(s for s in trials.that_gave("other") if len(s) == 1))
    pool = next(iter(trials.that_gave("good")), near)
    suspects = by_evidence(trials, pool)[:_SUSPECTS]
    proof = Proof((), _labels(suspects), _diff(suspects), evidence, trials.count)
    return replace(proof, swaps=suspects, bad=difference.bad)


def _labels(swaps: Sequence[Swap]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label for swap in swaps for label in swap.labels))


def _why_stopped(trials: Trials) -> Evidence:
    if good := trials.that_gave("good"):
        return shown("swaps unfinished", trials=trials.count, count=len(good[0]))
    return shown("swaps spent", trials=trials.count, crashed=len(trials.that_gave("crashed")))


def _why_not(difference: Difference, trials: Trials) -> Evidence:
    unreadable = min(difference.good.unreadable | difference.bad.unreadable, default=None)
    if not trials.results:
        return shown("no code changed", unreadable=unreadable)
    near = frozenset(swap for swap in trials.ranked if not swap.remote)
    whole = {trial.outcome for swaps, trial in trials.results.items() if swaps >= near}
    if whole & {"other", "bad"}:
        claim: Claim = "third numbers" if "other" in whole else "bad numbers stay"
        return shown(claim, unreadable=unreadable)
    crashed = len(trials.that_gave("crashed"))
    return shown("swaps crash", crashed=crashed, trials=len(trials.results))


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
