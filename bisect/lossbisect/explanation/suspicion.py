"""Where a traceback, or a profile of the two sides, says to look first."""

from __future__ import annotations

from collections import defaultdict

from lossbisect.explanation.functions import Hint
from lossbisect.runs.model import Run

_MOST_HINTS = 6


def hints_from(good: Run, bad: Run) -> list[Hint]:
    if bad.failure and bad.failure.origin:
        frames = [frame for frame in bad.failure.origin.frames if frame.file in bad.imported]
        return [Hint(frame.file, frame.line) for frame in frames[:_MOST_HINTS]]
    before: dict[tuple[str, str], float] = defaultdict(float)
    for file, _, name, cost in good.profile:
        before[file, name] += cost
    rises = sorted((before[f, name] - cost, f, line) for f, line, name, cost in bad.profile)
    return [Hint(file, line) for fall, file, line in rises[:_MOST_HINTS] if fall < 0]
