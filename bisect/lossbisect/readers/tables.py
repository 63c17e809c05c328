"""Metrics in rows and columns: CSV, TSV, Markdown, and tables copied from a page."""

import io
import itertools
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from lossbisect.errors import UsageError
from lossbisect.readers import names
from lossbisect.readers.cells import CellReader, clean, is_blank, is_number
from lossbisect.readers.columns import MAX_VALUES, Columns, too_many_values
from lossbisect.readers.names import Words

# The header is looked for among this many lines that aren't empty.
_HEAD = 200
# So many rows tell how many values the table holds.
_SAMPLE = 500
# Cells past the last heading are read up to this many, to refuse the row that has them.
_SPARE = 8
# Each delimiter and its pattern, in the order of trial. The last is for a table of one column.
_DELIMITERS = {"\t": "\t", ";": ";", "|": "[|\u2502\u2503]", ",": ",", "  ": r"\s{2,}"}
_DELIMITERS |= {" ": r"(?i)(?<!training)(?<!validation)\s+|\s+(?!loss)", "": "^"}
_RULE = re.compile(r"[\s|:;,+=\"\u2500-\u257f-]*")
_ASSIGNED = re.compile(r"[:=]\s?['\"]?(?:[-+.]?\d|nan|inf)", re.IGNORECASE)
# A closing row or a comment. A spreadsheet's `#REF!` or `####` is neither.
_SUMMARY = re.compile(r"(?i:total|sum|mean|average|avg|min|max):?|#(?![^\sa-z\d][^\sa-z]{1,11}$).*")
_TAGS = (("tag",), ("metric",), ("key",), ("name",))
# A step, a number, and where it stands.
_Point = tuple[int, str, str]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    # The header's place, such as "line 7", and each row's cells by its place.
    place: str
    rows: Mapping[str, Sequence[str]]
    delimiter: str = ""
    # The lines around and among the rows that are no part of the table.
    prose: Sequence[str] = ()
    # The keys of JSON lists that are too long to read.
    unread: tuple[str, ...] = ()


def find_table(lines: Sequence[str], source: str) -> Table | None:
    """The first header that names a step or a metric and has numbers under it."""
    filled = ((n, line) for n, line in enumerate(lines, 1) if not _RULE.fullmatch(line))
    head = list(itertools.islice(filled, _HEAD))
    for position, (number, line) in enumerate(head):
        has_key = any(_is_key((word,)) for word in names.words_of(line))
        if not has_key or _ASSIGNED.search(line) or line.lstrip().startswith("{"):
            continue
        top = [text for _, text in head[position : position + 3]]
        for delimiter, pattern in _DELIMITERS.items():
            if re.search(pattern, line) and _heads(_split(top, delimiter), delimiter):
                if _estimate_values(line, lines[number:], delimiter) > MAX_VALUES:
                    raise too_many_values(source)
                return _table(dict([*head[position:], *filled]), lines[: number - 1], delimiter)
    return None


def _estimate_values(heading: str, rows: Sequence[str], delimiter: str) -> int:
    """From a sample of the rows, since splitting them all takes minutes and gigabytes."""
    sample = random.Random(0).sample(rows, min(len(rows), _SAMPLE))
    header, *below = _split([heading, *sample], delimiter)
    metrics = [bool(names.metric_name(_words(cell))) for cell in header]
    found = sum(sum(map(is_number, itertools.compress(row, metrics))) for row in below)
    return found * len(rows) // len(sample)


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """The cells of a header and of each line under it."""
    import pandas

    sep = delimiter if delimiter in ("\t", ";", ",") else "\x1f"
    if delimiter and delimiter != sep:
        bare = (line.strip().removeprefix("|").removesuffix("|") for line in lines)
        lines = [re.sub(_DELIMITERS[delimiter], sep, line) for line in bare]
    quoted = re.compile(f'(^|{sep}) *"(?:[^"]|"")*("?)')
    widths = [quoted.sub(r"\1", line).count(sep) + 1 for line in lines]
    columns = range(widths[0] + _SPARE)
    # A quote that a line of prose leaves open would swallow the rows under it.
    closed = (quoted.sub(lambda cell: cell[0] + '"' * (not cell[2]), line) for line in lines)
    text = io.StringIO("\n".join([sep.join(map(str, columns)), *closed, ""]))
    frame = pandas.read_csv(
        text,
        sep=sep,
        usecols=columns,
        index_col=False,
        dtype=object,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    return [list(map(clean, row[:n])) for row, n in zip(frame.to_numpy(), widths, strict=True)]


def _heads(top: list[list[str]], delimiter: str) -> bool:
    header, *below = top
    if not below or any(map(is_number, header)):
        return False
    keys = [i for i, cell in enumerate(header) if _is_key(_words(cell))]
    # A title such as "Loss by step" has no numbers right under it, but a header may have one
    # row of units.
    if len([cell for cell in header if cell]) == 1 or delimiter.isspace():
        below = below[:1]
    if delimiter in ("", " ", "  "):
        below = [row for row in below if len(row) >= len(header) or "No log" in " ".join(row)]
    if any(_is_key(_words(cell)) for cell in (below[0] if len(below) > 1 else ())):
        below = below[:1]
    return any(is_number(row[i]) for row in below for i in keys if i < len(row))


def _is_key(words: Words) -> bool:
    return bool(names.step_rank(words)) or names.is_measure(words) or words == ("epoch",)


def _table(lines: dict[int, str], above: Sequence[str], delimiter: str) -> Table:
    """From the header's line and those under it, by their numbers."""
    header, *below = _split([line.replace("No log", "-") for line in lines.values()], delimiter)
    (first, _), *rest = lines.items()
    rows, prose = {}, list(above)
    for (number, line), cells in zip(rest, below, strict=True):
        is_text = _ASSIGNED.search(line) and not is_number(cells[0])
        if delimiter == " " and not is_number(cells[0]):
            is_text = True
        elif len(cells) == len(header) > 1 and delimiter in "\t;,":
            is_text = False
        if is_text or not any(map(is_number, cells)) or _SUMMARY.fullmatch(cells[0]):
            prose.append(line)
        else:
            rows[f"line {number}"] = cells
    return Table(header, f"line {first}", rows, delimiter, prose)


def _words(heading: str) -> Words:
    # W&B heads a column "RUN - METRIC", and adds the two bounds of its smoothing.
    if heading.endswith(("__MIN", "__MAX")):
        return ()
    run, _, name = heading[-200:].rpartition(" - ")
    return names.words_of(f"{run} {name}" if names.split_of(run.lower()) else name)


def read_table(table: Table, source: str) -> Columns:
    """Raises UsageError where the table could be read in more than one way."""
    headings = [_words(cell) for cell in table.header]
    ranks = [0 if names.is_measure(words[:-1]) else names.step_rank(words) for words in headings]
    has_steps = any(ranks)
    step_at = ranks.index(max(ranks)) if has_steps else 0
    metrics = {
        i: words
        for i, words in enumerate(headings)
        if names.metric_name(words) and not (has_steps and i == step_at)
    }
    _refuse_twins(table, metrics, source)
    tag_at = next((i for i, words in enumerate(headings) if words in _TAGS), None)
    rank_at = headings.index(("rank",)) if ("rank",) in headings else None
    rows = {f"{source}, {place}": _fitted(table, place, source) for place in table.rows}
    reader = CellReader((row[i] for row in rows.values() for i in metrics), table.delimiter)
    found: dict[tuple[Words, int | None], list[_Point]] = defaultdict(list)
    for position, (place, row) in enumerate(rows.items(), 1):
        step = reader.count(row[step_at], place) if has_steps else position
        rank = None if rank_at is None else reader.count(row[rank_at], place)
        for i, words in metrics.items():
            cell = row[i]
            if words == ("value",):
                # TensorBoard's export doesn't say what it holds; a long table has a column for it.
                words = ("loss",) if tag_at is None else _words(row[tag_at])
            if is_number(cell):
                if step is None:
                    raise UsageError(f"{place}: {cell} has no step.", "Add it, or delete the row.")
                found[words, rank].append((step, reader.number(cell, place), place))
            elif names.is_loss(words) and not is_blank(cell):
                raise UsageError(
                    f"{place}: the loss {cell[:40]!r} is not a number.",
                    "Correct it, or leave the cell empty.",
                )
    columns = Columns()
    may_restart = ("epoch",) in headings or not table.delimiter
    for (words, rank), points in found.items():
        for step, text, _ in _ordered(points, may_restart):
            columns.add(words, text, step, rank)
    return columns


def read_other_columns(table: Table) -> Columns:
    """Those that are named like timings, counters or settings, by row."""
    columns, headings = Columns(name="_".join), enumerate(map(_words, table.header))
    for i, words in headings:
        if words and not names.metric_name(words) and not names.step_rank(words):
            cells = (row[i] for row in table.rows.values() if i < len(row))
            for cell in filter(is_number, cells):
                with suppress(UsageError):
                    columns.add(words, CellReader([cell], table.delimiter).number(cell, ""), None)
    return columns


def _refuse_twins(table: Table, metrics: dict[int, Words], source: str) -> None:
    seen: dict[Words, int] = {}
    for i, words in metrics.items():
        if seen.setdefault(words, i) != i:
            raise UsageError(
                f"{source}, {table.place}: the columns {table.header[seen[words]]!r} and "
                f"{table.header[i]!r} hold the same metric.",
                "Save each run in a file of its own.",
            )


def _fitted(table: Table, place: str, source: str) -> Sequence[str]:
    cells, width = table.rows[place], len(table.header)
    aligned = table.delimiter in (" ", "  ")
    if aligned and len(cells) == width + 1 and cells[0].isdigit():
        # pandas prints its index with no heading.
        return cells[1:]
    if any(cells[width:]) or (aligned and len(cells) < width):
        raise UsageError(
            f"{source}, {place}: {len(cells)} cells stand under {width} headings.",
            "Save it with semicolons or tabs between the cells, or with decimal points.",
        )
    return [*cells, *[""] * (width - len(cells))]


def _ordered(points: list[_Point], may_restart: bool) -> list[_Point]:
    """By step, however the sheet was sorted. Steps that restart each epoch keep their order."""
    unique: dict[int, _Point] = {}
    for point in points:
        step, text, place = point
        if unique.setdefault(step, point)[1] != text:
            if may_restart:
                return points
            raise UsageError(
                f"{place}: step {step} appears again, with another value.",
                "Keep one run in each file; if steps restart each epoch, add an epoch column.",
            )
    return sorted(unique.values())
