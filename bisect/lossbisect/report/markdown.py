"""report.md, to paste into a GitHub issue. It is given what `public_outcome` built."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lossbisect.quoting import clip
from lossbisect.report import columns, markup, wording
from lossbisect.report.setup_facts import system_information, two_sides
from lossbisect.result import Outcome, Result

# GitHub takes 65,536 characters. Counting bytes is on the safe side, and leaves room to add a line.
_LIMIT = 60_000
_LEFT_OUT = "_Some parts are left out to fit an issue. report.html and result.json have them._"
_PRIVATE = (
    "_The user's script, arguments, variables, logs, printed text, file names and paths are left "
    'out of this report. A name such as "metric1" stands for one of theirs._'
)


def report_markdown(outcome: Outcome) -> str:
    """The answer always fits, and the findings can't crowd out the closing sections."""
    opening = f"## Result\n\n{markup.sentence(wording.answer(outcome.result), 2000)}"
    closing = [*_fit(_closing(outcome), _LIMIT // 3), _PRIVATE]
    findings = _fit(_findings(outcome), _LIMIT - sum(map(_size, [opening, *closing])))
    return "\n\n".join([opening, *findings, *closing]) + "\n"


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
    result = outcome.result
    tables = columns.ranked_tables(outcome)
    for table in tables[:1]:
        for grid in columns.number_grids(outcome, table, 14):
            yield f"### {markup.text(grid.title)}\n\n{markup.table(grid)}"
    for index in sorted(range(len(result.changes)), key=lambda index: index != result.answer):
        heading, body = wording.change_heading(result, index), _change(result, index)
        if index == result.answer or len(result.changes) <= 2:
            yield f"### {markup.text(heading)}\n\n{body}"
        else:
            yield markup.folded(heading, body)
    if result.timeline:
        timeline = wording.timeline_grid(result)
        body = markup.table(timeline)
        unfolded = result.command == "scan" and len(timeline.rows) <= 20
        yield f"### Timeline\n\n{body}" if unfolded else markup.folded("Timeline", body)
    for index, grid in enumerate(wording.gradient_grids(outcome.gradients, 10)):
        body = markup.table(grid)
        title = f"### {markup.sentence(grid.title)}"
        yield markup.folded(grid.title, body) if index else f"{title}\n\n{body}"
    if result.notes:
        yield f"### Notes\n\n{_bullets([markup.sentence(note) for note in result.notes], 20)}"
    for table in tables[1:]:
        for grid in columns.number_grids(outcome, table, 14):
            yield markup.folded(grid.title, markup.table(grid))


def _change(result: Result, index: int) -> str:
    change, lines = result.changes[index], []
    for fact in wording.change_facts(result, index):
        items = [_link_or_sentence(line) for line in fact.lines]
        nested = "\n" + re.sub("(?m)^", "  ", _bullets(items, 12))
        lines.append(f"- **{fact.name}:**" + (f" {items[0]}" if len(items) == 1 else nested))
    if patch := wording.short_diff(clip(change.patch, 8_000), 120):
        name = f"{wording.patch_name(result, index)}, which undoes it in {change.first_bad}"
        lines += ["", f"{markup.text(name)}:", "", markup.fenced(patch, "diff")]
    if diff := wording.short_diff(clip(change.diff, 15_000), 200):
        block = markup.fenced(diff, "diff")
        folds = patch or diff.count("\n") > 40
        lines += ["", markup.folded("Diff from good to bad", block) if folds else block]
    return "\n".join(lines)


def _link_or_sentence(line: str) -> str:
    return f"<{line}>" if re.fullmatch(r"https://[\w./-]{1,300}", line) else markup.sentence(line)


def _closing(outcome: Outcome) -> Iterator[str]:
    if information := system_information(outcome):
        lines = [f"{markup.sentence(k, 100)}: {markup.text(v, 200)}" for k, v in information]
        yield f"### System info\n\n{_bullets(lines, 30)}"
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
    if sides:
        good, bad = (dict.fromkeys(run.packages) for run in sides)
        lines = [f"- {line}" for line in good if line not in bad]
        lines += [f"+ {line}" for line in bad if line not in good]
        lines += [f"  {line}" for line in good if line in bad]
        if lines:
            yield markup.folded("Packages (- good, + bad)", markup.fenced("\n".join(lines), "diff"))
