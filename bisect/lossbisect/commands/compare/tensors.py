"""Two candidates under the gradients probe, judged parameter by parameter."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from lossbisect.cache import Cache
from lossbisect.commands.variants import Variants
from lossbisect.comparison.difference import exactly
from lossbisect.comparison.dtypes import EPSILON
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.observations import BAD, GOOD, Observations
from lossbisect.comparison.rounding import Rerun, in_wider_dtype
from lossbisect.comparison.tensors import Manifest, read_manifest
from lossbisect.comparison.verdict import Blocked
from lossbisect.comparison.whole_gradients import same_gradients, tensors_of
from lossbisect.environments.model import Candidate
from lossbisect.evidence import shown
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import History
from lossbisect.investigation.stages.explain import Explainer
from lossbisect.result import Location
from lossbisect.runs.model import WHOLE

# What one command may leave in the cache unasked, so that a small check still resumes.
KEPT_BYTES = 300_000_000


def compare_tensors(
    judge: Judge,
    explain: Explainer,
    variants: Variants,
    good: Candidate,
    bad: Candidate,
    package: str | None,
) -> Finding:
    pair, overrides = (good, bad), judge.symptom.overrides
    light, judge = judge.running(WHOLE), judge.running(WHOLE.but(tensors=True))
    if blocked := judge.obstacle(*pair) or judge.oracle.reproduce(pair, judge.experiment):
        return finding(*pair, blocked.verdict, judge.experiment, package)
    runs = judge.oracle.observe(pair, judge.experiment)
    ours, theirs = (read_manifest(tensors_of(run)) for run in runs)
    retyped = (ours.dtype, ours.autocast) != (theirs.dtype, theirs.autocast)
    rtol = 0.0 if overrides.exact else overrides.rtol
    order, plain = (GOOD, BAD), None
    if rtol is None and runs[GOOD].trace != runs[BAD].trace:
        plain = _yardstick(variants, good, ours, theirs)
        if plain == bad and not retyped:
            # Eager attention can't be its own yardstick, so the other is judged against it.
            order, plain = (BAD, GOOD), _yardstick(variants, bad, theirs, ours)
    criterion = partial(same_gradients, order=order, perturbed=plain == pair[order[0]], rtol=rtol)
    answer = judge.evaluate(criterion, [*pair, plain] if plain else pair)
    if isinstance(answer, Blocked):
        return finding(*pair, answer.verdict, judge.experiment, package)
    verdict, measured = answer.verdict, answer.measured
    noisy = None if answer.noisy_side is None else pair[answer.noisy_side].label
    found = finding(*pair, verdict, judge.experiment, package).changed(
        margin=measured.margin if measured.margin < math.inf else None,
        margin_of=measured.margin_of,
    )
    gist = shown("gradients in short", measured=measured, noisy=noisy)
    found = replace(found, gradients=measured.rows, gist=gist)
    if order[0] == BAD:
        found = found.adding(shown("relative to", label=bad.label))
    if verdict.relation != "diverged":
        rows = tuple(replace(row, diverged=False) for row in measured.rows)
        # What another dtype makes is more than rounding, and is no change either.
        return replace(found, gradients=rows, is_change=found.is_change and not retyped)
    if not retyped:
        found = explain(light, replace(found, experiment=WHOLE))
    elif plain is not None and explain.enabled:
        found = _kind_in_another_dtype(light, found, plain)
    if measured.enters_at and not (measured.forward_diverged and found.change.location):
        found = found.changed(location=Location("gradient", 1, measured.enters_at))
    return found


def _yardstick(
    variants: Variants, reference: Candidate, ours: Manifest, theirs: Manifest
) -> Candidate:
    """A run whose error is acceptable. The reference itself stands for its perturbed run.

    It is made from the reference: made from the variant, it would share the variant's fault.
    """
    coarser = EPSILON[theirs.precision] > EPSILON[ours.precision]
    if not (coarser or ours.low_precision or theirs.low_precision):
        return reference
    changes = {}
    if (ours.attention, ours.wrap) != ("eager", "none"):
        changes["attention"] = "eager"
    if ours.wrap != "none":
        changes["wrap"] = "none"
    if theirs.dtype != ours.dtype:
        changes["dtype"] = theirs.dtype
    if theirs.autocast != ours.autocast:
        changes["autocast"] = theirs.autocast or "off"
    changes = changes or {"dtype": "float32", "autocast": "off"}
    return variants.of(reference, tuple(changes.items()))


def _kind_in_another_dtype(judge: Judge, found: Finding, plain: Candidate) -> Finding:
    """Not against the reference, whose weights were never rounded to this dtype."""

    def rerun(seen: Observations) -> Rerun | None:
        a, b = seen.but(tensors=True).traces()
        return in_wider_dtype(seen, seen, metrics_of(a, b).results, b, exactly)

    wider = judge.evaluate(rerun, (plain, found.bad))
    if isinstance(wider, Blocked):
        return found.adding(wider.leaving_open("The kind"))
    if wider is None:
        return found.adding(shown("no wider dtype"))
    if wider.difference.exceeded:
        why = shown("other computation", dtype=wider.dtype, gap=wider.difference.largest_relative)
        return found.changed(kind="behaviour").adding(why)
    why = shown("like the plain model", wider.covered, label=plain.label, dtype=wider.dtype)
    return found.changed(kind="precision").adding(why)


def drop_large_tensors(history: History, cache: Cache) -> None:
    """Whole runs go, since a stored run without its tensors would be taken for a whole one."""
    folders = {run.folder for (_, mode), run in history.items() if mode.tensors and run.folder}
    files = (file for folder in folders for file in folder.glob("artifacts/*.npy"))
    if sum(file.stat().st_size for file in files) > KEPT_BYTES:
        for folder in folders:
            cache.discard(folder)
