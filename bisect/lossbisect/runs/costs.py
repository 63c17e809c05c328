"""A run's time and memory as a trace, so that they are stored and drawn as any numbers are."""

from __future__ import annotations

from lossbisect.runs.journal import Journal
from lossbisect.runs.process import Exit
from lossbisect.trace import Series, Trace

FAILED = "failed"
SECONDS, STARTUP, PER_STEP = "seconds", "startup_seconds", "seconds_per_step"
MEMORY, GPU_MEMORY = "peak_memory_mb", "peak_gpu_memory_mb"
METRICS = (FAILED, SECONDS, STARTUP, PER_STEP, MEMORY, GPU_MEMORY)
# Fewer steps than this say too little about the time of one.
_LEAST_STEPS = 5


def measured(measure: str, ending: Exit, journal: Journal) -> Trace:
    """For a run that succeeded."""
    values: dict[str, float] = {}
    if measure == "failure":
        values[FAILED] = 0.0
    elif measure == "memory":
        values[MEMORY] = max(ending.tree_memory, journal.memory, 1) / 1e6
        values |= {GPU_MEMORY: journal.gpu_memory / 1e6} if journal.gpu_memory else {}
    else:
        values[SECONDS] = ending.ended - ending.began
        count, times = journal.timed_steps
        if count >= _LEAST_STEPS:
            values[STARTUP] = times[0] - ending.began
            values[PER_STEP] = (times[1] - times[0]) / (count - 1)
    return Trace(tuple(Series(name, (1,), (value,)) for name, value in values.items()))
