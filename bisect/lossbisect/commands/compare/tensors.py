"""Two candidates under the gradients probe, judged parameter by parameter."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lossbisect.cache import Cache
from lossbisect.commands.variants import Variants
from lossbisect.comparison.difference import differ, exactly, within
from lossbisect.comparison.dtypes import EPSILON, module_change
from lossbisect.comparison.gradients import GradientComparison, compare_gradients
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.numbers import Numbers
from lossbisect.comparison.observations import BAD, GOOD, Observations
from lossbisect.comparison.rounding import Rerun, in_wider_dtype
from lossbisect.comparison.tensors import Manifest, read_manifest
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.environments.model import Candidate
from lossbisect.evidence import Evidence, shown
from lossbisect.investigation.explain import Explainer
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked, Oracle
from lossbisect.investigation.records import History
from lossbisect.quoting import quoted
from lossbisect.result import GradientRow, Location
from lossbisect.runs.model import WHOLE, Run

# What one command may leave in the cache unasked, so that a small check still resumes.
KEPT_BYTES = 300_000_000


@dataclass(frozen=True)
class Weighed:
    found: Finding
    rows: tuple[GradientRow, ...] = ()
    # The figures in a few words.
    detail: str = ""
    # Within the tolerance, but in another dtype, which is more than rounding.
    retyped: bool = False


def weigh_tensors(
    oracle: Oracle,
    overrides: Overrides,
    explain: Explainer,
    variants: Variants,
    good: Candidate,
    bad: Candidate,
    package: str | None,
) -> Weighed | Blocked:
    judge, pair = Judge(oracle, Numbers(overrides), WHOLE.but(tensors=True)), (good, bad)
    if blocked := oracle.obstacle(pair, judge.experiment) or oracle.reproduce(
        pair, judge.experiment
    ):
        return blocked
    runs = oracle.observe(pair, judge.experiment)
    ours, theirs = (read_manifest(_folder(run)) for run in runs)
    retyped = (ours.dtype, ours.autocast) != (theirs.dtype, theirs.autocast)
    rtol = 0.0 if overrides.exact else overrides.rtol
    order, plain = (GOOD, BAD), None
    if rtol is None and runs[GOOD].trace != runs[BAD].trace:
        plain = _yardstick(variants, good, ours, theirs)
        if plain == bad and not retyped:
            # Eager attention can't be its own yardstick, so the other is judged against it.
            order, plain = (BAD, GOOD), _yardstick(variants, bad, theirs, ours)
    question = partial(_measure, order=order, perturbed=plain == pair[order[0]], rtol=rtol)
    answer = judge.ask(question, [*pair, plain] if plain else pair)
    if isinstance(answer, Blocked):
        return answer
    measured, verdict, noisy, evidence = answer
    if order[0] == BAD:
        evidence += (shown("relative to", label=bad.label),)
    detail = (
        f"gradient error {measured.whole_error:.2g}, tolerance {measured.tolerance:.2g}, "
        f"logits error {measured.logits_error:.2g}"
    )
    if noisy is not None:
        why = f"repeats of {pair[noisy].label} differ nearly as much among themselves"
        verdict, detail = replace(verdict, relation="unsure"), f"{why} ({detail})"
    elif measured.dtype_ruins and not measured.diverged:
        why = "the dtype alone ruins the gradient, so no kernel can be cleared in it"
        verdict, detail = replace(verdict, relation="unsure"), f"{why} ({detail})"
    found = finding(good, bad, verdict, judge.experiment, package).adding(*evidence)
    margin = measured.margin if measured.margin < float("inf") else None
    found = found.changed(margin=margin, margin_of=measured.margin_of)
    if verdict.relation != "diverged":
        rows = tuple(replace(row, diverged=False) for row in measured.rows)
        return Weighed(found, rows, detail, retyped)
    light = replace(judge, experiment=WHOLE)
    if not retyped:
        found = replace(
            explain(light, replace(found, experiment=WHOLE)), experiment=found.experiment
        )
    elif plain is not None and explain.enabled:
        found = _kind_in_another_dtype(light, found, plain)
    if measured.enters_at and not (measured.forward_diverged and found.change.location):
        found = found.changed(location=Location("gradient", 1, measured.enters_at))
    detail += f", entering at {quoted(measured.enters_at)}" * bool(measured.enters_at)
    return Weighed(found, measured.rows, detail, retyped)


def _folder(run: Run) -> Path:
    return Path(run.folder or "") / "artifacts"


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


def _measure(
    seen: Observations, order: tuple[int, int], perturbed: bool, rtol: float | None
) -> tuple[GradientComparison, Verdict, int | None, tuple[Evidence, ...]]:
    """Gives the figures, the verdict, a side too noisy for it, and a yardstick's failure."""
    yardstick, failed = None, []
    for side in seen.sides[2:]:
        plain = seen.of(side).but(perturb=int(perturbed))
        if failure := plain.failure():
            failed.append(shown("failed", what="The acceptable error", cause=failure.cause))
        else:
            yardstick = _folder(plain.runs()[0])
    base, judged = map(_folder, seen.of(*order).runs())
    measured = compare_gradients(base, judged, yardstick=yardstick, rtol=rtol)
    noisy = _noisy_side(seen.of(GOOD, BAD)) if measured.diverged else None
    return measured, _verdict(seen.of(GOOD, BAD), measured), noisy, tuple(failed)


def _verdict(seen: Observations, measured: GradientComparison) -> Verdict:
    a, b = seen.traces()
    metrics = metrics_of(a, b).results
    exact, sized = differ(a, b, metrics), differ(a, b, metrics, within(measured.tolerance))
    # The parameters decide, and the metrics only illustrate.
    drawn = sized if sized.exceeded else exact
    evidence = tuple(shown("gradients", summary=text) for text in measured.summary)
    if measured.diverged:
        return Verdict(
            "diverged", drawn, evidence, step=1, dtype_change=module_change(a.dtypes, b.dtypes)
        )
    curves = tuple(replace(c, diverged=(False,) * len(c.steps)) for c in sized.curves)
    equal = not (measured.whole_error or measured.logits_error)
    return Verdict("same" if equal else "rounding", replace(drawn, curves=curves), evidence)


def _noisy_side(seen: Observations) -> int | None:
    """A side whose own repeat would make as large a difference acceptable."""
    again = seen.but(repeat=1, tensors=False).traces()
    for side, other in ((GOOD, BAD), (BAD, GOOD)):
        first = seen.traces()[side]
        if differ(first, again[side], metrics_of(first, again[side]).results).exceeded:
            repeat = _folder(seen.of(side).but(repeat=1).runs()[0])
            own = compare_gradients(*map(_folder, seen.of(side, other).runs()), yardstick=repeat)
            if own.yardstick_error and not own.diverged:
                return side
    return None


def _kind_in_another_dtype(judge: Judge, found: Finding, plain: Candidate) -> Finding:
    """Not against the reference, whose weights were never rounded to this dtype."""

    def rerun(seen: Observations) -> Rerun | None:
        a, b = seen.but(tensors=True).traces()
        return in_wider_dtype(seen, seen, metrics_of(a, b).results, b, exactly)

    wider = judge.ask(rerun, (plain, found.bad))
    if isinstance(wider, Blocked):
        return found.adding(shown("failed", what="The kind", cause=wider.failure.cause))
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
