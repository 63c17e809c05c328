"""The symptom "numbers": the probe gives other results, be they numbers or text.

Its criterion is long, and lies in `comparison/`.
"""

from __future__ import annotations

import math
from typing import Literal

from lossbisect.comparison import noise, text
from lossbisect.comparison.difference import differ, exactly
from lossbisect.comparison.floor import least_floor
from lossbisect.comparison.metrics import DEVICE, TEXT, metrics_of
from lossbisect.comparison.numbers import Numbers
from lossbisect.comparison.observations import BAD, GOOD, Observations
from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Evidence, shown
from lossbisect.explanation.functions.contract import Hint, Trial
from lossbisect.explanation.inspection import Inspection, place_between
from lossbisect.explanation.kind import Classification, classify
from lossbisect.quoting import listed, quoted
from lossbisect.result import Change
from lossbisect.runs.journal import PRINTED
from lossbisect.runs.model import Experiment
from lossbisect.symptoms.base import CURE, Gaps, Symptom

# A candidate is taken for one end when it is this many times nearer to it than to the other.
_MUCH_NEARER = 100
# A first difference is seldom rounding past this many floors (1e-4 in float32) or this part.
_PLAIN_FLOORS, _PLAIN_PART = 1000, 0.05


class Results(Symptom):
    name = "numbers"
    options = ("--metric", "--exact", "--atol", "--rtol", "--seeds")
    stops_early = True
    has_a_place = True
    bad_is_worse = False

    def without_noise(self, seen: Observations) -> Experiment:
        """With deterministic kernels, if they make two noisy ends repeat and still diverge."""
        steady = seen.but(deterministic=True)
        noisy = all(run.used_torch for run in seen.runs()) and _repeats(seen) is False
        if noisy and _repeats(steady) and self.compare(steady).relation == "diverged":
            return steady.experiment
        return seen.experiment

    def compare(self, seen: Observations) -> Verdict:
        return Numbers(self.overrides)(seen)

    def at_first_sight(self, seen: Observations) -> Verdict:
        good, bad = seen.traces()
        metrics, tolerance = self.overrides.metrics_of(good, bad), self.overrides.tolerance
        results, training = (
            differ(good, bad, names, tolerance or exactly)
            for names in (metrics.results, metrics.training)
        )
        return Verdict("unsure", results, step=training.first_step)

    def is_plain_to_see(self, seen: Observations) -> bool:
        """Where it first shows, since training amplifies rounding to any size in time."""
        sight = self.at_first_sight(seen)
        if self.overrides.tolerance:
            return sight.difference.exceeded
        good, bad = (trace.until(sight.step) for trace in seen.traces())
        metrics = self.overrides.metrics_of(good, bad)
        size = differ(good, bad, metrics.training if sight.step else metrics.results)
        return size.largest_relative > min(_PLAIN_FLOORS * least_floor(good), _PLAIN_PART)

    def sure_to_need(self, seen: Observations) -> Experiment | None:
        measures_rounding = self.overrides.tolerance is None and seen.traces()[0].dtypes
        return seen.experiment.but(perturb=1) if measures_rounding else None

    def nearer_end(self, seen: Observations) -> Literal["good", "bad"] | None:
        good, bad, tried = seen.traces()
        metrics = self.overrides.metrics_of(good, bad)
        # Later steps are left out, since they amplify any difference.
        step = self.at_first_sight(seen.of(GOOD, BAD)).step
        names = metrics.training if step else metrics.results
        to_good, to_bad = (
            differ(end.until(step), tried.until(step), names).largest_relative
            for end in (good, bad)
        )
        if min(to_good, to_bad) * _MUCH_NEARER >= max(to_good, to_bad):
            return None
        return "good" if to_good < to_bad else "bad"

    def judge_cure(self, seen: Observations) -> Trial:
        """The good results count as back only if the criterion finds so over the whole run."""
        assert seen.target
        if seen.target.difference.metric in (TEXT, DEVICE):
            return self._judge_cure_of_text(seen)
        for view in seen.growing(seen.target.step):
            if (trial := self._judge_cure_of_numbers(view)).outcome != "good":
                break
        return trial

    def _judge_cure_of_text(self, seen: Observations) -> Trial:
        assert seen.target
        verdict = self.compare(seen.of(GOOD, CURE))
        if not verdict.agrees_for(seen.target):
            unmoved = not text.at_first_sight(seen.of(BAD, CURE).runs(), seen.target).first
            return Trial("bad" if unmoved else "other")
        same_text = seen.target.difference.metric == TEXT and verdict.relation == "same"
        how = "brings the good text back {over}" if same_text else self.cured(verdict)
        return Trial("good", how=how, covered=seen.coverage(verdict.difference))

    def _judge_cure_of_numbers(self, seen: Observations) -> Trial:
        assert seen.target
        good, bad, cured = seen.traces()
        names = (*metrics_of(good, bad).results, seen.target.difference.metric or "")
        if not differ(bad, cured, names).exceeded:
            return Trial("bad")
        if (known := seen.target.contrast) and noise.is_nearer_the_bad_side(cured, known):
            return Trial("bad")
        verdict = self.compare(seen.of(GOOD, CURE))
        # A difference that only the gradients show gives the criterion nothing to tell apart.
        telling = verdict.relation == "same" or not self.compare(seen.of(GOOD, BAD)).agrees
        # What the cured release doesn't report at all has not come back.
        complete = set(names) & set(good.metrics) <= set(cured.metrics)
        if verdict.agrees_for(seen.target) and telling and complete:
            return Trial("good", how=self.cured(verdict), covered=seen.coverage(verdict.difference))
        gap, moved = (differ(bad, side, names).largest_relative for side in (good, cured))
        return Trial("bad" if moved <= gap / 1000 < math.inf else "other")

    def gaps(self, seen: Observations) -> Gaps | None:
        """In the metric that the search is after, or else in the first that the later is off in."""
        good, *others = seen.traces()
        sought = seen.target.difference.metric if seen.target else None
        for name in filter(None, (sought, *self.overrides.metrics_of(good, others[1]).results)):
            before, after = (differ(good, other, [name]) for other in others)
            if after.exceeded:
                return Gaps(name, before.largest, after.largest)
        return None

    def agrees_in_full(self, seen: Observations) -> bool | None:
        """Whether the second side gives every result that the first does. None if that is open."""
        good, other = seen.traces()
        if not set(metrics_of(good, good).results) <= set(other.metrics):
            return False
        verdict = self.compare(seen)
        return None if verdict.is_open else verdict.agrees

    def share(self, seen: Observations, change: Verdict) -> float | None:
        """The change's effect at each step, projected onto the gap.

        So the shares of all the changes add up to 1, and one that works against the gap is below 0.
        """
        assert seen.target
        traces, metric = seen.traces(), seen.target.difference.metric
        # The loss comes first, unless it has no part in what was found.
        wanted = ("loss", metric) if seen.target.step else (metric,)
        for series in (s for name in wanted for s in traces[0].series if s.metric == name):
            good, bad, before, after = (trace.values_of(series) for trace in traces)
            steps = good.keys() & bad.keys() & before.keys() & after.keys()
            gap = [bad[step] - good[step] for step in steps]
            effect = [after[step] - before[step] for step in steps]
            size = math.hypot(*gap)
            if 0 < size < math.inf and all(map(math.isfinite, effect)):
                along = (a / size * b / size for a, b in zip(gap, effect, strict=True))
                return round(math.fsum(along), 4)
        return None

    def remarks(self, seen: Observations) -> list[Evidence]:
        good, bad = seen.traces()
        chosen = self.overrides.metrics_of(good, bad).results
        left_out = differ(good, bad, set(metrics_of(good, bad).results) - set(chosen)).metric
        remarks = [shown("left out", metric=left_out)] if left_out else []
        ours, theirs = seen.runs()
        # Only a gap that a busy machine or a cold cache would hardly make.
        for symptom, unit, before, after, least in (
            ("time", "s", ours.seconds, theirs.seconds, 2),
            ("memory", "MB", ours.peak_memory / 1e6, theirs.peak_memory / 1e6, 150),
        ):
            if after > max(1.5 * before, before + least):
                facts = {"symptom": symptom, "unit": unit, "before": before, "after": after}
                remarks.append(shown("costs more", None, **facts))
        return remarks

    def cheapest_inspection(self, seen: Observations) -> Experiment:
        """One that stops soon after the difference, and where possible tells its kind too.

        The kind takes aligned runs. Where both sides draw alike, these show the same difference.
        """
        assert seen.target
        short = next(seen.growing(seen.target.step))
        if seen.target.relation == "rounding" or seen.experiment.mode.align:
            return short.experiment
        aligned = short.but(align=True)
        inspected = _inspected(aligned)
        if inspected.failure() or len({run.draws.history for run in inspected.runs()}) > 1:
            return short.experiment
        sights = (Results().at_first_sight(view) for view in (aligned, short))
        alike = len({(sight.difference.exceeded, sight.step) for sight in sights}) == 1
        return aligned.experiment if alike else short.experiment

    def inspect(self, seen: Observations) -> Inspection:
        assert seen.target
        runs = _inspected(seen).runs()
        place = place_between(runs, seen.target.relation == "rounding")
        if place is None:
            return Inspection(runs)
        # Weights are as often set by a loader or a parent as by the class that holds them.
        weight = 0.2 if place.location.what == "initial weights" else 1.0
        names = filter(None, dict.fromkeys((place.location.module_class, *place.callers)))
        return Inspection(runs, [Hint(class_name=name, weight=weight) for name in names], place)

    def classify(self, seen: Observations) -> Classification:
        return classify(seen, self.overrides.metrics)

    def what_changes(self, change: Change) -> str:
        return "the text changes" if change.metric == TEXT else "the numbers change"

    def restoring(self, change: Change) -> str:
        return f"brings the old {'text' if change.metric == TEXT else 'numbers'} back"

    def cured(self, verdict: Verdict) -> str:
        if verdict.noisy:
            return "brings the good numbers back, as far as the noise can tell, {over}"
        if verdict.relation == "rounding":
            return "brings the good numbers back, rounding aside, {over}"
        return "brings the good numbers back {over}"

    def no_change(self, good: str, bad: str, verdict: Verdict) -> str:
        steps, metrics = verdict.difference.steps_compared, verdict.difference.metrics
        if metrics == (TEXT,):
            lines = f"{steps} lines that were" if steps != 1 else "one line that was"
            return (
                f"No change: {good} and {bad} agree on the {lines} compared. "
                "They give no number to compare."
            )
        names = dict.fromkeys(
            quoted(metric.removeprefix(PRINTED).partition("[")[0])
            for metric in metrics
            if metric != TEXT
        )
        also = ", and in their text" * (TEXT in metrics)
        count = "their one step" if steps == 1 else f"all {steps} steps"
        return f"No change: {good} and {bad} agree on {count}, in {listed(list(names), 6)}{also}."


def _repeats(seen: Observations) -> bool | None:
    """Whether each side gives its numbers again. None if the two agree."""
    sight = Results().at_first_sight(seen)
    if not sight.difference.exceeded:
        return None
    good, bad = seen.traces()
    results = metrics_of(good, bad).results
    again = next(seen.growing(sight.step)).or_twins(results).but(repeat=1)
    pairs = zip(seen.until(again.experiment.steps).traces(), again.traces(), strict=True)
    return not any(differ(*pair, results).exceeded for pair in pairs)


def _inspected(seen: Observations) -> Observations:
    """With fingerprints around the step that differs, or else around the end of the training."""
    assert seen.target
    bad = seen.of(seen.sides[-1]).but(align=False)
    return seen.but(inspect=seen.target.step or bad.traces()[0].training_steps + 1)
