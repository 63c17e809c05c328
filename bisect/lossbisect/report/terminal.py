"""The answer as it is printed. Lines are never wrapped or cut, so a CI log can be searched."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from lossbisect.comparison.metrics import TEXT
from lossbisect.quoting import listed, quoted, split_code
from lossbisect.report import columns, wording
from lossbisect.report.scrub import scrub
from lossbisect.result import Outcome, Result

_DIFF_LINES = 30
_HUNK_LINES = 24
_MOST_TABLES = 4
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def print_outcome(outcome: Outcome, console: Console) -> None:
    # The user's own paths help on their own screen, but a CI log must not hold a token.
    outcome = scrub(replace(outcome, runs=()), identity=False)
    for index, paragraph in enumerate(_paragraphs(outcome)):
        text = Text("\n").join([Text(), *paragraph] if index else paragraph)
        if not console.encoding.startswith("utf"):
            text = Text(text.plain.encode(console.encoding, "replace").decode(console.encoding))
        console.print(text, soft_wrap=True)


def _paragraphs(outcome: Outcome) -> Iterator[list[Text]]:
    result = outcome.result
    yield [_sentence(wording.answer(result), "bold")]
    tables = columns.ranked_tables(outcome)
    if result.command in ("run", "nightly") and result.answer is not None:
        main = result.main
        lead = result.answer if main is None or result.changes[main].kind == "rounding" else main
        yield from _answer(outcome, lead)
        others = [n for n in range(len(result.changes)) if n != lead]
        if others:
            yield [
                Text("Other changes, in full in report.html", "bold"),
                *(_in_short(result, n) for n in others),
            ]
    else:
        for index in range(len(result.changes)):
            yield list(_change(result, index))
        tables = [t for t in tables if any(curve.metric != TEXT for curve in t.curves)]
        for index, table in enumerate(tables[:_MOST_TABLES]):
            for grid in columns.number_grids(outcome, table, 8 if index else 14):
                yield list(_grid(grid, numbers=range(5)))
        if len(tables) > _MOST_TABLES:
            yield [Text(f"divergence.csv holds all {len(tables)} compared pairs.")]
    hidden = any(entry.state == "untestable" for entry in result.timeline)
    if result.timeline and (result.command == "scan" or hidden):
        yield list(_grid(wording.timeline_grid(result), numbers=range(0)))
    for grid in wording.gradient_grids(outcome.gradients, 6):
        yield list(_grid(grid, numbers=range(1, 5)))
    if result.notes:
        yield [Text("Notes", "bold"), *(Text("  - ") + _sentence(note) for note in result.notes)]


def _sentence(sentence: str, style: str = "") -> Text:
    text = Text(style=style)
    for piece, is_code in split_code(sentence):
        text.append(quoted(piece) if is_code else piece, "cyan" if is_code else None)
    return text


def _answer(outcome: Outcome, index: int) -> Iterator[list[Text]]:
    """What changed, why, what to do and how sure that is, on one screen."""
    result, change = outcome.result, outcome.result.changes[index]
    for title, facts in wording.change_sections(result, index).items():
        lines = list(_facts(facts))
        if title == wording.WHAT:
            title = f"{title}: {wording.change_title(change)}"
            tables = [t for t in outcome.tables if t.change == index and change.metric != TEXT]
            for grid in (grid for t in tables for grid in columns.number_grids(outcome, t, 7)[-1:]):
                lines += [Text("  ") + line for line in _grid(grid, numbers=range(5))]
        elif title == wording.WHY and (change.patch or change.diff):
            what = f"{wording.patch_name(result, index)}:" if change.patch else "From good to bad:"
            lines += [Text(f"  {what}", "dim"), *_diff(change.patch or change.diff, _HUNK_LINES)]
        if lines:
            yield [Text(title, "bold"), *lines]


def _in_short(result: Result, index: int) -> Text:
    change = result.changes[index]
    share = wording.share_of_gap(change, result.changes)
    share = f"undoes {change.undoes}" if change.undoes else share and f"{share} of the gap"
    names = listed([quoted(name.partition("::")[2]) for name in change.functions], 3)
    lines = change.evidence[0] if change.metric == TEXT and change.evidence else ""
    facts = "; ".join(filter(None, [change.kind.replace("unknown", ""), share, names, lines]))
    return Text("  - ") + _sentence(": ".join(filter(None, [wording.change_title(change), facts])))


def _change(result: Result, index: int) -> Iterator[Text]:
    yield Text(wording.change_heading(result, index), "bold")
    yield from _facts(wording.change_facts(result, index))
    if diff := result.changes[index].diff:
        yield from (Text(), *_diff(diff, _DIFF_LINES))


def _facts(facts: list[wording.Fact]) -> Iterator[Text]:
    width = max((len(fact.name) for fact in facts), default=0) + 2
    for fact in facts:
        for number, line in enumerate(fact.lines):
            name = ("" if number else f"{fact.name}:").ljust(width) if fact.name else "- "
            yield Text.assemble("  ", (name, "dim"), _sentence(line))


def _diff(diff: str, limit: int) -> Iterator[Text]:
    for line in wording.short_diff(wording.changed_lines(diff), limit).splitlines():
        yield Text(f"    {line}".rstrip(), _DIFF_STYLES.get(line[:1], ""))


def _grid(grid: wording.Grid, numbers: range) -> Iterator[Text]:
    """Rich's own tables would cut digits to fit a narrow console."""
    yield _sentence(grid.title, "bold")
    rows = [grid.header, *grid.rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for position, row in enumerate(rows):
        line = ""
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            line += f"  {padding}{cell}" if column in numbers else f"  {cell}{padding}"
        marked = "yellow" if numbers and row[-1] else ""
        yield Text(line.rstrip(), marked if position else "dim")
