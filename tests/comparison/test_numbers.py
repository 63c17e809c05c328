"""The criterion for numbers, on made-up runs."""

import importlib.util
import random
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest

from lossbisect.comparison.numbers import Numbers
from lossbisect.comparison.observations import Needs, Observations
from lossbisect.comparison.verdict import Overrides
from lossbisect.runs.model import Failure, Run
from lossbisect.trace import Series, Trace

STEPS = 50


@dataclass
class MadeUp:
    """The good side's loss is 1 at every step. Perturbing the weights moves it by `floor`."""

    # What the bad side adds from the first step on, in any dtype but float64 and float32 reruns.
    rounding: float = 0.0
    # What it adds from step `since` on, in every dtype.
    change: float = 0.0
    since: int = 1
    floor: float = 1e-4
    dtypes: tuple = ("float32", "float32")
    wider: tuple = ("float64", "float32")  # "passes" is float64 for the passes alone.
    noise: float = 0.0
    # Printed metrics: a function of the side and the repeat's number.
    printed: dict = field(default_factory=dict)
    seconds_per_step: float = 0.0

    def run(self, bad, experiment):
        mode = experiment.mode
        if mode.precision and ("passes" if mode.passes_only else mode.precision) not in self.wider:
            return Run(failure=Failure("crash", "no such kernel"))
        scale = {"": 1, "float32": 1e-4, "float64": 1e-9}[mode.precision]
        chance = random.Random(repr((bad, mode)))
        steps = tuple(range(1, min(experiment.steps or STEPS, STEPS) + 1))
        base = 1 + scale * (self.floor * bool(mode.perturb) + bad * self.rounding)
        values = tuple(
            base + bad * self.change * (s >= self.since) + scale * chance.gauss(0, self.noise)
            for s in steps
        )
        series = [Series("loss", steps, values), Series("grad_norm", steps, values)]
        whole = len(steps) == STEPS
        for name, value in self.printed.items() if whole else ():
            series.append(Series(f"printed:{name}", (1,), (value(bad, mode.repeat),), (5e-7,)))
        dtypes = {"model": mode.precision or self.dtypes[bad]}
        trace = Trace(tuple(series), dtypes=dtypes, complete=whole)
        stopped_at = None if whole else len(steps)
        return Run(trace, stopped_at=stopped_at, seconds_per_step=self.seconds_per_step)


def judged(runs, **overrides):
    """The verdict, and the experiments that it asked for."""
    known = {}
    while True:
        try:
            return Numbers(Overrides(**overrides))(Observations(known)), list(known)
        except Needs as needs:
            known |= {r: runs.run(r.side, r.experiment) for r in needs.requests}


def relation(runs, **overrides):
    return judged(runs, **overrides)[0].relation


LOW = ("bfloat16", "bfloat16")


@pytest.mark.parametrize(
    ("runs", "expected", "claim"),
    [
        (MadeUp(), "same", None),
        (MadeUp(change=0.5), "diverged", "decisive"),
        (MadeUp(rounding=3e-4), "rounding", "vanishes"),
        (MadeUp(rounding=5e-2), "rounding", "vanishes"),
        (MadeUp(change=1e-4), "diverged", "remains"),
        (MadeUp(rounding=0.5, floor=0.8, dtypes=("float32", "bfloat16")), "diverged", "retyped"),
        (MadeUp(rounding=1e-4, wider=()), "diverged", "may be rounding"),
        (MadeUp(rounding=3e-3, dtypes=LOW, wider=("float32",)), "rounding", "vanishes"),
        (MadeUp(change=3e-3, dtypes=LOW, wider=("float32",)), "diverged", "remains"),
        (MadeUp(rounding=3e-3, dtypes=LOW, wider=()), "diverged", "may be rounding"),
        (MadeUp(rounding=3e-3, dtypes=LOW, wider=("passes",)), "rounding", "vanishes"),
        (MadeUp(change=1e-5, dtypes=LOW, wider=("passes", "float32")), "diverged", "remains"),
        (
            MadeUp(change=1e-5, since=9, dtypes=LOW, wider=("passes",)),
            "diverged",
            "may be rounding",
        ),
        (MadeUp(change=5e-2, dtypes=LOW, wider=()), "diverged", "may be rounding"),
    ],
)
def test_the_widest_dtype_that_runs_tells_rounding_from_a_change(runs, expected, claim):
    verdict, _ = judged(runs)
    assert (verdict.relation, *(one.claim for one in verdict.evidence)) == (expected, claim)[
        : 1 + bool(claim)
    ]


@pytest.mark.parametrize("seconds_per_step", [0, 1])
def test_early_rounding_does_not_hide_a_late_change(seconds_per_step):
    runs = MadeUp(rounding=3e-4, change=1e-4, since=37, seconds_per_step=seconds_per_step)
    verdict, _ = judged(runs)
    assert (verdict.relation, verdict.difference.first_step) == ("diverged", 37)


def test_experiments_stop_early_to_show_a_difference_and_never_to_show_agreement():
    verdict, asked = judged(MadeUp(change=1e-4, seconds_per_step=1))
    assert {r.experiment.steps for r in asked if r.experiment.mode.precision} == {3}
    assert verdict.difference.steps_compared == STEPS
    verdict, _ = judged(MadeUp(rounding=3e-4, seconds_per_step=1))
    assert (verdict.evidence[0].covered.steps, verdict.evidence[0].covered.stopped_at) == (50, None)


@pytest.mark.parametrize("rounding", [0, 3e-4])
@pytest.mark.parametrize("name", ["accuracy", "anything", "speed"])
def test_a_printed_number_that_repeats_is_a_result_whatever_its_name(name, rounding):
    verdict, _ = judged(MadeUp(rounding=rounding, printed={name: lambda bad, _: 0.91 - 0.3 * bad}))
    assert (verdict.relation, verdict.difference.metric) == ("diverged", f"printed:{name}")


@pytest.mark.parametrize("name", ["anything", "elapsed"])
def test_a_printed_number_that_varies_between_repeats_raises_no_alarm(name):
    verdict, _ = judged(MadeUp(printed={name: lambda bad, repeat: 1.5 + bad + repeat / 7}))
    assert (verdict.relation, verdict.evidence[0].facts) == ("same", {"names": [f"printed:{name}"]})


def test_a_tolerance_for_the_loss_is_not_applied_to_the_weights():
    runs = [
        Run(Trace((Series("loss", (1,), (1.0,)), Series("weight_norm_change", (1,), (change,)))))
        for change in (1e-6, 2e-6)
    ]
    pair = SimpleNamespace(run=lambda bad, experiment: runs[bad])
    assert (relation(pair), relation(pair, rtol=1e-3)) == ("diverged", "same")


def test_a_change_well_above_the_noise_is_found_with_a_confidence():
    verdict, _ = judged(MadeUp(change=0.1, noise=1e-3))
    assert (verdict.relation, verdict.confidence > 0.999) == ("diverged", True)


def test_noise_that_could_hide_a_change_is_never_called_agreement():
    assert relation(MadeUp(change=1e-4, noise=1e-2)) == "unsure"
    assert relation(MadeUp(noise=1e-2), rtol=0.02) == "same"


def test_noise_at_the_level_of_rounding_is_agreement_only_if_it_lasts():
    assert relation(MadeUp(noise=1e-7)) == "same"
    assert relation(MadeUp(noise=1e-7, change=1e-3, since=40)) == "diverged"


def test_nothing_but_nan_on_both_sides_is_no_agreement():
    assert relation(MadeUp(noise=float("nan"))) == "unsure"


def test_noisy_histories_seldom_end_in_a_wrong_accusation():
    path = Path(__file__).parents[2] / "benchmarks" / "noisy_histories.py"
    spec = importlib.util.spec_from_file_location("noisy_histories", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    outcomes, _ = module.simulate(100)
    assert outcomes["wrong accusation"] + outcomes["false no change"] <= 1
    assert outcomes["right"] > 30
