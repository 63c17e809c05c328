"""One change explained: where it first shows, what kind it is, and which functions make it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lossbisect.comparison.difference import differ
from lossbisect.comparison.traces import CantRun, Traces
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.build import Builder
from lossbisect.environments.installed import find_installed
from lossbisect.environments.model import Candidate
from lossbisect.errors import LossbisectError
from lossbisect.explanation.functions import Hint, Side, Trial, find_functions
from lossbisect.explanation.kind import Pair, classify
from lossbisect.explanation.location import Place, locate
from lossbisect.progress import log
from lossbisect.result import Change
from lossbisect.runs.model import Run
from lossbisect.runs.runner import Job, OutOfRuns
from lossbisect.storage import digest
from lossbisect.trace import Series

# Experiments go on for this many steps after the first that diverges.
STEPS_PAST = 2


class Explainer:
    def __init__(self, builder: Builder, width: int) -> None:
        """`width` is how many mixes to try at once."""
        self.builder = builder
        self.width = width

    def explain(
        self, change: Change, traces: Traces, pair: Pair, verdict: Verdict, functions: bool = True
    ) -> Change:
        """The change with all that could be learnt. A failure costs only the part that failed."""
        if len(change.packages) == 1:
            pair = (
                replace(pair[0], packages=change.packages),
                replace(pair[1], packages=change.packages),
            )
        log.info("Explaining %s -> %s", change.last_good, change.first_bad)
        step = verdict.difference.first_step or 1
        traces = traces.until(max(step, 1) + STEPS_PAST)
        inspected = traces.but(inspect=max(step, 1))
        inspected.start(*pair)
        notes: list[str] = []
        runs, place = None, None
        with _failures_noted("The place", notes):
            runs = inspected.run(pair[0]), inspected.run(pair[1])
            files = (Path(run.folder or "") / "fingerprints.jsonl" for run in runs)
            place = locate(next(files), next(files), verdict.relation == "rounding")
            change = replace(change, location=place.location if place else None)
        with _failures_noted("The kind", notes):
            found = classify(traces, pair, verdict)
            # The experiment on the kind says all that the verdict did, bar a statistical test.
            settled = found.kind not in ("rounding", "unknown") and verdict.confidence is None
            kept = [text for text in change.evidence if not (settled and text in verdict.evidence)]
            change = replace(change, kind=found.kind, evidence=(*kept, *found.evidence))
        if functions and runs and len(change.packages) == 1:
            with _failures_noted("The function", notes):
                change = self._functions(change, traces, pair, verdict, runs, place)
        return replace(change, evidence=(*change.evidence, *notes))

    def _functions(
        self,
        change: Change,
        traces: Traces,
        pair: Pair,
        verdict: Verdict,
        runs: tuple[Run, Run],
        place: Place | None,
    ) -> Change:
        package = change.packages[0]
        roots = [self._root(side, package) for side in pair]
        if None in roots:
            return change
        good, bad = (
            Side(Path(root or ""), frozenset(run.imported), frozenset(run.executed))
            for root, run in zip(roots, runs, strict=True)
        )
        names = (place.location.module_class, *place.callers) if place else ()
        hints = [Hint(None, None, "bad", name) for name in dict.fromkeys(names) if name]

        def try_mixes(mixes: Sequence[Mapping[str, str]]) -> list[Trial]:
            candidates = [
                pair[1].patched(f"{pair[1].label} mix {digest(mix)[:6]}", dict(mix))
                for mix in mixes
            ]
            traces.start(*candidates)
            return [_trial(traces, pair, verdict, mix) for mix in candidates]

        log.info("Swapping old code into %s", change.first_bad)
        found = find_functions(good, bad, hints, try_mixes, width=self.width)
        change = replace(change, diff=found.diff, suspects=found.suspects)
        if found.functions and verdict.confidence is not None:
            why = "Swapping these back gave numbers like the good side's, but the probe is noisy."
            return replace(change, suspects=found.functions, evidence=(*change.evidence, why))
        return replace(
            change, functions=found.functions, evidence=(*change.evidence, found.evidence)
        )

    def _root(self, candidate: Candidate, package: str) -> Path | None:
        environment = candidate.environment()
        if environment.layer and environment.layer.name == package:
            return environment.layer.folder
        installed = find_installed(self.builder.build(environment).sites, package)
        return installed.site if installed else None


def _trial(traces: Traces, pair: Pair, verdict: Verdict, mix: Candidate) -> Trial:
    """A mix is good if it is within the good side's tolerance, and far nearer than bad is."""
    try:
        mixed = traces.of(mix)
    except CantRun:
        return Trial("crashed", traces.runs.run(Job(mix, traces.mode, traces.horizon)).log[-8000:])
    good, bad = traces.of_both(*pair)
    curves = {(curve.metric, curve.rank): curve for curve in verdict.difference.curves}
    metrics = {metric for metric, _ in curves}

    def tolerance(series: Series) -> dict[int, float]:
        curve = curves.get((series.metric, series.rank))
        return dict(zip(curve.steps, curve.tolerance, strict=True)) if curve else {}

    gap = differ(good, bad, metrics).largest_relative
    for outcome, side in (("good", good), ("bad", bad)):
        difference = differ(side, mixed, metrics, tolerance)
        if not difference.exceeded and difference.largest_relative <= gap / 10:
            return Trial("good" if outcome == "good" else "bad")
    return Trial("other")


@contextlib.contextmanager
def _failures_noted(what: str, notes: list[str]) -> Iterator[None]:
    try:
        yield
    except OutOfRuns:
        notes.append(f"{what} wasn't settled before --max-runs was spent.")
    except (CantRun, LossbisectError) as error:
        notes.append(f"{what} couldn't be found: {str(error).splitlines()[0]}")
    except Exception as error:
        log.debug("The explanation failed", exc_info=True)
        notes.append(f"{what} couldn't be found, through a fault in lossbisect: {error!r}.")
