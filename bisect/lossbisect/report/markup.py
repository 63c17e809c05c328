"""Markdown in which the user's text stays text, and notifies nobody on GitHub."""

from __future__ import annotations

import html
import re

from lossbisect.quoting import clip, longest_ticks, quoted, split_code
from lossbisect.report.wording import Grid

_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|(?<=^\d)[.)](?= )")
_MENTION = re.compile(r"(?<!\w)([@#])(?=\w)")


def text(words: str, limit: int = 1000) -> str:
    return _escape(_one_line(words, limit))


def code(words: str, limit: int = 1000) -> str:
    return quoted(_one_line(words, limit))


def sentence(words: str, limit: int = 1000) -> str:
    """Keeps the code marks."""
    pieces = split_code(_one_line(words, limit))
    return "".join(quoted(piece) if is_code else _escape(piece) for piece, is_code in pieces)


def fenced(block: str, language: str = "text") -> str:
    fence = "`" * max(longest_ticks(block) + 1, 3)
    return f"{fence}{language}\n{block}\n{fence}"


def table(grid: Grid) -> str:
    header, *rows = ([text(cell, 200) for cell in row] for row in (grid.header, *grid.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def folded(summary: str, body: str) -> str:
    title = _MENTION.sub(r"\1&#8203;", html.escape(_one_line(summary, 200), quote=False))
    return f"<details><summary>{title.replace('`', '')}</summary>\n\n{body}\n\n</details>"


def _one_line(words: str, limit: int) -> str:
    return clip(" ".join(words.split()), limit)


def _escape(words: str) -> str:
    words = _SPECIAL.sub(r"\\\g<0>", words).replace("&", "&amp;").replace("<", "&lt;")
    return _MENTION.sub(r"\1&#8203;", re.sub("^>", "&gt;", words))
