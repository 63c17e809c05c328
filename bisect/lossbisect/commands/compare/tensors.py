"""Two candidates under the gradients probe, judged parameter by parameter."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.commands.bench import Bench
from lossbisect.commands.compare.variants import Variants
from lossbisect.commands.searches.findings import Finding, explained, finding
from lossbisect.comparison.difference import differ, within
from lossbisect.comparison.dtypes import EPSILON, module_change
from lossbisect.comparison.gradients import GradientComparison, compare_gradients
from lossbisect.comparison.rounding import in_float64
from lossbisect.comparison.tensors import Manifest, read_manifest
from lossbisect.comparison.traces import CantRun, Traces
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.quoting import quoted
from lossbisect.result import GradientRow, Location
from lossbisect.runs.model import Mode
from lossbisect.runs.runner import OutOfRuns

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


class TensorJudge:
    def __init__(self, bench: Bench, variants: Variants) -> None:
        self.bench = bench
        self.variants = variants
        self.traces = Traces(variants, Mode(tensors=True))
        self.rtol = 0.0 if bench.overrides.exact else bench.overrides.rtol

    def weigh(self, good: Candidate, bad: Candidate, package: str | None) -> Weighed:
        a, b = self.traces.of_both(good, bad)
        ours, theirs = (read_manifest(self._folder(side)) for side in (good, bad))
        retyped = (ours.dtype, ours.autocast) != (theirs.dtype, theirs.autocast)
        base, judged, plain, notes = good, bad, None, []
        if self.rtol is None and a.series != b.series:
            plain = self._yardstick(good, ours, theirs)
            if plain is bad and not retyped:
                # Eager attention can't be its own yardstick, so the other is judged against it.
                base, judged, plain = bad, good, self._yardstick(bad, theirs, ours)
                notes.append(f"Errors are relative to {bad.label}, which is the plain model.")
        yardstick = None
        try:
            if plain is base:
                yardstick = self._folder(base, nudge=True)
            elif plain is not None:
                yardstick = self._folder(plain)
        except CantRun as error:
            notes.append(f"The yardstick won't run: {error}")
        measured = compare_gradients(
            self._folder(base), self._folder(judged), yardstick=yardstick, rtol=self.rtol
        )

        verdict = self._verdict(good, bad, measured)
        detail = (
            f"gradient error {measured.whole_error:.2g}, tolerance {measured.tolerance:.2g}, "
            f"logits error {measured.logits_error:.2g}"
        )
        if measured.diverged and (noisy := self._noisy_side(good, bad)):
            why = f"repeats of {noisy.label} differ nearly as much among themselves"
            verdict, detail = replace(verdict, relation="unsure"), f"{why} ({detail})"
        elif measured.dtype_ruins and not measured.diverged:
            why = "the dtype alone ruins the gradient, so no kernel can be cleared in it"
            verdict, detail = replace(verdict, relation="unsure"), f"{why} ({detail})"
        found = finding(good, bad, verdict, self.traces, package).adding(*notes)
        rows = measured.rows
        if verdict.relation == "diverged":
            found = self._explained(found, measured, plain if retyped else None, retyped)
            detail += f", entering at {quoted(measured.enters_at)}" * bool(measured.enters_at)
        else:
            rows = tuple(replace(row, diverged=False) for row in rows)
        return Weighed(found, rows, detail, retyped)

    def _folder(self, candidate: Candidate, **mode: object) -> Path:
        return Path(self.traces.but(**mode).run(candidate).folder or "") / "artifacts"

    def _yardstick(self, reference: Candidate, ours: Manifest, theirs: Manifest) -> Candidate:
        """A run whose error is acceptable. The reference itself stands for its nudged run.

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
        return self.variants.of(reference, tuple(changes.items()))

    def _verdict(self, good: Candidate, bad: Candidate, measured: GradientComparison) -> Verdict:
        a, b = self.traces.of_both(good, bad)
        metrics = self.bench.overrides.choose(a, b)[0]
        exact, sized = differ(a, b, metrics), differ(a, b, metrics, within(measured.tolerance))
        # The parameters decide, and the metrics only illustrate.
        if measured.diverged:
            curves = (sized if sized.exceeded else exact).curves
        else:
            curves = tuple(replace(c, diverged=(False,) * len(c.steps)) for c in sized.curves)
        shown = replace(
            sized if sized.exceeded else exact,
            curves=curves,
            margin=measured.margin if measured.margin < float("inf") else None,
        )
        if measured.diverged:
            retyped = module_change(a.dtypes, b.dtypes)
            return Verdict("diverged", shown, measured.summary, dtype_change=retyped)
        equal = not (measured.whole_error or measured.logits_error)
        return Verdict("same" if equal else "rounding", shown, measured.summary)

    def _noisy_side(self, good: Candidate, bad: Candidate) -> Candidate | None:
        """A side whose own repeat would make as large a difference acceptable."""
        again = self.traces.but(repeat=1, tensors=False)
        again.start(good, bad)
        for side, other in ((good, bad), (bad, good)):
            if differ(self.traces.of(side), again.of(side), again.of(side).metrics).exceeded:
                repeat = self._folder(side, repeat=1)
                own = compare_gradients(self._folder(side), self._folder(other), yardstick=repeat)
                if own.yardstick_error and not own.diverged:
                    return side
        return None

    def _explained(
        self, found: Finding, measured: GradientComparison, plain: Candidate | None, retyped: bool
    ) -> Finding:
        light = self.traces.but(tensors=False)
        if not retyped:
            found = replace(explained(self.bench, replace(found, traces=light)), traces=self.traces)
            # The explainer drops a verdict's sentences, but no experiment repeats these figures.
            evidence = dict.fromkeys((*measured.summary, *found.change.evidence))
            found = found.changed(evidence=tuple(evidence))
        elif plain is not None and self.bench.options.explain:
            # Not against the reference, whose weights were never rounded to this dtype.
            with contextlib.suppress(OutOfRuns):
                wide = in_float64(light, (plain, found.bad), self.traces.of(plain).metrics)
                if wide is not None:
                    fate = "remains" if wide.exceeded else "vanishes"
                    why = f"Its difference from {plain.label} {fate} when both run in float64."
                    found = found.changed(kind="behaviour" if wide.exceeded else "precision")
                    found = found.adding(why)
        if measured.enters_at and not (measured.forward_diverged and found.change.location):
            found = found.changed(location=Location("gradient", 1, measured.enters_at))
        return found


def drop_large_tensors(bench: Bench) -> None:
    """Whole runs go, since a stored run without its tensors would be taken for a whole one."""
    history = bench.runner.history
    folders = {run.folder for (_, mode), run in history.items() if mode.tensors and run.folder}
    files = (file for folder in folders for file in folder.glob("artifacts/*.npy"))
    if sum(file.stat().st_size for file in files) > KEPT_BYTES:
        for folder in folders:
            bench.cache.discard(folder)
