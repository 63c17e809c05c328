"""The last stage: from findings to a result, with each one's share of the gap and the timeline."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lossbisect.comparison.share import share_of_the_gap
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.investigation.finding import Finding, choose_answer
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.records import History
from lossbisect.report import headlines
from lossbisect.report.advice import advice_in_words
from lossbisect.report.sentences import sentence
from lossbisect.result import Change, Result, Status, TimelineEntry
from lossbisect.runs.model import Mode

EXIT_CODES: dict[Status, int] = {"found": 0, "no-change": 3, "ambiguous": 4, "inconclusive": 4}
# The experiment on the kind says all that these did.
_SUPERSEDED = ("decisive", "retyped", "remains", "no torch")


def worded(found: Finding) -> Change:
    settled = found.change.kind not in ("rounding", "unknown")
    kept = (one for one in found.verdict.evidence if not (settled and one.claim in _SUPERSEDED))
    sentences = dict.fromkeys(map(sentence, (*kept, *found.evidence)))
    return replace(found.change, evidence=tuple(sentences), advice=advice_in_words(found.advice))


def headline(found: Finding) -> str:
    return headlines.change(
        found.change,
        status=found.status,
        release=found.blames_its_package,
        yanked=found.bad.yanked,
        seeds={one.claim for one in found.evidence} & {"seeds alike", "seeds apart"},
        stopped_at=found.experiment.steps,
    )


def with_shares(
    judge: Judge, ends: tuple[Candidate, Candidate], findings: Sequence[Finding]
) -> list[Finding]:
    def measured(found: Finding) -> Finding:
        if not judge.on_numbers:
            whole = judge.sought and judge.sought.ratio
            part = found.verdict.ratio
            portion = round(part.gap / whole.gap, 2) if part and whole and whole.gap else None
            return found.changed(share=portion)
        share = judge.ask(share_of_the_gap, (*ends, found.good, found.bad))
        return found if isinstance(share, Blocked) else found.changed(share=share)

    return list(map(measured, findings) if judge.experiment.steps is None else findings)


def main_of(findings: Sequence[Finding]) -> int | None:
    shares = {n: f.change.share for n, f in enumerate(findings) if f.change.share is not None}
    return max(shares, key=shares.__getitem__, default=None)


def result_of_search(findings: Sequence[Finding], ends: Verdict) -> Result:
    answer, main = choose_answer(findings, ends), main_of(findings)
    assert answer is not None
    status, message = findings[answer].status, headline(findings[answer])
    if main is not None and main != answer and not findings[main].is_rounding:
        largest = findings[main]
        message = headlines.led_by(largest.change, headline(largest), findings[answer].change)
    stopped = findings[answer].experiment.steps
    notes = [headlines.stopped(stopped)] if stopped else []
    notes += [headlines.LESS_NOISE] if status == "inconclusive" and ends.noisy else []
    changes = tuple(map(worded, findings))
    return Result(
        "run", status, message, EXIT_CODES[status], 0, answer, changes, (), tuple(notes), main=main
    )


def result_of_agreement(
    good: Candidate, bad: Candidate, verdict: Verdict, count: int, symptom: str
) -> Result:
    """For ends between which nothing was found. `count` is how many candidates there are."""
    evidence = tuple(map(sentence, verdict.evidence))
    if verdict.relation != "same" and not verdict.better:
        message = " ".join([f"No definite answer for {good.label} and {bad.label}.", *evidence])
        return Result(
            "run", "inconclusive", message, 4, notes=(headlines.LESS_NOISE,) * verdict.noisy
        )
    difference = verdict.difference
    metrics = [curve.metric for curve in difference.curves]
    message = headlines.no_change(good.label, bad.label, difference.steps_compared, metrics)
    if symptom != "numbers":
        message = headlines.no_worse(good.label, bad.label, symptom, verdict.better)
    advice = headlines.after_no_change(good.label, bad.label, count, symptom)
    return Result("run", "no-change", message, 3, notes=(*evidence, advice))


def timeline(
    history: History, candidates: Sequence[Candidate], findings: Sequence[Finding], mode: Mode
) -> tuple[TimelineEntry, ...]:
    names = _group_names()
    # A change that was carried on to its commits still stands under its release's name.
    starts = {
        (f.bad.label if f.one_release else f.change.first_bad, f.one_release): f.change
        for f in findings
        if not f.is_rounding
    }
    hidden = {label for found in findings for label in found.change.untested}
    # A release that failed on the line's stack may have run on another.
    passed = {candidate.label: run for (candidate, _), run in history.items() if run.trace}
    symptoms = [found.verdict.failure for found in findings if found.verdict.failure]
    group = next(names)
    group_before: dict[str | None, str] = {}
    entries: list[TimelineEntry] = []
    for candidate in candidates:
        second_time = bool(entries) and entries[-1].label == candidate.label
        if change := starts.pop((candidate.label, second_time), None):
            group_before[change.first_bad] = group
            group = group_before.get(change.undoes) or next(names)
        run = passed.get(candidate.label) or history.get((candidate, mode))
        entry = TimelineEntry(candidate.label, "tested", group, candidate.yanked)
        if run is None:
            entry = replace(entry, state="not run", group=None if entry.label in hidden else group)
        elif run.failure and not any(map(run.failure.is_like, symptoms)):
            entry = replace(entry, state="untestable", group=None, cause=run.failure.cause)
        if second_time:
            entry = replace(entry, label=f"{entry.label} (next stack)")
        entries.append(entry)
    return tuple(entries)


def _group_names() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))
