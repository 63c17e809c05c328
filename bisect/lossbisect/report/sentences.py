"""The one place where evidence becomes words. An agreement always says how far it was tested."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping
from typing import Any

from lossbisect.comparison.noise import Contrast
from lossbisect.comparison.ratio import Ratio
from lossbisect.evidence import Claim, Evidence
from lossbisect.quoting import listed, quoted
from lossbisect.report import set_aside
from lossbisect.report.wording import figure
from lossbisect.runs import costs
from lossbisect.runs.model import Failure
from lossbisect.symptoms.cost import MEASURES, times
from lossbisect.trace import Trace

_HOW = {"same": "are identical", "rounding": "agree to rounding", "noise": "agree within the noise"}
_ELSEWHERE = "compiled code, a data file or another package"


def _tested(runs: int, contrast: Contrast, p: float) -> str:
    feature = contrast.feature
    step = "the mean over all steps" if feature.step is None else f"step {feature.step}"
    return (
        f"over {runs} runs a side, {quoted(feature.metric)} at {step} differs by "
        f"{abs(contrast.gap):.2g} against a run-to-run spread of {contrast.spread:.2g} "
        f"(Welch's t-test, corrected p = {p:.1g})."
    )


def _seeds(seeds: int, test: Contrast) -> str:
    return (
        f"over {seeds} seeds, {quoted(test.feature.metric)} in the last quarter of the run "
        f"averages {test.good_mean:.4g} on the good side and {test.good_mean + test.gap:.4g} on "
        f"the bad (spread {test.spread:.2g}; Welch's t-test, p = {test.p_value:.2g})."
    )


def _seeds_apart(seeds: int, test: Contrast) -> str:
    direction = ("better", "worse") if "loss" in test.feature.metric else ("lower", "higher")
    return f"The bad side is {direction[test.gap > 0]} across seeds: {_seeds(seeds, test)}"


def _nearer(dtype: str, good: float, bad: float) -> str:
    clear = min(good, bad) <= max(good, bad) / 1.5
    side = f"The {'good' if good < bad else 'bad'} side is" if clear else "Neither side is clearly"
    return (
        f"{side} nearer the {dtype} reference: the good side is off by up to {good:.1e} and the "
        f"bad side by {bad:.1e}."
    )


def _agree(dtype: str, gap: float, over: str) -> str:
    return f"In {dtype} the two agree {f'to {gap:.0e}' if gap else 'exactly'} {over}"


def _names(names: list[str], limit: int = 6) -> str:
    return listed([quoted(name) for name in names], limit)


def _costs(ratios: list[Ratio], relation: str, least: float, over: str) -> str:
    def one(ratio: Ratio) -> str:
        good, bad = (statistics.median(side) for side in (ratio.good, ratio.bad))
        unit = "MB" if ratio.metric in (costs.MEMORY, costs.GPU_MEMORY) else "s"
        return (
            f"{MEASURES[ratio.metric]} goes from {good:,.4g} to {bad:,.4g} {unit}, {times(ratio)}"
        )

    verdicts = {
        "same": f" That rules out a gap of {least:.0%}.",
        "unsure": f" That neither shows a gap of {least:.0%} nor rules it out.",
    }
    measured = "; ".join(map(one, ratios))
    return f"Over {len(ratios[0].good)} pairs of runs, {measured}.{verdicts.get(relation, '')}"


def _fails(failure: Failure, side: str, runs: int) -> str:
    frames = failure.origin.frames if failure.origin else ()
    place = "".join(f", at {quoted(str(frame))}" for frame in frames[:1])
    own = next((frame for frame in frames if frame.own), None)
    yours = f" Your line is {quoted(str(own))}." if own and own != frames[0] else ""
    return (
        f"The {side} side failed in {runs} runs of {runs}, and the other in none: "
        f"{quoted(failure.cause)}{place}.{yours}"
    )


def _forward_pass(differs: bool, error: float, fault: str | None, good: float, bad: float) -> str:
    detail = f"the logits tensor {fault}" if fault else f"the logits' relative error is {error:.2g}"
    return (
        f"The forward pass {'differs' if differs else 'is within tolerance'}: {detail}, "
        f"and the loss is {bad:.7g} against {good:.7g}."
    )


def _gradient_enters(diverged: list[str], count: int, fault: str | None) -> str:
    if not diverged:
        return f"None of the {count} parameters is beyond its tolerance."
    return (
        f"The gradient diverges for {len(diverged)} of {count} parameters; in backward order, "
        f"the error enters at {diverged[0]}{f', which {fault}' if fault else ''}."
    )


def _gradients_in_short(measured: Any, noisy: str | None) -> str:
    """`measured` is a `GradientComparison`, and `noisy` names a side whose repeats differ."""
    figures = (
        f"gradient error {measured.whole_error:.2g}, tolerance {measured.tolerance:.2g}, "
        f"logits error {measured.logits_error:.2g}"
    )
    if noisy:
        return f"repeats of {noisy} differ nearly as much among themselves ({figures})"
    if measured.dtype_ruins and not measured.diverged:
        return f"the dtype alone ruins the gradient, so no kernel can be cleared in it ({figures})"
    return figures + (f", entering at {quoted(measured.enters_at)}" if measured.enters_at else "")


def _logs_agree(metrics: list[str], steps: int, tolerated: bool, printed: bool, over: str) -> str:
    """It follows the names of the two."""
    digits = ", as far as the printed digits can tell" if printed else ""
    how = ", within the tolerance given" if tolerated else digits
    return f"agree on {steps:,} shared step{'s' * (steps != 1)}, in {_names(metrics)}{how}."


def _no_common_step(sides: list[tuple[str, Trace]]) -> str:
    spans = (
        f"{label} has steps {min((s.steps[0] for s in trace.series if s.steps), default=0)} to "
        f"{trace.last_step}{', by rank' * any(s.rank is not None for s in trace.series)}"
        for label, trace in sides
    )
    return f"They have no step in common: {'; '.join(spans)}."


def _elsewhere(unreadable: str | None) -> str:
    where = f"{unreadable}, which this Python can't parse" if unreadable else _ELSEWHERE
    return f"the cause may lie in {where}."


# A text is filled in with the facts, and a function is called with them. `over` is the coverage.
_WORDS: dict[Claim, str | Callable[..., str]] = {
    "twelve digits": "The numbers agree to 12 digits {over}, as only float64's rounding does.",
    "vanishes": "No changed dtype was seen, and the difference falls from {before:.1e} to "
    "{after:.1e} {over} when both sides run in {dtype}.",
    "within the noise": lambda over, **test: (
        f"Repeats differ, and the two sides agree within that noise {over}: {_tested(**test)}"
    ),
    "noise vanishes": "Repeats differ, but in {dtype} the two sides agree {over}.",
    "aligned": lambda how, over: (
        f"With the random streams aligned, the numbers {_HOW[how]} {over}."
    ),
    "aligned ends": lambda how, over: (
        f"With the random streams aligned, the two ends of the range {_HOW[how]} {over}."
    ),
    "other dtype": lambda change, **facts: (
        f"{_agree(**facts)}, so the mathematics is the same, but {change}."
    ),
    "too large for rounding": lambda **facts: (
        f"{_agree(**facts)}, yet no changed dtype was seen, and it is too large for rounding."
    ),
    "like the plain model": "Its difference from {label} vanishes {over} when both run in {dtype}.",
    "restored": lambda names, how, over: (
        f"Restoring {_names(names)} {how.format(over=over)}"
        + (", and none of them can be left out." if len(names) > 1 else ".")
    ),
    "lines restored": lambda names, how, over: (
        f"Restoring some lines of {_names(names)} {how.format(over=over)}."
    ),
    "brought about": lambda names: (
        f"Putting the new {_names(names)} into the good release is enough to bring the change "
        "about. No old code that was put into the bad release undid it, so there is no patch."
    ),
    "same outcome": lambda failure, runs, over: (
        f"Both fail in the same way: {quoted(failure.cause)}."
        if failure
        else f"Both ran to the end, {f'{runs} times' if runs > 1 else 'once'} each."
    ),
    "costs": _costs,
    "text vanishes": "Rounding explains it: no changed dtype was seen, and in {dtype} the two "
    "print the same text {over}.",
    "other devices": lambda good, bad: (
        f"The good side computes on {' and '.join(good)}, and the bad side on {' and '.join(bad)}."
    ),
    "fails": _fails,
    "fails at times": "The failure comes and goes: in {runs} runs each, the good side failed "
    "{good} and the bad side {bad}, or not always in one way.",
    "text differs": set_aside.differing,
    "may be a result": set_aside.may_be_a_result,
    "left running": lambda programs: (
        f"The script ended while {_names(programs)} was still running, and gave no number. Have "
        "it wait for that."
    ),
    "did no work": lambda files, trains: (
        f"The script {'trains for no step' if trains else 'calls no function of the package'}, as "
        f"when it resumes from a finished checkpoint. It read {_names(files)}. Have it start anew."
    ),
    "text left out": "The printed text differs, and wasn't judged, since repeats differ too.",
    "text may be rounding": "The probe runs in no wider dtype, so whether rounding explains the "
    "text is open.",
    "no numbers": "Every number is NaN or infinite on both sides.",
    "nothing shared": "The two runs have no number in common.",
    "no torch": "No torch model was seen, so rounding couldn't be measured: any difference counts.",
    "one-sided": lambda metric, what, step: (
        f"{quoted(metric)} is {'missing' if what == 'missing' else 'NaN or infinite'} on one side "
        f"only at step {step}."
    ),
    "decisive": "The difference is far more than rounding: moving each weight by its last bit "
    "makes much less.",
    "retyped": "A dtype changed, so it is not rounding: {change}.",
    "remains": "The difference remains when both sides run in {dtype}, so it is not rounding.",
    "may be rounding": "No run in a wider dtype could tell whether this is rounding, so it counts "
    "as a change.",
    "significant": lambda **test: f"Repeats differ, but {_tested(**test)}",
    "one side repeats": "The {side} side repeats exactly in {runs} runs, and the other never does.",
    "swamped": lambda **test: f"Noise swamps any difference: {_tested(**test)}",
    "more in the noise": "Noise hides whether more changes follow this one.",
    "unsteady": lambda names: f"Not compared, since they vary between repeats: {_names(names)}.",
    "gradient error": "The whole gradient's relative error is {error:.2g}, against a tolerance of "
    "{tolerance:.2g}.",
    "forward pass": _forward_pass,
    "gradient enters": _gradient_enters,
    "dtype ruins": lambda dtype, error, worse: (
        f"The dtype alone ruins the gradient: {dtype} gives it a relative error of {error:.2g}"
        + (", and this variant is worse still." if worse else ".")
    ),
    "default tolerance": "No rounding error was measured, so the tolerance is the dtype's default.",
    "gradients in short": _gradients_in_short,
    "not reproduced": "The budget was spent before the stored runs were all reproduced. Raise it.",
    "left out": lambda metric: (
        f"{quoted(metric)} wasn't compared, and does differ. --metric {metric} searches on it."
    ),
    "costs more": "In one run each, the bad end took {after:,.0f} {unit} against {before:,.0f}. "
    "--symptom {symptom} measures that properly, and searches on it.",
    "logs agree": _logs_agree,
    "no common metric": lambda sides: (
        "They have no metric in common: "
        + "; ".join(f"{label} has {listed(trace.metrics, 6)}" for label, trace in sides)
        + "."
    ),
    "no common step": _no_common_step,
    "other order": "They hold the same values in another order, as when several ranks print. Print "
    "the step or the rank with each value.",
    "not finite": lambda step, metric, label, value: (
        f"At step {step}, {quoted(metric)} is {figure(value)} in {label} only."
    ),
    "dtype changed": "A dtype changed: {change}.",
    "below rounding": "The difference is below the least that rounding makes.",
    "lone steps": lambda label, steps: (
        f"No partner, so not compared: step{'s' * (len(steps) > 1)} "
        f"{listed(list(map(str, steps)), 8)} of {label}."
    ),
    "lone metrics": lambda label, metrics: (
        f"Only in {label}, so not compared: {listed(metrics, 8)}."
    ),
    "cut off": "{label} seems cut off inside {number}, which isn't compared.",
    "paired by step": "Steps are printed more than once, so values are paired by printed step.",
    "incidental": lambda names: (
        "These differ, but look like timings, counters or settings, and don't count: "
        f"{_names(names, 12)}. --metric NAME compares one."
    ),
    "too long": lambda names: f"Lists that are too long to compare: {_names(names, 12)}.",
    "repeatability": "Verdict: {name}.",
    "probe reports": "{detail}",
    "calls not compared": "Within a process, calls aren't bit-identical. Only processes were "
    "compared.",
    "processes agree": lambda times, exactly: (
        f"{times} fresh processes give the same numbers"
        + (" bit for bit." if exactly else ", within the tolerance.")
    ),
    "processes differ": lambda metric, step: (
        f"Fresh processes differ, in {quoted(metric)} from step {step}."
    ),
    "hash seeds differ": "Processes agree under PYTHONHASHSEED=0, and differ under another value.",
    "hash order": "The numbers follow the order of a set, or hash(). Set PYTHONHASHSEED, or sort.",
    "seeding failed": "Processes differ. Whether seeding would cure it is unknown, as that failed: "
    "{cause}",
    "differ when seeded": "Processes differ even with torch's, numpy's and Python's global "
    "generators seeded.",
    "agree when seeded": "Processes differ, and agree once every draw is seeded.",
    "relative to": "Errors are relative to {label}, which is the plain model.",
    "drift": "The drift from {since} passes the tolerance here, by small steps.",
    "not followed": lambda labels: (
        f"The results also moved on {listed(labels)}, by a change that the search didn't follow. "
        "`lossbisect scan` finds every change."
    ),
    "untestable": lambda label, cause: f"{label} can't be tested: {quoted(cause)}",
    "no shared stack": "No release here runs on both stacks, so the stack may be the cause just "
    "as well.",
    "dependencies guilty": lambda package, version, moved: (
        f"{package} {version} gives the other side's result with that side's {', '.join(moved)}, "
        f"so {package} itself is not the cause."
    ),
    "dependencies cleared": lambda moved: (
        f"It remains with {', '.join(moved)} the same on both sides."
    ),
    "stack guilty": "{package} is {version} on both sides, so the held stack makes this "
    "difference. To narrow it down, give the two runs' package lists as --good and --bad.",
    "may be the edit": lambda name: (
        f"Only one side can run with the edit of {quoted(name)}, so that edit may be the cause."
    ),
    "own stack": "Found on {stack}, since some of these releases need an older stack.",
    "inseparable packages": "Environments with only some of these didn't run, so not all need be "
    "guilty.",
    "packages together": "No smaller set of packages makes the change: it takes these together.",
    "commit range": "The commit lies after {good}, and no later than {bad}.",
    "own branch": "The good side has {commit:.10}, from its own branch, and the bad side lacks it.",
    "branch fails": "The merged branch doesn't run by itself, so the search ends here.",
    "takes the merge": "The merged branch changes nothing by itself: it takes the merge.",
    "cherry-pick": "It is a cherry-pick of {commit:.10}.",
    "failed": lambda what, cause: (
        f"{what} wasn't checked, because a run that it takes couldn't be made: "
        f"{cause.splitlines()[0].rstrip('.')}."
    ),
    "no wider dtype": "No run in a wider dtype could tell the kind.",
    "draw count": lambda line, before, after: (
        f"{line} now draws {'fewer' if after < before else 'more'} random numbers: {after:,}, "
        f"from {before:,}."
    ),
    "draw order": "The two sides draw their random numbers in another order, or from other seeds.",
    "remains aligned": "The random numbers differ too, but the difference remains with them "
    "aligned.",
    "other computation": lambda dtype, gap: (
        f"The two compute different things: in {dtype} they still differ"
        + (f", by {gap:.1e}." if math.isfinite(gap) else ".")
    ),
    "nearer": _nearer,
    "seeds idle": lambda metric: (
        f"Shifting the seeds leaves {quoted(metric)} unchanged, so --seeds tells nothing here."
    ),
    "seeds alike": lambda **facts: (
        f"The bad side is merely different, as far as these seeds show: {_seeds(**facts)}"
    ),
    "seeds apart": _seeds_apart,
    "swap control": "A copy of one release gave the other's result with nothing swapped, so "
    "swapping proves nothing.",
    "swaps unfinished": "Swapping stopped after {trials} tries: swapping {count} of the "
    "changed definitions may be enough, but the proof that each is needed is unfinished.",
    "swaps spent": lambda trials, crashed: (
        f"Swapping stopped after {trials} tries, of which {crashed} would not run, before any "
        "undid the change."
        if trials
        else "No run was left for swapping old code in."
    ),
    "no code changed": lambda unreadable: (
        f"None of the Python code that ran has changed; {_elsewhere(unreadable)}"
    ),
    "third numbers": lambda unreadable: (
        "Restoring all of the imported Python files gives a third result; part of "
        + _elsewhere(unreadable)
    ),
    "bad numbers stay": lambda unreadable: (
        "Restoring all of the imported Python files doesn't undo the change; "
        + _elsewhere(unreadable)
    ),
    "swaps crash": lambda crashed, trials: (
        "No swap of old code undid the change"
        + (f", and {crashed} of {trials} would not run." if crashed else ".")
        + " Whether the cause lies in the package's Python files is left open."
    ),
}


def sentence(evidence: Evidence, table: Mapping[Claim, str | Callable[..., str]] = _WORDS) -> str:
    facts: dict[str, Any] = dict(evidence.facts)
    if covered := evidence.covered:
        stopped = f"over the first {covered.stopped_at} steps only"
        facts["over"] = stopped if covered.stopped_at else "over the whole run"
    words = table[evidence.claim]
    return words.format(**facts) if isinstance(words, str) else words(**facts)
