"""report.md, to paste into a GitHub issue. It is given what `public_outcome` built."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lossbisect.quoting import clip
from lossbisect.report import columns, markup, minimal, size, wording
from lossbisect.report.setup_facts import system_information, two_sides
from lossbisect.result import Outcome, Result

# GitHub takes 65,536 characters. Counting bytes is on the safe side, and leaves room to add a line.
_LIMIT = 60_000
_LEFT_OUT = "_Some parts are left out to fit an issue. report.html and result.json have them._"
_PRIVATE = (
    "_Written by lossbisect. The reporter's script, arguments, variables, logs, printed text, file "
    'names and paths are left out. A name such as "metric1" stands for one of theirs._'
)


def report_markdown(outcome: Outcome) -> str:
    """The answer always fits, and the findings can't crowd out how to reproduce them."""
    opening = [f"## {markup.text(size.title(outcome))}"]
    opening.append(markup.sentence(wording.answer(outcome.result), 2000))
    if figures := size.size_lines(outcome):
        opening.append(_bullets(list(map(markup.text, figures)), 5))
    closing = _fit(_closing(outcome), _LIMIT // 3)
    room = _LIMIT - sum(map(_size, [*opening, *closing, _PRIVATE]))
    findings = _fit(_findings(outcome), room * 2 // 3)
    details = _fit(_details(outcome), room - sum(map(_size, findings)))
    return "\n\n".join([*opening, *findings, *closing, *details, _PRIVATE]) + "\n"


def _size(block: str) -> int:
    return len(block.encode()) + 2


def _fit(blocks: Iterator[str], room: int) -> list[str]:
    """Whole blocks only, so that no fence or fold is left open."""
    kept, complete = [], True
    for block in blocks:
        if _size(block) + _size(_LEFT_OUT) <= room:
            kept.append(block)
            room -= _size(block)
        else:
            complete = False
    return kept if complete else [*kept, _LEFT_OUT]


def _bullets(lines: list[str], limit: int) -> str:
    more = [f"and {len(lines) - limit:,} more"] if len(lines) > limit else []
    return "\n".join(f"- {line}" for line in [*lines[:limit], *more])


def _findings(outcome: Outcome) -> Iterator[str]:
    """What a maintainer reads first: the minimal script, the leading change, and its numbers."""
    result, lead = outcome.result, size.leading_change(outcome.result)
    if outcome.minimal:
        yield minimal.section(outcome.minimal)
    if lead is not None:
        yield from _change(result, lead, "### {}")
    if result.command == "scan":
        yield f"### {wording.TIMELINE}\n\n{markup.table(wording.timeline_grid(result))}"
    for table in columns.ranked_tables(outcome)[:1]:
        for grid in columns.number_grids(outcome, table, 8):
            yield f"### {markup.text(grid.title)}\n\n{markup.table(grid)}"
    for grid in wording.gradient_grids(outcome.gradients, 10)[:1]:
        yield f"### {markup.sentence(grid.title)}\n\n{markup.table(grid)}"


def _details(outcome: Outcome) -> Iterator[str]:
    result, lead = outcome.result, size.leading_change(outcome.result)
    if result.notes:
        yield markup.folded("Notes", _bullets([markup.sentence(n) for n in result.notes], 20))
    for index in range(len(result.changes)):
        if index != lead:
            body = "\n\n".join(_change(result, index, "**{}**"))
            yield markup.folded(wording.change_heading(result, index), body)
    if result.timeline and result.command != "scan":
        yield markup.folded(wording.TIMELINE, markup.table(wording.timeline_grid(result)))
    grids = wording.gradient_grids(outcome.gradients, 10)[1:]
    for table in columns.ranked_tables(outcome)[1:]:
        grids += columns.number_grids(outcome, table, 14)
    yield from (markup.folded(grid.title, markup.table(grid)) for grid in grids)


def _change(result: Result, index: int, heading: str) -> Iterator[str]:
    change = result.changes[index]
    for title, facts in wording.change_sections(result, index).items():
        name = "Workarounds" if title == wording.ADVICE else title  # It is a maintainer who reads.
        yield "\n".join([heading.format(name), "", *map(_fact, facts)])
        if title != wording.CAUSE:
            continue
        if patch := wording.short_diff(clip(change.patch, 8_000), 120):
            name = f"{wording.patch_name(result, index)}, which undoes it in {change.first_bad}"
            yield _diff(name, patch, may_be_open=True)
        if diff := wording.short_diff(clip(change.diff, 15_000), 200):
            yield _diff("Diff from good to bad", diff, bool(change.functions and not patch))


def _diff(title: str, diff: str, may_be_open: bool) -> str:
    block = markup.fenced(diff, "diff")
    is_open = may_be_open and diff.count("\n") < 40
    return f"{markup.text(title)}:\n\n{block}" if is_open else markup.folded(title, block)


def _fact(fact: wording.Fact) -> str:
    items = [_link_or_sentence(line) for line in fact.lines]
    if not fact.name:
        return _bullets(items, 12)
    nested = "\n" + re.sub("(?m)^", "  ", _bullets(items, 12))
    return f"- **{fact.name}:**" + (f" {items[0]}" if len(items) == 1 else nested)


def _link_or_sentence(line: str) -> str:
    return f"<{line}>" if re.fullmatch(r"https://[\w./-]{1,300}", line) else markup.sentence(line)


def _closing(outcome: Outcome) -> Iterator[str]:
    sides = two_sides(outcome)
    ways = []
    if sides and outcome.probe:
        ways.append("With the `repro/` folder and [uv](https://docs.astral.sh/uv/) alone:")
        ways.append(markup.fenced("uv run repro/good.py\nuv run repro/bad.py", "sh"))
    if outcome.result.invocation:
        ways.append("With lossbisect:")
        ways.append(markup.fenced(clip(wording.command_line(outcome.result), 3000), "sh"))
    if ways:
        yield "\n\n".join(["### Reproduction", *ways])
    if information := system_information(outcome):
        lines = [f"{markup.sentence(k, 100)}: {markup.text(v, 200)}" for k, v in information]
        yield f"### System info\n\n{_bullets(lines, 30)}"
    if sides:
        good, bad = (dict.fromkeys(run.packages) for run in sides)
        lines = [f"- {line}" for line in good if line not in bad]
        lines += [f"+ {line}" for line in bad if line not in good]
        lines += [f"  {line}" for line in good if line in bad]
        if lines:
            yield markup.folded("Packages (- good, + bad)", markup.fenced("\n".join(lines), "diff"))
