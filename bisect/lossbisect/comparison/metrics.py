"""Which numbers of two runs are compared, and in what order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from lossbisect.errors import UsageError
from lossbisect.readers.names import is_incidental, is_measure, words_of
from lossbisect.runs.journal import PRINTED
from lossbisect.trace import TRAINING, WEIGHTS, Trace

Names = tuple[str, ...]
# What stands in a metric's place for the printed text, and for the device that was used.
TEXT, DEVICE = "text", "device"


@dataclass(frozen=True)
class Metrics:
    # Recorded at each step, so that a run which is stopped early has them too.
    training: Names = ()
    # Logged, or printed under a result's name.
    reported: Names = ()
    weights: Names = ()
    # Under a name that may be a timing's or an id's. They are results only if they repeat.
    doubtful: Names = ()

    @property
    def groups(self) -> list[Names]:
        return [group for group in (self.training, self.reported, self.weights) if group]

    @property
    def without_repeats(self) -> list[Names]:
        """Where no repeats can tell a result from a timing, its name has to."""
        named = tuple(name for name in self.doubtful if not is_incidental(words_of(name)))
        return [*self.groups, named] if named or not self.groups else self.groups

    @property
    def results(self) -> Names:
        return (*self.training, *self.reported, *self.weights)


def metrics_of(good: Trace, bad: Trace, chosen: Sequence[str] = ()) -> Metrics:
    """`chosen` are the names given to --metric, which leave all others out."""
    either = tuple(dict.fromkeys((*good.metrics, *bad.metrics)))
    shared = [metric for metric in good.metrics if metric in bad.metrics]
    only_printed = good.source == bad.source == "printed"
    if chosen:
        numbers = (name for name in chosen if name != TEXT or name in either)
        names = [metric for name in numbers for metric in _matching(name, either)]
    elif only_printed:
        names = shared or list(either)
    else:
        # What a library prints, and how often, is no part of the computation.
        names = [m for m in either if m in shared or not (m.startswith(PRINTED) or m == WEIGHTS)]

    def is_doubtful(metric: str) -> bool:
        words = words_of(metric.removeprefix(PRINTED))
        printed = only_printed or metric.startswith(PRINTED)
        return is_incidental(words) or (printed and not is_measure(words))

    doubtful = [] if chosen else list(filter(is_doubtful, names))
    if len(doubtful) == len(names):
        timings = [metric for metric in names if is_incidental(words_of(metric))]
        doubtful = timings if len(timings) < len(names) else []
    training = [m for m in names if m in TRAINING and "grad_norm" in either and not only_printed]
    weights = [metric for metric in names if metric == WEIGHTS]
    others = {*training, *weights, *doubtful}
    reported = [metric for metric in names if metric not in others]
    return Metrics(tuple(training), tuple(reported), tuple(weights), tuple(doubtful))


def _matching(name: str, metrics: Names) -> list[str]:
    for wanted in (name, PRINTED + name):
        if found := [m for m in metrics if wanted in (m, m.partition("[")[0])]:
            return found
    known = dict.fromkeys(metric.partition("[")[0] for metric in metrics)
    raise UsageError(f"There is no metric named {name}.", f"There are: {', '.join(known)}.")
