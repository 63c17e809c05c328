"""The text that the gradients and logits probes read."""

from __future__ import annotations

import itertools
from typing import Callable

PASSAGES = (
    "The ferry left the harbour an hour late, and by the time it reached the island the last bus "
    "had gone, so we carried our bags up the hill in the rain. The woman who ran the guest house "
    "had kept some soup warm for us, and she talked about the winter storms while we ate.",
    "To make bread you need only flour, water, salt and time. Mix them in the evening, leave the "
    "bowl on the table overnight, and fold the dough twice in the morning. Bake it in a very hot "
    "oven until the crust is dark and the loaf sounds hollow when you knock on it.",
    "A river carries sand from the mountains to the sea. Where the water slows down, the heavier "
    "grains settle first, and over many thousands of years they build a wide, flat plain. Farmers "
    "have always settled on such land, although they know that it will flood again.",
    "She opened the old clock and found that one small wheel had lost a tooth. Nobody had made "
    "that part for eighty years, so she cut a new one from a sheet of brass, filed it by hand, "
    "and listened for a whole afternoon before she was satisfied with the sound.",
)


def token_rows(
    encode: Callable[[str], list[int]], rows: int, length: int, first: int = 0
) -> list[list[int]]:
    """Each row starts at its own passage, and reads on through the others for as long as needed."""
    passages = [encode(text + "\n") for text in PASSAGES]

    def row(number: int) -> list[int]:
        laps, start = divmod(number, len(passages))
        tokens = itertools.cycle(itertools.chain(*passages[start:], *passages[:start]))
        return list(itertools.islice(tokens, laps, laps + length))

    return [row(number) for number in range(first, first + rows)]
