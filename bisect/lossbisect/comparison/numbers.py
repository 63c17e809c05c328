"""The criterion for numbers: whether two candidates agree on every result that they give."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from lossbisect.comparison import repeats, rounding
from lossbisect.comparison.difference import Difference, differ, exactly
from lossbisect.comparison.idleness import why_idle
from lossbisect.comparison.metrics import DEVICE, TEXT, Metrics, Names
from lossbisect.comparison.observations import Observations, need
from lossbisect.comparison.text import same_text
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.evidence import shown
from lossbisect.result import SetAside

# A coarsely printed timing can repeat once by chance.
_STEADY_REPEATS = 2
_TEXT_SLACK = 10


@dataclass(frozen=True)
class Numbers:
    overrides: Overrides = field(default_factory=Overrides)

    def __call__(self, seen: Observations) -> Verdict:
        good, bad = seen.traces()
        metrics = self.overrides.metrics_of(good, bad)
        before, after = (run.devices for run in seen.runs())
        if before and after and before != after:
            drawn = replace(differ(good, bad, metrics.results), first_step=1, metric=DEVICE)
            return Verdict("diverged", drawn, (shown("other devices", good=before, bad=after),))
        verdicts: list[Verdict] = []
        for group in self._groups(seen, metrics):
            verdict = self._on(seen, group, metrics)
            if not verdict.agrees:
                return verdict
            if verdict.noisy:  # Noise moves the text too, so only the numbers can be judged.
                if self._reads_text(seen) and len({run.text.lines for run in seen.runs()}) > 1:
                    return replace(verdict, evidence=(*verdict.evidence, shown("text left out")))
                return verdict
            verdicts.append(verdict)
        set_aside: tuple[SetAside, ...] = ()
        if self._reads_text(seen):
            verdict = same_text(seen, self._for_text(verdicts))
            if not verdict.agrees:
                return verdict
            set_aside = verdict.set_aside
            if verdict.difference.curves:
                verdicts.append(verdict)
        verdict = replace(_together(verdicts), set_aside=set_aside)
        if not seen.target and (why := why_idle(seen)):
            return replace(verdict, relation="unsure", evidence=(why,))
        compared = verdict.difference.metrics
        left_out = [name for name in self._differing(seen, metrics) if name not in compared]
        notes = [shown("unsteady", names=left_out)] if left_out else []
        return replace(verdict, evidence=(*verdict.evidence, *notes))

    def _reads_text(self, seen: Observations) -> bool:
        """Not in a search that is after a change of numbers, which a message would lead astray."""
        if seen.target and seen.target.difference.metric != TEXT:
            return False
        asked = not self.overrides.metrics or TEXT in self.overrides.metrics
        return asked and any(run.text.sections for run in seen.runs())

    def _for_text(self, verdicts: Sequence[Verdict]) -> Overrides:
        """Where rounding moves the numbers, it moves those in the text about as far."""
        moved = [v.difference.largest_relative for v in verdicts if v.relation == "rounding"]
        return replace(self.overrides, rtol=_TEXT_SLACK * max(moved)) if moved else self.overrides

    def _differing(self, seen: Observations, metrics: Metrics) -> list[str]:
        good, bad = seen.traces()
        tolerance = self.overrides.tolerance or exactly
        return [name for name in metrics.doubtful if differ(good, bad, [name], tolerance).exceeded]

    def _groups(self, seen: Observations, metrics: Metrics) -> Iterator[Names]:
        """The results, and then the doubtful numbers that differ and prove steady."""
        yield from metrics.groups
        steady = self._differing(seen, metrics)
        for number in range(1, _STEADY_REPEATS + 1):
            for side in map(seen.of, seen.sides):
                if steady:
                    pair = side.traces()[0], side.but(repeat=number).traces()[0]
                    steady = [name for name in steady if not differ(*pair, [name]).exceeded]
        if steady:
            yield tuple(steady)

    def _on(self, seen: Observations, group: Names, metrics: Metrics) -> Verdict:
        good, bad = seen.traces()
        exact = differ(good, bad, group, self.overrides.tolerance or exactly)
        if not exact.exceeded:
            return Verdict("same", exact, against="tolerance")
        step = differ(good, bad, metrics.training).first_step
        any_counts = seen.quick and seen.target and seen.target.relation == "rounding"
        measuring = self.overrides.tolerance is None and not any_counts
        if not self._repeatable(seen, group, step):
            names = tuple(dict.fromkeys((*metrics.results, *group)))
            return repeats.under_noise(seen, replace(metrics, doubtful=()), names, self.overrides)
        if not measuring:
            stepwise = exact.first_step if group == metrics.training else None
            return Verdict("diverged", exact, against="tolerance", step=stepwise)
        twins = seen.or_twins((*metrics.results, *group))
        question = rounding.Question(good, bad, group, exact, step, group == metrics.training)
        return rounding.classify(seen, twins, question)

    def _repeatable(self, seen: Observations, group: Names, step: int | None) -> bool:
        """Whether each side's numbers have come from two processes. A twin's process will do."""
        if seen.quick and seen.target and not seen.target.noisy:
            return True
        good, bad = seen.traces()
        early = step and differ(good.until(step), bad.until(step), group).exceeded
        again = (seen.shortened(step) if step and early else seen).or_twins(group).but(repeat=1)
        need(again)
        tolerance = self.overrides.tolerance or exactly
        pairs = zip(seen.until(again.experiment.steps).traces(), again.traces(), strict=True)
        return not any(differ(first, second, group, tolerance).exceeded for first, second in pairs)


def _together(verdicts: Sequence[Verdict]) -> Verdict:
    """Agreements on several groups of metrics, as one."""
    curves = tuple(curve for verdict in verdicts for curve in verdict.difference.curves)
    stepped = [v.difference for v in verdicts if all(c.metric != TEXT for c in v.difference.curves)]
    counts = (one.steps_compared for one in stepped or [v.difference for v in verdicts])
    steps = max(counts, default=0)
    if not steps:
        return Verdict("unsure", Difference(curves), (shown("nothing shared"),))
    values = (value for curve in verdicts[0].difference.curves for value in curve.good)
    if not any(value is not None and math.isfinite(value) for value in values):
        return Verdict("unsure", Difference(curves), (shown("no numbers"),))
    first = next((verdict for verdict in verdicts if verdict.relation == "rounding"), verdicts[0])
    difference = replace(first.difference, curves=curves, steps_compared=steps)
    return replace(first, difference=difference)
