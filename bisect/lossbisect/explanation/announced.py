"""Whether the good release itself warned of the change."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from lossbisect.explanation.functions.swaps import Swap

_FORETELLS = re.compile(r"(?i)deprecat|future|will (?:be|change|default)")
# A shorter piece of a message could be in any line.
_LEAST_CHARACTERS = 15


def warning_from(swaps: Sequence[Swap], log: str) -> str | None:
    """A line of the log that foretells a change, in words that the old code holds."""
    nodes = (node for swap in swaps if swap.old for node in swap.old.parts)
    texts = (n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str))
    pieces = [p.strip() for text in texts for p in text.splitlines()]
    for line in filter(_FORETELLS.search, log.splitlines()):
        if any(len(piece) >= _LEAST_CHARACTERS and piece in line for piece in pieces):
            return re.sub(r"^\S+\.py:\d+: ", "", line.strip())
    return None
