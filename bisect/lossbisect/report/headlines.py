"""The answer of a search in a sentence or two, and the notes that go with it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from lossbisect.comparison.metrics import TEXT
from lossbisect.quoting import quoted
from lossbisect.report.wording import clip, listed
from lossbisect.result import Change, Status
from lossbisect.runs.costs import GPU_MEMORY, PER_STEP

CARRIES_ON = "The same command again carries on from here."
STARTS_AFRESH = "Time and memory are measured anew each time, so the same command starts again."
SPENT = f"--max-runs was spent. {CARRIES_ON}"
LESS_NOISE = (
    "Seed every generator and add --deterministic, or run on the CPU. "
    "`lossbisect repeat` shows where the noise enters, and --rtol says what is close enough."
)
_CHANGES = {
    "numbers": "the numbers change",
    TEXT: "the text changes",
    "failure": "the outcome changes",
    "time": "the time changes",
    "memory": "the memory changes",
}
_CURES = {"numbers": "brings the old numbers back", TEXT: "brings the old text back"}
_KINDS = {
    "behaviour": "It computes something different.",
    "precision": "The mathematics is the same, in another precision.",
    "rng": "The same computation gets other random numbers.",
    "rounding": "Only rounding differs: the mathematics and the dtypes are the same.",
}


def change(
    found: Change,
    *,
    status: Status,
    release: bool,
    yanked: bool,
    seeds: Collection[str],
    stopped_at: int | None,
) -> str:
    """`release` says that the package's own release is to blame. `seeds` is what --seeds showed."""
    name, good, bad = _subject(found), _short(found.last_good), _short(found.first_bad)
    if status != "found":
        reason = "couldn't be tested" if status == "ambiguous" else "remain to be told apart"
        between = f": {_span(found.untested)} {reason}" if found.untested else ""
        what = what_changes(found).capitalize()
        return f"No definite answer. {what} between {name} {good} and {bad}{between}."
    words = [f"The cause is {name}: {what_changes(found)} from {good} to {bad}."]
    if found.commit == found.first_bad:
        words = [f"First bad commit: {name} {bad}."]
    elif release:
        words = [
            f"First bad release: {name} {bad}{', which is yanked' * yanked} (last good: {good})."
        ]
    if commit := found.commit_details:
        words.append(f"Commit {commit.hash[:10]}: {commit.subject.rstrip('.')}.")
    words += _cause(found, seeds)
    if found.undone_in:
        words.append(f"{found.undone_in} undoes it.")
    if stopped_at:
        words.append(f"Only the first {stopped_at} steps were compared.")
    return " ".join(words)


def led_by(main: Change, headline: str, first: Change) -> str:
    """`headline` is that of `main`, the change that makes most of the gap."""
    kind = "" if first.kind == "unknown" else f" ({first.kind})"
    share = "" if first.share is None else f", and makes {first.share:.0%}"
    return (
        f"{_subject(main)} {_short(main.first_bad)} makes {main.share:.0%} of the gap. "
        f"{headline.replace('First bad', 'Main bad', 1)} The first change is at {_subject(first)} "
        f"{_short(first.first_bad)}{kind}{share}."
    )


def no_change(good: str, bad: str, steps: int, metrics: Sequence[str]) -> str:
    names = dict.fromkeys(quoted(metric.partition("[")[0]) for metric in metrics)
    count = "their one step" if steps == 1 else f"all {steps} steps"
    if list(metrics) == [TEXT]:
        lines = f"{steps} lines" if steps != 1 else "line"
        return (
            f"No change: {good} and {bad} print the same {lines}. They give no number to compare."
        )
    return f"No change: {good} and {bad} agree on {count}, in {listed(list(names), 6)}."


def no_worse(good: str, bad: str, symptom: str, better: bool) -> str:
    if better:
        return f"Nothing got worse: {bad} takes less {symptom} than {good}."
    if symptom == "failure":
        return f"No change: {bad} succeeds, as {good} does."
    return f"No change: {good} and {bad} take about the same {symptom}."


def costs_more(bad: str, symptom: str, before: float, after: float) -> str:
    unit = "s" if symptom == "time" else "MB"
    return (
        f"In one run each, {bad} took {after:,.0f} {unit} against {before:,.0f}. "
        f"--symptom {symptom} measures that properly, and searches on it."
    )


def after_no_change(good: str, bad: str, candidates: int, symptom: str) -> str:
    option = f" --symptom {symptom}" * (symptom != "numbers")
    if candidates <= 2:
        return (
            "A change that needs other conditions, such as --autocast or a GPU, wouldn't show here."
        )
    return (
        "A change may come and go between them: "
        f"`lossbisect scan --from {good} --to {bad}{option}` tries every release."
    )


def stopped(step: int) -> str:
    return f"Runs were stopped after step {step}. --full runs them whole."


def _cause(found: Change, seeds: Collection[str]) -> Iterator[str]:
    place = found.location
    if found.failure:
        yield f"It fails with {quoted(clip(found.failure, 200))}."
    elif found.ratio and found.ratio_interval:
        low, high = found.ratio_interval
        what = {PER_STEP: "time per step", GPU_MEMORY: "GPU memory"}.get(found.metric or "")
        interval = f"95% interval {low:.2f} to {high:.2f}"
        yield f"It takes {found.ratio:.2f} times the {what or found.symptom} ({interval})."
    elif found.metric == TEXT:
        yield f"Line {found.first_step} of its text differs."
    if found.kind == "rng" and place and place.what == "initial weights":
        name = quoted(place.name)
        yield f"The computation is the same, but {name} starts from other random weights."
    elif found.kind in _KINDS:
        yield _KINDS[found.kind]
    if "seeds apart" in seeds:
        yield "The difference holds across seeds."
    elif found.kind == "rng":
        unknown = "That can matter: --seeds 5 shows whether the results are worse."
        yield "Other seeds show no difference in the results." if seeds else unknown
    if found.functions:
        names = [quoted(name.partition("::")[2]) for name in found.functions]
        which = ", ".join(names) if len(names) <= 6 else f"{len(names)} definitions"
        yield f"Restoring {which} {_CURES.get(_symptom(found), 'undoes that')}."


def what_changes(found: Change) -> str:
    return _CHANGES[_symptom(found)]


def _symptom(found: Change) -> str:
    return TEXT if found.metric == TEXT else found.symptom


def _subject(found: Change) -> str:
    return " and ".join(found.packages) if len(found.packages) <= 3 else "several packages"


def _short(end: str) -> str:
    return re.sub(r"^([0-9a-f]{10})[0-9a-f]{30,}$", r"\1", end)


def _span(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 6 else f"{names[0]} to {names[-1]} ({len(names)})"
