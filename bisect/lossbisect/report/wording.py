"""What the terminal, the Markdown and the page all say, as plain text with `code` marks."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from lossbisect.comparison.metrics import TEXT
from lossbisect.quoting import clip, listed, quoted
from lossbisect.result import Change, GradientRow, Location, Result, ScriptEdit, TimelineEntry
from lossbisect.runs.journal import PRINTED

CAUSE, ADVICE, EVIDENCE = "Cause", "What to do", "Evidence"
TIMELINE = "Versions, in groups that give the same results"
KINDS = {
    "behaviour": "a different computation",
    "precision": "the same mathematics, with some value held in another dtype",
    "rng": "the same computation on different random numbers",
    "rounding": "the same mathematics and dtypes, in another order or kernel",
}
SHORT_KINDS = {
    "behaviour": "another computation",
    "precision": "another precision",
    "rng": "other random numbers",
    "rounding": "rounding only",
}


@dataclass(frozen=True)
class Grid:
    """A table of text."""

    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Fact:
    name: str
    lines: tuple[str, ...]


def answer(result: Result) -> str:
    return result.message or f"{result.command}: {result.status}"


def command_line(result: Result) -> str:
    return shlex.join(["lossbisect", *result.invocation])


def figure(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "-"
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def setting(variant: str | None, condition: str | None) -> str:
    return ", ".join(part for part in (variant, condition) if part)


def swapped(change: Change, names: str, restoring: str) -> str:
    """What the proof showed of its functions. `restoring` says what their old code does."""
    if change.proved_by == "new code":
        return f"Putting {names} from the bad side into the good one brings it about"
    return f"Restoring {'some lines of ' * (change.proved_by == 'old lines')}{names} {restoring}"


def short(label: str) -> str:
    """A commit's hash is cut to ten digits."""
    return re.sub(r"^([0-9a-f]{10})[0-9a-f]{30,}$", r"\1", label)


def change_title(change: Change) -> str:
    sides = f"{short(change.last_good)} -> {short(change.first_bad)}"
    title = f"{', '.join(change.packages)} {sides}".strip()
    variant = None if change.variant == change.first_bad else change.variant
    under = setting(variant, change.condition)
    return f"{title} ({under})" if under else title


def change_heading(result: Result, index: int) -> str:
    title = change_title(result.changes[index])
    count = len(result.changes)
    return f"Change {index + 1} of {count}: {title}" if count > 1 else title


def patch_name(result: Result, index: int) -> str:
    return "fix.patch" if index == result.answer else f"fix-{index + 1}.patch"


def share_of_gap(change: Change, changes: Sequence[Change]) -> str:
    """Empty where changes work against each other, so that a percentage would mislead."""
    cancelled = change.undoes or any(other.undoes == change.first_bad for other in changes)
    plain = change.share is not None and 0 <= round(change.share, 2) <= 1 and not cancelled
    return f"{abs(change.share or 0):.0%}" if plain else ""


def change_sections(result: Result, index: int) -> dict[str, list[Fact]]:
    """A fact without a name is a list of sentences. No section is empty."""
    change = result.changes[index]
    numbers, patch = change.symptom == "numbers", patch_name(result, index)
    has_a_kind = numbers and change.kind != "unknown"
    sections: dict[str, dict[str, Iterable[object]]] = {
        CAUSE: {
            "Commit": _commit(change),
            "Kind": [has_a_kind and f"{KINDS[change.kind]} ({change.kind})"],
            "First differs in": [change.location and f"the {place(change.location)}"],
            swapped(change, "this", "undoes it"): [quoted(name) for name in change.functions],
            "Lines": [listed([quoted(lines) for lines in change.lines], 4)],
            "Suspects, not proved": [quoted(name) for name in change.suspects],
            "Packages that moved with it": [listed(change.moved_with)],
            "Share of the gap": [result.changes[1:] and share_of_gap(change, result.changes)],
            "Undoes": [change.undoes and f"the change in {change.undoes}"],
            "Undone in": [change.undone_in],
            "Untested": [change.untested and f"{listed(change.untested)} (could be the first bad)"],
        },
        ADVICE: {"": [line.replace("fix.patch", patch) for line in change.advice]},
        EVIDENCE: {
            "": [numbers and _difference(change), *change.evidence],
            "Confidence": [change.confidence is not None and _confidence(change.confidence)],
        },
    }

    def kept(facts: dict[str, Iterable[object]]) -> list[Fact]:
        found = (Fact(name, tuple(str(x) for x in lines if x)) for name, lines in facts.items())
        return [fact for fact in found if fact.lines]

    return {title: found for title, facts in sections.items() if (found := kept(facts))}


def edit_in_words(edit: ScriptEdit) -> str:
    effects = {
        True: "keeps the results",
        False: "CHANGES the results",
        None: "may change the results",
    }
    return (
        f"{edit.path}:{edit.line}: {edit.what} (from {edit.release}; {effects[edit.keeps_results]})"
    )


def changed_lines(diff: str) -> str:
    """With one line of context, so that a short screen has room for the lines that matter."""
    lines = [line for line in diff.splitlines() if not line.startswith("--- ")]
    marked = {n for n, line in enumerate(lines) if line[:1] in ("+", "-") and line[:4] != "+++ "}
    near = (line for n, line in enumerate(lines) if line[:1] not in " @" or {n - 1, n + 1} & marked)
    return "\n".join(line.removeprefix("+++ b/").removeprefix("+++ bad/") for line in near)


def short_diff(diff: str, limit: int) -> str:
    lines = diff.splitlines()
    more = [f"... {len(lines) - limit:,} more lines in result.json"] if len(lines) > limit else []
    return "\n".join([*(clip(line, 400) for line in lines[:limit]), *more])


def _confidence(confidence: float) -> str:
    return "over 99.99%" if confidence > 0.9999 else f"{confidence:.2%}"


def place(location: Location) -> str:
    text: str = location.what
    if location.name:
        text += f" of {quoted(location.name)}"
    if location.module_class:
        text += f" ({location.module_class})"
    if location.step is not None:
        text += f", at step {location.step}"
    if location.good_dtype != location.bad_dtype:
        text += f", where {location.good_dtype or '?'} becomes {location.bad_dtype or '?'}"
    return text


def _commit(change: Change) -> list[str | None]:
    details = change.commit_details
    if details is None:
        return [change.commit and quoted(change.commit)]
    number = f"#{details.pull_request}"
    pull = (
        f", pull request {number}" if details.pull_request and number not in details.subject else ""
    )
    return [
        f"{quoted(details.hash[:12])} {details.subject} ({details.date[:10]}{pull})",
        details.url,
    ]


def _difference(change: Change) -> str:
    if not change.metric or change.first_step is None:
        return ""
    if change.metric == TEXT:
        return f"The output differs from line {change.first_step} of {change.steps_compared:,}."
    by = ""
    if change.margin is not None:
        margin = f"{change.margin:,.0f}" if 100 <= change.margin < 1e7 else figure(change.margin)
        where = f" in the tensor for {quoted(change.margin_of)}" if change.margin_of else ""
        by = f", by up to {margin} times the tolerance{where}"
    count = f"{change.steps_compared:,} step{'s' * (change.steps_compared != 1)} compared"
    name = quoted(change.metric.removeprefix(PRINTED))
    return f"{name} differs from step {change.first_step:,}{by} ({count})."


def timeline_grid(result: Result) -> Grid:
    """A row for each run of neighbours that behave alike."""
    arrivals = {change.first_bad: change for change in result.changes}
    keys, part = [], 0
    for entry in result.timeline:
        part += entry.label in arrivals
        untestable = entry.state == "untestable"
        keys.append((part, entry.group, untestable, untestable and _cause(entry)))
    rows = []
    for _, pairs in groupby(zip(keys, result.timeline, strict=True), key=lambda pair: pair[0]):
        entries = [entry for _, entry in pairs]
        first = entries[0]
        group = "x" if first.state == "untestable" else first.group or "?"
        rows.append((group, _span(entries), _remarks(entries, arrivals.get(first.label))))
    return Grid(TIMELINE, ("group", "versions", "remarks"), tuple(rows))


def _cause(entry: TimelineEntry) -> str:
    return " ".join((entry.cause or "cause unknown").split())


def _span(entries: Sequence[TimelineEntry]) -> str:
    first, last = entries[0].label, entries[-1].label
    return first if len(entries) == 1 else f"{first} .. {last} ({len(entries)})"


def _remarks(entries: Sequence[TimelineEntry], change: Change | None) -> str:
    remarks = []
    if change:
        remarks.append(SHORT_KINDS.get(change.kind, "changed"))
        remarks += [f"undoes {change.undoes}"] if change.undoes else []
        remarks += [f"undone in {change.undone_in}"] if change.undone_in else []
    if entries[0].state == "untestable":
        remarks.append(f"can't be tested: {_cause(entries[0])}")
    if skipped := sum(entry.state == "not run" for entry in entries):
        remarks.append(f"{skipped} not run")
    if yanked := [entry.label for entry in entries if entry.yanked]:
        remarks.append(f"yanked: {listed(yanked)}")
    return "; ".join(remarks)


def by_setting(rows: Sequence[GradientRow]) -> dict[str, list[GradientRow]]:
    """Each variant's rows in backward order. Variants that diverge come first."""
    groups: dict[str, list[GradientRow]] = {}
    for row in sorted(rows, key=lambda row: row.backward_order):
        groups.setdefault(setting(row.variant, row.condition), []).append(row)
    return dict(sorted(groups.items(), key=lambda item: not any(r.diverged for r in item[1])))


def gradient_grids(rows: Sequence[GradientRow], limit: int) -> list[Grid]:
    """For each variant its worst parameters, and where the error enters the backward pass."""
    grids = []
    for name, group in by_setting(rows).items():
        title = f"Gradients ({name})" if name else "Gradients"
        diverged = [index for index, row in enumerate(group) if row.diverged]
        count = f"{len(diverged) or 'none'} of {len(group)} parameters diverged; worst first"
        worst = sorted(group, key=_badness, reverse=True)[: limit if diverged else 3]
        grids.append(_gradient_grid(f"{title}: {count}", worst))
        if diverged:
            start = max(diverged[0] - 2, 0)
            entry = f"in backward order, the error enters at {quoted(group[diverged[0]].parameter)}"
            grids.append(_gradient_grid(f"{title}: {entry}", group[start : start + limit]))
    return grids


def _badness(row: GradientRow) -> tuple[bool, float]:
    error = row.rel_error or 0.0
    return row.diverged, math.inf if math.isnan(error) else error


def _gradient_grid(title: str, rows: Sequence[GradientRow]) -> Grid:
    header = ("parameter", "cosine", "rel. error", "max diff", "norm ratio", "")
    cells = (
        (
            row.parameter,
            figure(row.cosine, 6),
            figure(row.rel_error),
            figure(row.max_abs_diff),
            figure(row.norm_ratio, 4),
            "diverged" if row.diverged else "",
        )
        for row in rows
    )
    return Grid(title, header, tuple(cells))
