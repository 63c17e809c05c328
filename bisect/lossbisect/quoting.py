"""Names inside sentences, marked as Markdown marks code, whatever backticks they hold."""

import re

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
