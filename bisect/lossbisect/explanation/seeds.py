"""Whether the bad side ends up worse under many seeds, or merely different."""

from __future__ import annotations

from lossbisect.comparison import noise
from lossbisect.comparison.observations import Observations, need
from lossbisect.evidence import Evidence, shown
from lossbisect.trace import Trace


def across_seeds(seen: Observations, count: int) -> Evidence:
    assert seen.target
    difference = seen.target.difference
    losses = [curve.metric for curve in difference.curves if curve.metric == "loss"]
    metric = (*losses, difference.metric or "")[0]

    def ending(trace: Trace) -> float:
        values = next((s.values for s in trace.series if s.metric == metric), (float("nan"),))
        tail = values[-max(1, len(values) // 4) :]
        return sum(tail) / len(tail)

    shifted = [seen.but(seed=seed) for seed in range(count)]
    need(*shifted)
    good, bad = zip(*(map(ending, one.traces()) for one in shifted), strict=True)
    if len(set(good)) == len(set(bad)) == 1:
        return shown("seeds idle", metric=metric)
    test = noise.contrast(noise.Feature(metric, None, None), good, bad)
    return shown("seeds apart" if test.p_value < 0.01 else "seeds alike", seeds=count, test=test)
