"""Runs that did no work agree whatever the release, so their agreement shows nothing."""

from __future__ import annotations

from lossbisect.comparison.observations import Observations
from lossbisect.evidence import Evidence, shown


def why_idle(seen: Observations) -> Evidence | None:
    """None unless a run is seen to have left its work undone."""
    for run, trace in zip(seen.runs(), seen.traces(), strict=True):
        if trace.training_steps:
            continue
        if run.left_running and not trace.series:
            return shown("left running", programs=run.left_running)
        if run.read_state and (run.made_an_optimizer or _calls_nothing(seen)):
            return shown("did no work", files=run.read_state, trains=run.made_an_optimizer)
    return None


def _calls_nothing(seen: Observations) -> bool:
    """Of the package, that is. It takes a run that is traced."""
    traced = seen.of(seen.sides[-1]).but(inspect=1)
    if traced.failure():
        return False
    called = [name for _, _, name in traced.runs()[0].executed]
    # An import runs the bodies of modules and of classes.
    return bool(called) and all(name == "<module>" or name[0].isupper() for name in called)
