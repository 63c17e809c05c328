"""Names inside sentences: listed, cut short, or marked as Markdown marks code."""

import re
from collections.abc import Sequence

_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")


def quoted(name: object) -> str:
    text = str(name)
    ticks = "`" * (longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def split_code(text: str) -> list[tuple[str, bool]]:
    """The pieces of a sentence, each with whether it was quoted."""
    pieces = _SPAN.split(text)
    del pieces[1::3]
    return [
        (piece.strip() if index % 2 else piece, index % 2 == 1)
        for index, piece in enumerate(pieces)
        if piece
    ]


def listed(items: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
