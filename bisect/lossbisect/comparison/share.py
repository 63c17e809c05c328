"""How much of the gap between the two ends one change makes."""

from __future__ import annotations

import math

from lossbisect.comparison.observations import Observations


def share_of_the_gap(seen: Observations) -> float | None:
    """The sides are the two ends, and then the change's own two.

    The change's effect at each step is projected onto the gap, so the shares of all the changes
    add up to 1, and one that works against the gap has a share below 0.
    """
    traces = seen.traces()
    diverged = seen.sought.difference.metric if seen.sought else None
    ranked = sorted(traces[0].series, key=lambda series: series.metric != "loss")
    # The loss, unless it has no part in what was found.
    stepwise = bool(seen.sought and seen.sought.step)
    for series in (s for s in ranked if s.metric == diverged or (stepwise and s.metric == "loss")):
        good, bad, before, after = (trace.values_of(series) for trace in traces)
        steps = good.keys() & bad.keys() & before.keys() & after.keys()
        gap = [bad[step] - good[step] for step in steps]
        effect = [after[step] - before[step] for step in steps]
        size = math.hypot(*gap)
        if 0 < size < math.inf and all(map(math.isfinite, effect)):
            along = (a / size * b / size for a, b in zip(gap, effect, strict=True))
            return round(math.fsum(along), 4)
    return None
