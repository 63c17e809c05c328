"""The judge's decisions, on made-up runs."""

import importlib.util
import random
from pathlib import Path

import pytest

from lossbisect.comparison.judge import Judge
from lossbisect.comparison.traces import Traces
from lossbisect.comparison.verdict import Overrides
from lossbisect.environments.model import Candidate
from lossbisect.runs.model import Failure, Run
from lossbisect.trace import Series, Trace

GOOD, BAD = (Candidate(label, lambda: None) for label in ("good", "bad"))


class MadeUp:
    """The good side's loss is 1 at every step. A nudge moves it by `floor`."""

    def __init__(self, gap, floor=1e-4, wide=0.0, dtypes=("float32",) * 2, noise=0.0, since=1):
        self.gap, self.floor, self.wide, self.dtypes = gap, floor, wide, dtypes
        self.noise, self.since, self.random, self.made = noise, since, random.Random(0), {}

    def start(self, jobs):
        pass

    def run(self, job):
        if job not in self.made:
            self.made[job] = self.make(job.candidate is BAD, job.mode, job.horizon)
        return self.made[job]

    def make(self, bad, mode, horizon):
        if mode.wide and self.wide is None:
            return Run(failure=Failure("crash", "no float64"))
        steps = tuple(range(1, min(horizon or 50, 50) + 1))
        gap = bad * (self.wide if mode.wide else self.gap)
        base = 1 + self.floor * mode.nudge
        values = [base + gap * (s >= self.since) + self.random.gauss(0, self.noise) for s in steps]
        dtypes = {"model": "float64" if mode.wide else self.dtypes[bad]}
        trace = Trace(
            (Series("loss", steps, tuple(values)),), dtypes=dtypes, complete=len(steps) == 50
        )
        stopped_at = None if trace.complete else horizon
        return Run(trace, stopped_at=stopped_at, folder=Path(str(len(self.made))))


def judged(runs, **overrides):
    judge = Judge(Traces(runs), Overrides(**overrides))
    judge.first_look(GOOD, BAD)
    return judge.compare_ends(GOOD, BAD)


@pytest.mark.parametrize(
    ("runs", "relation"),
    [
        (MadeUp(gap=0), "same"),
        (MadeUp(gap=0.5), "diverged"),
        (MadeUp(gap=3e-4), "rounding"),
        (MadeUp(gap=5e-2), "rounding"),
        (MadeUp(gap=5e-2, wide=5e-2), "diverged"),
        (MadeUp(gap=1e-4, wide=1e-4), "diverged"),
        (MadeUp(gap=0.5, floor=0.8, dtypes=("float32", "bfloat16")), "diverged"),
        (MadeUp(gap=1e-4, wide=None), "rounding"),
        (MadeUp(gap=1e-4, wide=None, dtypes=("bfloat16",) * 2), "diverged"),
    ],
)
def test_size_alone_never_makes_a_difference_rounding(runs, relation):
    assert judged(runs).relation == relation


def test_runs_stop_early_on_a_divergence_and_never_on_agreement():
    assert judged(MadeUp(gap=0.5)).difference.steps_compared == 10
    assert judged(MadeUp(gap=0)).difference.steps_compared == 50
    assert judged(MadeUp(gap=0.5, since=37)).difference.first_step == 37


def test_a_change_well_above_the_noise_is_found_with_a_confidence():
    verdict = judged(MadeUp(gap=0.1, wide=0.1, noise=1e-3))
    assert (verdict.relation, verdict.confidence > 0.999) == ("diverged", True)


def test_noise_that_could_hide_a_change_is_never_called_agreement():
    assert judged(MadeUp(gap=1e-4, noise=1e-2)).relation == "unsure"
    assert judged(MadeUp(gap=0, noise=1e-2), rtol=0.02).relation == "same"


def test_noise_at_the_level_of_rounding_is_agreement():
    assert judged(MadeUp(gap=0, noise=1e-7)).relation == "same"


def test_nothing_but_nan_on_both_sides_is_no_agreement():
    assert judged(MadeUp(gap=0, noise=float("nan"))).relation == "unsure"


def test_noisy_histories_seldom_end_in_a_wrong_accusation():
    path = Path(__file__).parents[2] / "benchmarks" / "noisy_histories.py"
    spec = importlib.util.spec_from_file_location("noisy_histories", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    outcomes, _ = module.simulate(100)
    assert outcomes["wrong accusation"] + outcomes["false no change"] <= 1
    assert outcomes["right"] > 30
