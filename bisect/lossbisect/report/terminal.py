"""The answer as it is printed, on one screen. Lines are never wrapped, so a log can be searched."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from lossbisect.quoting import clip, listed, quoted, split_code
from lossbisect.report import columns, size, wording
from lossbisect.report.scrub import scrub
from lossbisect.result import Change, Outcome, Result

# Of 40. The rest are for the line that names the report.
_ROWS = 37
# A log has no width. This is about that of the window in which it will be read.
_LOG_WIDTH = 110
# What the runs could reach and what wasn't compared come last among the notes, and always show.
_LAST_NOTES = 6
_MOST_LISTED = 8
_HUNK_LINES = 12
_DIFF_STYLES = {"+": "green", "-": "red"}


@dataclass(frozen=True)
class Block:
    title: str
    lines: list[Text]
    # Blocks of rank 0 always show. Others follow by rank, as far as there is room.
    rank: int = 0

    def shown(self) -> list[Text]:
        return [*([_sentence(self.title, "bold")] if self.title else []), *self.lines]


def print_outcome(outcome: Outcome, console: Console) -> None:
    # The user's own paths help on their own screen, but a CI log must not hold a token.
    outcome = scrub(replace(outcome, runs=()), identity=False)
    blocks = _fitted(outcome, console.width if console.is_terminal else _LOG_WIDTH)
    text = Text("\n\n").join(Text("\n").join(block.shown()) for block in blocks)
    if not console.encoding.startswith("utf"):
        text = Text(text.plain.encode(console.encoding, "replace").decode(console.encoding))
    console.print(text, soft_wrap=True)


def _fitted(outcome: Outcome, width: int) -> list[Block]:
    def rows(blocks: Iterable[Block]) -> int:
        lines = (line for block in blocks for text in block.shown() for line in text.split())
        return sum(max(1, -(-line.cell_len // width)) for line in lines)

    result = outcome.result
    searched = result.command in ("run", "nightly")
    blocks = [b for b in (_of_search if searched else _of_check)(outcome) if b.lines]
    for grid in wording.gradient_grids(outcome.gradients, 5):
        blocks.append(_grid(grid, rank=1, numbers=range(1, 5)))
    kept = [block for block in blocks if not block.rank]
    notes = [note for note in result.notes if note != result.next_step]
    last = [_notes(notes, min(len(notes), _LAST_NOTES))] if notes else []

    def has_room(*blocks: Block) -> bool:
        return rows(blocks) + len(blocks) - 1 <= _ROWS

    for count in range(_LAST_NOTES + 1, min(len(notes), _ROWS // 3) + 1):
        if has_room(*kept, more := _notes(notes, count)):
            last = [more]
    for block in sorted(blocks, key=lambda block: block.rank):
        if block.rank and has_room(*kept, *last, block):
            kept.append(block)
    return [*(block for block in blocks if block in kept), *last]


def _notes(notes: list[str], count: int) -> Block:
    more = f" ({len(notes) - count} more are in report.html)" if len(notes) > count else ""
    return Block(f"Notes{more}", _bullets(notes[-count:]))


def _of_search(outcome: Outcome) -> Iterator[Block]:
    """How large the change is, the release, the cause and what to do."""
    result, index = outcome.result, size.leading_change(outcome.result)
    message, lead = wording.answer(result), size.size_lines(outcome)
    if result.edits:
        message, _, of_edits = message.rpartition("\n\n")
        summary, *behind = of_edits.split("\n")
        edits = Block(summary, [*_edits(result), *(_sentence(line) for line in behind)])
    else:
        edits = Block("", [])
    if index is None:
        yield Block("", [_sentence(message, "bold")] if message else [])
        yield edits
        yield Block("What to do", _indented([result.next_step]))
        return
    change = result.changes[index]
    if not lead and change.effect:
        lead, message = [change.effect], message.replace(f" {_one_line(change.effect)}", "", 1)
    release, *cause = message.split("\n")
    yield Block("", [_sentence(line, "bold") for line in lead])
    yield Block("", [_sentence(release, "bold")])
    yield Block("Why", _indented([*cause, *_where(change)]))
    yield edits
    patch = wording.patch_name(result, index)
    advice = [line.replace("fix.patch", patch) for line in change.advice]
    first, *others = [*filter(None, [result.next_step]), *advice] or [""]
    yield Block("What to do", _indented([first]))
    yield Block("Also", _bullets(others[:4]), rank=3)
    hunk = wording.changed_lines(change.patch).splitlines()
    if len(hunk) <= _HUNK_LINES:
        lines = [Text(f"  {clip(line, 200)}", _DIFF_STYLES.get(line[:1], "dim")) for line in hunk]
        yield Block(f"What {patch} does", lines, rank=4)
    yield _changes(outcome, "Other changes", but=index)
    if any(entry.state == "untestable" for entry in result.timeline):
        yield _grid(wording.timeline_grid(result), rank=1 if change.untested else 5)


def _of_check(outcome: Outcome) -> Iterator[Block]:
    """For `scan`, `compare` and `repeat`, each of whose pairs counts alike."""
    result = outcome.result
    yield Block("", [_sentence(line, "bold") for line in size.size_lines(outcome)])
    yield Block("", [_sentence(wording.answer(result), "bold")])
    yield Block("What to do", _indented([result.next_step]))
    if result.command == "scan":
        yield _changes(outcome, "Changes")
        yield _grid(wording.timeline_grid(result), rank=3)
        return
    for table in columns.ranked_tables(outcome)[: 1 if outcome.gradients else 4]:
        for grid in columns.number_grids(outcome, table, 8):
            rows = tuple((*row[:4], row[5]) for row in (grid.header, *grid.rows))  # No tolerance.
            yield _grid(wording.Grid(grid.title, rows[0], rows[1:]), 2, numbers=range(4))


def _edits(result: Result) -> list[Text]:
    """Those that change the results are the last to be left out."""
    shown = sorted(result.edits, key=lambda edit: edit.keeps_results is True)[:_MOST_LISTED]
    lines = [wording.edit_in_words(edit) for edit in result.edits if edit in shown]
    return _bullets(_with_the_rest(lines, len(result.edits)))


def _with_the_rest(lines: list[str], count: int) -> list[str]:
    return (
        [*lines, f"and {count - len(lines)} more, in report.html"] if count > len(lines) else lines
    )


def _where(change: Change) -> Iterator[str]:
    if change.location:
        yield f"It first shows in the {wording.place(change.location)}."
    if places := change.lines or list(dict.fromkeys(_file(name) for name in change.functions)):
        places = [quoted(re.sub(r":(\d+)-\1$", r":\1", place)) for place in places]
        yield f"The code is in {listed(places, 3)}."
    if change.suspects:
        yield f"Suspects, not proved: {_functions(change.suspects)}."
    if change.commit_details and change.commit_details.url:
        yield change.commit_details.url


def _changes(outcome: Outcome, title: str, but: int | None = None) -> Block:
    lines = [_in_short(outcome, n) for n in range(len(outcome.result.changes)) if n != but]
    return Block(title, _bullets(_with_the_rest(lines[:_MOST_LISTED], len(lines))), rank=2)


def _in_short(outcome: Outcome, index: int) -> str:
    result = outcome.result
    change, shifts = result.changes[index], size.shifts_of(outcome, index)
    # A share is of one metric, which needn't be the one that stands beside it.
    share = wording.share_of_gap(change, result.changes) if len(result.shifts) <= 1 else ""
    facts = [
        size.in_words(shifts[0]) if shifts else _one_line(change.effect).rstrip("."),
        f"undoes {change.undoes}" if change.undoes else share and f"{share} of the gap",
        wording.SHORT_KINDS.get(change.kind),
        change.functions and f"in {_functions(change.functions)}",
    ]
    said = "; ".join(str(fact) for fact in facts if fact)
    return wording.change_title(change) + (f": {said}" if said else "")


def _one_line(text: str) -> str:
    return " ".join(line.strip() for line in text.split("\n"))


def _file(function: str) -> str:
    return function.partition("::")[0]


def _functions(names: Iterable[str]) -> str:
    return listed([quoted(name.rpartition("::")[2]) for name in names], 3)


def _sentence(sentence: str, style: str = "") -> Text:
    text = Text(style=style)
    for piece, is_code in split_code(sentence):
        text.append(quoted(piece) if is_code else piece, "cyan" if is_code else None)
    return text


def _indented(sentences: Iterable[str]) -> list[Text]:
    return [_sentence(f"  {sentence}") for sentence in sentences if sentence]


def _bullets(sentences: Iterable[str]) -> list[Text]:
    return _indented(f"- {sentence}" for sentence in sentences)


def _grid(grid: wording.Grid, rank: int, numbers: range = range(0)) -> Block:
    """Rich's own tables would cut digits to fit a narrow console."""
    rows, lines = [grid.header, *grid.rows], []
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for position, row in enumerate(rows if grid.rows else ()):
        line = ""
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            line += f"  {padding}{cell}" if column in numbers else f"  {cell}{padding}"
        marked = "yellow" if numbers and row[-1] else ""
        lines.append(Text(line.rstrip(), marked if position else "dim"))
    return Block(grid.title, lines, rank)
