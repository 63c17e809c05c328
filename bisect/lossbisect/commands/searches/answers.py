"""From findings to a result: which one is the answer, the timeline, and the headline's words."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lossbisect.commands.bench import Bench
from lossbisect.commands.records import table
from lossbisect.commands.searches.findings import Finding
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.quoting import quoted
from lossbisect.result import Change, Outcome, Result, Status, Table, TimelineEntry
from lossbisect.runs.model import PLAIN

EXIT_CODES: dict[Status, int] = {"found": 0, "no-change": 3, "ambiguous": 4, "inconclusive": 4}
CARRIES_ON = "The same command again carries on from here."
SPENT = f"--max-runs was spent. {CARRIES_ON}"
LESS_NOISE = (
    "Seed every generator and turn on torch.use_deterministic_algorithms, or run on the CPU. "
    "`lossbisect repeat` shows where the noise enters, and --rtol says what is close enough."
)
_KINDS = {
    "behaviour": "It computes something different.",
    "precision": "The mathematics is the same, in another precision.",
    "rng": "The computation is the same, on different random numbers.",
    "rounding": "Only rounding differs: the mathematics and the dtypes are the same.",
}


def choose_answer(findings: Sequence[Finding], ends: Verdict | None) -> int | None:
    """The first change beyond rounding, or else the first."""
    gap = ends.difference.largest_relative if ends else 0.0

    def weight(found: Finding) -> int:
        if found.change.kind == "rounding":
            return 2
        # Where rounding can't be measured, a trifle doesn't stand before what makes the gap.
        trifle = found.verdict.difference.largest_relative < min(1e-5, gap / 1000)
        return 1 if (trifle and not found.verdict.measured) or found.at_seam else 0

    order = range(len(findings))
    if ends is not None and ends.relation == "rounding":
        return min(order, key=lambda n: findings[n].change.kind != "rounding", default=None)
    return min(order, key=lambda n: weight(findings[n]), default=None)


def status_of(found: Finding) -> Status:
    if not found.settled:
        return "inconclusive"
    several_at_seam = found.at_seam and len(found.change.packages) > 1
    return "ambiguous" if found.change.untested or several_at_seam else "found"


def headline(found: Finding) -> str:
    change = found.change
    name = " and ".join(change.packages) if len(change.packages) <= 3 else "several packages"
    good, bad = (
        re.sub(r"^([0-9a-f]{10})[0-9a-f]{30,}$", r"\1", end)
        for end in (change.last_good, change.first_bad)
    )
    if status_of(found) != "found":
        reason = "couldn't be tested" if found.settled else "remain to be told apart"
        between = f": {_listed(change.untested)} {reason}" if change.untested else ""
        return f"No definite answer. The numbers change between {name} {good} and {bad}{between}."
    words = [f"The cause is {name}: the numbers change from {good} to {bad}."]
    if change.commit == change.first_bad:
        words = [f"First bad commit: {name} {bad}."]
    elif found.blames_its_package:
        yanked = ", which is yanked" * found.bad.yanked
        words = [f"First bad release: {name} {bad}{yanked} (last good: {good})."]
    if commit := change.commit_details:
        words.append(f"Commit {commit.hash[:10]}: {commit.subject.rstrip('.')}.")
    words += _cause(change)
    if change.undone_in:
        words.append(f"{change.undone_in} undoes it.")
    return " ".join(words)


def _cause(change: Change) -> Iterator[str]:
    place = change.location
    if change.kind == "rng" and place and place.what == "initial weights":
        name = quoted(place.name)
        yield f"The computation is the same, but {name} starts from other random weights."
    elif change.kind in _KINDS:
        yield _KINDS[change.kind]
    if change.functions:
        names = [quoted(name.partition("::")[2]) for name in change.functions]
        yield f"Restoring {_listed(names)} brings the old numbers back."


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 6 else f"{names[0]} to {names[-1]} ({len(names)})"


def timeline(
    bench: Bench, candidates: Sequence[Candidate], findings: Sequence[Finding]
) -> tuple[TimelineEntry, ...]:
    names = _group_names()
    real = [found for found in findings if found.change.kind != "rounding"]
    # A change that was carried on to its commits still stands under its release's name.
    starts = {
        (found.bad.label if found.at_seam else found.change.first_bad, found.at_seam): found.change
        for found in real
    }
    hidden = {label for found in findings for label in found.change.untested}
    # A release that failed on the line's stack may have run on another.
    passed = {c.label: run for (c, _), run in bench.runner.history.items() if run.trace}
    group = next(names)
    group_before: dict[str | None, str] = {}
    entries: list[TimelineEntry] = []
    for candidate in candidates:
        second_time = bool(entries) and entries[-1].label == candidate.label
        if change := starts.pop((candidate.label, second_time), None):
            group_before[change.first_bad] = group
            group = group_before.get(change.undoes) or next(names)
        run = passed.get(candidate.label) or bench.runner.history.get((candidate, PLAIN))
        entry = TimelineEntry(candidate.label, "tested", group, candidate.yanked)
        if run is None:
            entry = replace(entry, state="not run", group=None if entry.label in hidden else group)
        elif run.failure:
            entry = replace(entry, state="untestable", group=None, cause=run.failure.cause)
        if second_time:
            entry = replace(entry, label=f"{entry.label} (next stack)")
        entries.append(entry)
    return tuple(entries)


def _group_names() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))


def tables(findings: Sequence[Finding]) -> list[Table]:
    return [
        table(found.good, found.bad, found.verdict, found.traces.mode, position)
        for position, found in enumerate(findings)
    ]


def plan(bench: Bench, candidates: Sequence[Candidate], stack: str, runs: int) -> Outcome:
    """The outcome of --dry-run."""
    labels = [candidate.label + " (yanked)" * candidate.yanked for candidate in candidates]
    shown = labels if len(labels) <= 300 else [*labels[:150], "...", *labels[-150:]]
    explaining = ", and some 10 to 60 short ones to explain each change" * bench.options.explain
    message = (
        f"Nothing was run. {len(candidates)} candidates would take about {runs} runs{explaining}."
    )
    notes = (
        f"Candidates: {', '.join(shown)}",
        f"Held: {stack}",
        f"Device: {bench.runner.executor.machine.device}",
    )
    entries = tuple(TimelineEntry(c.label, "not run", None, c.yanked) for c in candidates)
    return bench.finish(Result(bench.command, "dry-run", message, timeline=entries, notes=notes))
