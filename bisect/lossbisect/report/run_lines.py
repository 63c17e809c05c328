"""A finished run in one line of the progress: what it tried, and the result that moved."""

from __future__ import annotations

from lossbisect.comparison import text
from lossbisect.comparison.difference import differ
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.shifts import largest_shifts
from lossbisect.quoting import clip
from lossbisect.report import size
from lossbisect.runs.model import Mode, Run
from lossbisect.runs.runner import Job
from lossbisect.symptoms.base import Symptom
from lossbisect.trace import Trace

_MOST_KEPT = 6


class RunLines:
    def __init__(self, symptom: Symptom) -> None:
        self._symptom = symptom
        # The first few candidates that ran, each with its longest run. The ends are among them.
        self._earliest: dict[str, Trace] = {}
        # For a probe that gives no numbers, the first run of each end.
        self._texts: dict[str, Run] = {}
        # A failure is quoted once.
        self._first_to_fail: dict[str, str] = {}

    def __call__(self, job: Job, run: Run) -> str:
        purpose = _purpose(job.experiment.mode)
        if job.experiment.mode == Mode(perturb=1) and not run.used_torch:  # It has no weights.
            purpose = "again"
        title = ", ".join(filter(None, [job.candidate.label, purpose]))
        if run.failure:
            verb = "fails" if self._symptom.is_shown_by(run.failure) else "can't be tested"
            label = job.candidate.label
            if (first := self._first_to_fail.get(run.failure.cause)) is not None:
                return f"{title}: {verb}, " + ("as before" if first == label else f"like {first}")
            self._first_to_fail[run.failure.cause] = label
            return f"{title}: {verb}: {clip(run.failure.cause, 300)}"
        trace = run.trace or Trace(())
        if not (purpose or job.experiment.mode.measure):
            self._remember(job.candidate.label, trace)
        return f"{title}: {self._result(job, run, trace)} ({run.seconds:.1f} s)"

    def _remember(self, label: str, trace: Trace) -> None:
        known = self._earliest.get(label)
        if trace.last_step >= known.last_step if known else len(self._earliest) < _MOST_KEPT:
            self._earliest[label] = trace

    def _result(self, job: Job, run: Run, trace: Trace) -> str:
        if job.experiment.mode.is_costed:
            return ", ".join(size.reading(one.metric, one.values[0]) for one in trace.series)
        if not trace.series:
            return self._text_of(job.candidate.label, run)
        extent = _count(trace.last_step, "step") if trace.last_step > 1 else "runs to its end"
        return self._what_moved(job.candidate.label, trace) or extent

    def _text_of(self, label: str, run: Run) -> str:
        words = _count(len(run.text.lines), "line") + " of text"
        if len(self._texts) < 2:
            self._texts.setdefault(label, run)
        for name, end in self._texts.items() if label not in self._texts else ():
            if not text.at_first_sight((end, run), None).first:
                return f"{words}, like {name}"
        return words

    def _what_moved(self, label: str, trace: Trace) -> str:
        """Of what tells the ends apart, as far as this run went."""
        last = None if trace.complete else trace.last_step
        earliest = [(name, one.until(last)) for name, one in self._earliest.items()]
        for other, second in earliest[1:]:
            name, first = earliest[0]
            apart = differ(first, second, metrics_of(first, second).results, gaps_count=False)
            for shift in largest_shifts(apart.curves):
                for series in (one for one in trace.series if one.metric == shift.metric):
                    value = trace.values_of(series).get(shift.step or series.steps[-1])
                    words = size.reading(shift.metric, value, size.digits_that_differ(shift))
                    words += f" at step {shift.step}" if shift.step else ""
                    like = {shift.good: name, shift.bad: other}.get(value, label)
                    return words if like == label else f"{words}, like {like}"
        return ""


def _purpose(mode: Mode) -> str:
    words = {
        "again": mode.repeat,
        "with the weights nudged, to measure rounding": mode.perturb,
        f"in {mode.precision}": mode.precision,
        "with the random numbers aligned": mode.align,
        "with deterministic kernels": mode.deterministic,
        f"with the seeds shifted by {mode.seed}": mode.seed,
        "to see each operation's dtype": mode.operations,
        "to see which code runs": mode.inspect,
        "to record its calls": mode.calls,
    }
    return ", ".join(phrase for phrase, applies in words.items() if applies)


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"
