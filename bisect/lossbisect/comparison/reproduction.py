"""Whether a fresh run bears out a stored one."""

from __future__ import annotations

from collections.abc import Mapping

from lossbisect.comparison import text
from lossbisect.comparison.difference import differ, exactly
from lossbisect.comparison.floor import measured_tolerance
from lossbisect.comparison.verdict import Overrides
from lossbisect.runs.model import Mode, Run


def reproduces(fresh: Run, stored: Run, repeats: Mapping[Mode, Run], overrides: Overrides) -> bool:
    """`repeats` are those of the stored run. Where they are noisy, so may the fresh one be."""
    if fresh.trace is None or stored.trace is None:
        return bool(fresh.failure and stored.failure and fresh.failure.is_like(stored.failure))
    # Repeats that took turns with another candidate's were made to compare the text.
    in_turns = [run for mode, run in repeats.items() if mode.beside]
    if (in_turns or not stored.trace.series) and not text.bears_out(fresh, stored, in_turns):
        return False
    before = stored.trace
    metrics = overrides.metrics_of(before, fresh.trace)
    others = [run.trace for run in repeats.values() if run.trace]
    # A doubtful number has counted only if it proved steady.
    steady = [
        name
        for name in metrics.doubtful
        if len(others) > 1 and not any(differ(before, other, [name]).exceeded for other in others)
    ]
    names = (*metrics.results, *steady)
    noisy = any(differ(before, other, names).exceeded for other in others)
    tolerance = measured_tolerance(before, others) if noisy else overrides.tolerance or exactly
    return not differ(before, fresh.trace, names, tolerance).exceeded
