"""The criteria for failures, time and memory, on made-up runs."""

import random

import pytest

from lossbisect.comparison.observations import Needs, Observations
from lossbisect.comparison.verdict import Overrides
from lossbisect.runs.failures import diagnose
from lossbisect.runs.model import WHOLE, Run
from lossbisect.symptoms.cost import Time
from lossbisect.symptoms.failure import Failing
from lossbisect.trace import Series, Trace


def decide(criterion, make, measure=""):
    """The verdict, and the requests in the order in which they were made."""
    known = {}
    while True:
        try:
            return criterion(Observations(known, WHOLE.but(measure=measure))), list(known)
        except Needs as needs:
            known |= {r: make(r.side, r.experiment.mode) for r in needs.requests}


def costing(**values):
    return Run(Trace(tuple(Series(name, (1,), (value,)) for name, value in values.items())))


def timed(ratio, noise, seed, rtol=None):
    chance = random.Random(seed)

    def make(side, mode):
        drift = 1 + mode.repeat / 10
        return costing(seconds=ratio**side * drift * chance.lognormvariate(0, noise))

    return decide(Time(Overrides(rtol=rtol)).compare, make, "time")


def test_noise_is_never_a_slowdown_and_a_real_one_is_found_within_its_interval():
    assert "diverged" not in {timed(1.0, 0.1, seed)[0].relation for seed in range(12)}
    found = [timed(1.3, 0.1, seed)[0] for seed in range(12)]
    assert {verdict.relation for verdict in found} == {"diverged"}
    assert sum(v.ratio.interval[0] < 1.3 < v.ratio.interval[1] for v in found) >= 9


def test_a_gap_under_a_tenth_counts_only_if_rtol_says_so():
    assert timed(1.06, 0.002, 0)[0].relation == "same"
    assert timed(1.06, 0.002, 0, rtol=0.02)[0].relation == "diverged"


def test_timed_runs_take_turns_after_one_that_is_left_out():
    verdict, requests = timed(0.5, 0.002, 0)
    assert [request.side for request in requests[:8]] == [0, 1, 0, 1, 1, 0, 0, 1]
    assert [request.beside for request in requests[:4]] == [None, None, 1, 0]
    assert len(verdict.ratio.good) == len(requests) // 2 - 1
    assert verdict.better


def test_slower_steps_show_behind_a_long_start():
    def make(side, mode):
        return costing(seconds=20 + side / 10, startup_seconds=19, seconds_per_step=0.1 + side / 20)

    assert decide(Time().compare, make, "time")[0].difference.metric == "seconds_per_step"


def raising(name, message, function="fit", source="f()", script_line=9):
    script = f'  File "/home/me/train.py", line {script_line}, in <module>\n    lib.fit()\n'
    frame = f'  File "/v/site-packages/lib/a.py", line 7, in {function}\n    {source}\n'
    log = f"Traceback (most recent call last):\n{script}{frame}{name}: {message}\n"
    return diagnose(1, log, False)


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("Loss is nan at step 3", "Loss is inf at step 9", True),
        ("No room in /tmp/a1/tmpk2_x9qwe at 0x7f3a", "No room in /tmp/b/tmpzzzzzzzz at 0x1b", True),
        ("Give a tokenizer", "Give a tokenizer, as the guide says", True),
        ("'Sdpa' object has no attribute 'rope'", "'Eager' object has no attribute 'rope'", True),
        ("module lib has no attribute Adam", "module lib has no attribute Lion", False),
        ("x has no attribute 'aa'", "x has no attribute 'ab'. Did you mean: 'aa'?", False),
        ("The checkpoint lacks the key fc1", "The checkpoint lacks the key fc2", False),
        ("Can't open 'data/train.csv'", "Can't open 'data/test.csv'", False),
        ("Loss is nan", "", False),
    ],
)
def test_failures_are_alike_only_if_they_are_about_the_same_thing(first, second, alike):
    ours = raising("RuntimeError", first)
    assert ours.is_like(raising("RuntimeError", second)) == alike
    assert ours.is_like(raising("RuntimeError", second, function="moved", source="g()")) == alike


def test_failures_are_alike_only_by_the_same_exception_from_the_same_line_of_the_script():
    first = raising("RuntimeError", "Shapes differ")
    assert not first.is_like(raising("ValueError", "Shapes differ"))
    assert not first.is_like(raising("RuntimeError", "Shapes differ", script_line=30))
    bare = raising("AssertionError", "", source="assert rows")
    assert bare.is_like(raising("AssertionError", "", source="assert rows", function="moved"))
    assert not bare.is_like(raising("AssertionError", "", source="assert columns"))
    assert raising("ConnectionError", "Max retries exceeded").origin is None


def test_one_lucky_run_clears_no_release():
    def make(side, mode):
        unlucky = side and mode.repeat == 2
        return Run(failure=raising("OSError", "x")) if unlucky else costing(failed=0)

    assert decide(Failing().compare, make, "failure")[0].relation == "unsure"


def test_pytest_failures_are_alike_by_their_tests_too():
    def failing(test):
        log = f"E       assert 1 == 2\n\nt.py:12: AssertionError\nFAILED t.py::{test} - assert\n"
        return diagnose(1, f"{log}=== 1 failed in 3.20s ===\n", False)

    assert failing("test_a").cause == "AssertionError: assert 1 == 2"
    assert failing("test_a").is_like(failing("test_a"))
    assert not failing("test_a").is_like(failing("test_b"))


def test_a_failure_that_comes_and_goes_accuses_nobody():
    def make(side, mode):
        return (
            Run(failure=raising("OSError", "x")) if side and mode.repeat < 2 else costing(failed=0)
        )

    assert decide(Failing().compare, make, "failure")[0].relation == "unsure"
