import math

import pytest

from lossbisect.comparison.difference import differ, within
from lossbisect.comparison.dtypes import module_change, operation_change
from lossbisect.comparison.floor import measured_tolerance
from lossbisect.trace import Series, Trace

NAN, INF = math.nan, math.inf


def trace(*values, complete=True, digits=None, metric="loss"):
    steps = tuple(range(1, len(values) + 1))
    resolution = (digits,) * len(values) if digits else ()
    series = (Series(metric, steps, values, resolution),)
    return Trace(series, "printed" if digits else "recorded", complete=complete)


@pytest.mark.parametrize(
    ("good", "bad", "step", "what"),
    [
        (trace(1, NAN), trace(1, NAN), None, "value"),
        (trace(1, INF), trace(1, INF), None, "value"),
        (trace(1, 2), trace(1, NAN), 2, "not finite"),
        (trace(INF), trace(-INF), 1, "not finite"),
        (trace(INF), trace(NAN), 1, "not finite"),
        (trace(1, 2, 3), trace(1, 2), 3, "missing"),
        (trace(1, 2, 3), trace(1, 2, complete=False), None, "value"),
        (trace(1, 2), trace(1, 2, 3, complete=False), 3, "missing"),
    ],
)
def test_nan_infinity_and_missing_steps_have_a_meaning_that_no_tolerance_changes(
    good, bad, step, what
):
    found = differ(good, bad, ["loss"], within(1e9))
    assert (found.first_step, found.what, found.margin) == (step, what, None)


def test_a_changed_shape_is_a_divergence_even_in_a_stopped_run():
    def vector(length):
        series = (Series(f"x[{n}]", (1,), (0.5,)) for n in range(length))
        return Trace(tuple(series), complete=False)

    found = differ(vector(2), vector(3), vector(3).metrics)
    assert (found.metric, found.what) == ("x[2]", "missing")


def test_printed_numbers_are_compared_no_finer_than_their_digits():
    assert not differ(trace(11.9305, digits=5e-5), trace(11.93, digits=5e-3), ["loss"]).exceeded
    assert differ(trace(0.5001, digits=5e-5), trace(0.5002, digits=5e-5), ["loss"]).exceeded


def test_the_margin_is_the_largest_difference_over_its_tolerance():
    found = differ(trace(1, 1, 1), trace(1.05, 1.2, 1.4), ["loss"], within(0.1))
    assert (found.first_step, found.steps_compared) == (2, 3)
    assert found.margin == pytest.approx(4)


def test_the_floor_grows_where_the_nudged_run_drifts_and_not_before():
    baseline = trace(*[1.0] * 20)
    allowed = measured_tolerance(baseline, [trace(*[1.0] * 15, *[1.01] * 5)])(baseline.series[0])
    assert allowed[1] == pytest.approx(10 * 2**-23)
    assert allowed[16] == pytest.approx(0.1)


def test_a_dtype_change_is_seen_in_a_module_that_was_renamed():
    good = {"M.rope": "float32", "<class Rope>": "float32", "M": "bfloat16"}
    bad = {"M.rotary": "bfloat16", "<class Rope>": "bfloat16", "M": "bfloat16"}
    assert str(module_change(good, bad)) == "the output of `Rope` went from float32 to bfloat16"
    assert module_change(good, good | {"M.new": "float32"}) is None


NARROW, WIDE, BOTH = {"bfloat16": 1}, {"float32": 1}, {"bfloat16": 2, "float32": 1}


@pytest.mark.parametrize(
    ("good", "bad", "changed"),
    [
        ({"held": BOTH}, {"held": BOTH, "matmul": NARROW}, True),
        ({"held": WIDE, "mul": WIDE}, {"held": BOTH, "mul": WIDE}, True),
        ({"held": BOTH, "mul": WIDE}, {"held": BOTH, "mul": NARROW}, True),
        ({"held": BOTH, "silu": WIDE}, {"held": BOTH, "exp": NARROW, "div": NARROW}, True),
        (
            {"held": BOTH, "matmul": NARROW, "softmax": WIDE},
            {"held": NARROW, "sdpa": NARROW},
            False,
        ),
        ({"held": BOTH, "mul": BOTH}, {"held": BOTH, "mul": WIDE}, False),
    ],
)
def test_work_that_moves_to_another_dtype_is_seen_and_work_that_goes_is_not(good, bad, changed):
    assert bool(operation_change({"Module": good}, {"Module": bad})) == changed
