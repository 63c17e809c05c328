import json
import math
import tracemalloc

import numpy as np
import pytest

from lossbisect.comparison.gradients import compare_gradients
from lossbisect.comparison.tensors import read_manifest
from lossbisect.errors import UsageError
from lossbisect.report.sentences import sentence

DRAW = np.random.default_rng(0)
# In backward order.
TRUE = {
    "head": DRAW.normal(size=(50, 8)),
    "mlp": DRAW.normal(size=(16, 8)),
    "key.bias": DRAW.normal(size=8) * 1e-14,
    "embed": DRAW.normal(size=(40, 8)),
}
LOGITS = DRAW.normal(size=(1, 4, 50))


def off_by(error, seed=1):
    noise = np.random.default_rng(seed)
    return {name: g * (1 + error * noise.choice([-1, 1], g.shape)) for name, g in TRUE.items()}


@pytest.fixture
def store(tmp_path_factory):
    def write(gradients=TRUE, logits=LOGITS, **facts):
        folder = tmp_path_factory.mktemp("run")

        def save(name, values):
            np.save(folder / f"{name}.npy", np.asarray(values, np.float32))
            return {"name": name, "file": f"{name}.npy", "shape": values.shape}

        manifest = {
            "format": 1,
            "model": "m",
            "device": "cpu",
            "dtype": "float32",
            "autocast": None,
            "attention": "eager",
            "sdpa_kernel": None,
            "wrap": "none",
            "loss": "2.5",
            **facts,
            "logits": save("logits", logits),
            "parameters": [save(*each) for each in gradients.items()],
        }
        (folder / "gradients.json").write_text(json.dumps(manifest))
        return folder

    return write


def test_equal_runs_agree_even_with_no_tolerance(store):
    found = compare_gradients(store(), store(), rtol=0)
    assert (found.diverged, found.margin, found.whole_error) == (False, 0, 0)


def test_a_row_holds_the_textbook_figures(store):
    one, other = store({"w": np.array([3.0, 4.0])}), store({"w": np.array([0.0, 8.0])})
    (row,) = compare_gradients(one, other, variant="v", condition="c").rows
    figures = (row.cosine, row.rel_error, row.max_abs_diff, row.rms_error, row.norm_ratio)
    assert figures == pytest.approx((0.8, 1, 4, 5 / math.sqrt(2), 1.6))
    assert (row.variant, row.condition, row.diverged) == ("v", "c", True)


def test_the_error_enters_at_the_first_wrong_parameter_and_rows_start_at_the_worst(store):
    wrong = {**TRUE, "mlp": TRUE["mlp"] / 2, "embed": -TRUE["embed"]}
    found = compare_gradients(store(), store(dict(reversed(wrong.items()))))
    assert found.enters_at == "mlp"
    assert [(r.parameter, r.backward_order) for r in found.rows if r.diverged] == [
        ("embed", 3),
        ("mlp", 1),
    ]
    assert "forward pass is within tolerance" in " ".join(map(sentence, found.evidence))


def test_a_near_zero_gradient_raises_no_alarm_until_it_grows(store):
    found = compare_gradients(store(), store({**TRUE, "key.bias": TRUE["key.bias"] * -1e4}))
    (row,) = (row for row in found.rows if row.parameter == "key.bias")
    assert (found.diverged, row.cosine, row.rel_error) == (False, None, None)
    assert compare_gradients(store(), store({**TRUE, "key.bias": np.ones(8)})).diverged


@pytest.mark.parametrize(("usual", "diverged"), [(1e-6, True), (1e-3, False)])
def test_the_yardstick_decides_what_is_rounding(store, usual, diverged):
    found = compare_gradients(store(), store(off_by(3e-3)), yardstick=store(off_by(usual, 2)))
    assert found.diverged is diverged
    assert found.yardstick_error == pytest.approx(usual, rel=0.05)


def test_rtol_overrides_the_yardstick(store):
    found = compare_gradients(store(), store(off_by(0.01)), yardstick=store(off_by(1)), rtol=1e-3)
    assert found.margin == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize(("error", "diverged"), [(1.5, False), (100, True)])
def test_a_kernel_is_judged_against_eager_in_the_same_dtype(store, error, diverged):
    kernel = store(off_by(error), dtype="bfloat16", attention="sdpa")
    found = compare_gradients(store(), kernel, yardstick=store(off_by(1, 2), dtype="bfloat16"))
    assert (found.diverged, found.dtype_ruins) == (diverged, True)


@pytest.mark.parametrize(("error", "ruins"), [(0.05, False), (1, True)])
def test_low_precision_eager_is_its_own_yardstick(store, error, ruins):
    found = compare_gradients(store(), store(off_by(error), autocast="bfloat16"))
    assert (found.diverged, found.dtype_ruins) == (False, ruins)
    assert ("dtype alone ruins" in " ".join(map(sentence, found.evidence))) is ruins


def test_wrong_logits_diverge_even_under_a_large_common_offset(store):
    found = compare_gradients(store(logits=1000 + LOGITS), store(logits=1000 - LOGITS))
    assert (found.diverged, found.enters_at) == (True, None)


@pytest.mark.parametrize(
    ("gradients", "words"),
    [
        ({**TRUE, "mlp": TRUE["mlp"] * np.nan}, "mlp, which has NaN"),
        ({**TRUE, "mlp": TRUE["mlp"] * np.inf}, "mlp, which has NaN or infinite"),
        ({**TRUE, "mlp": TRUE["mlp"].reshape(8, 16)}, "mlp, which changed shape"),
        ({name: g for name, g in TRUE.items() if name != "mlp"}, "mlp, which is missing"),
        ({**TRUE, "extra": np.ones(3)}, "extra, which is new"),
    ],
)
def test_what_cannot_be_compared_diverges_and_says_why(store, gradients, words):
    found = compare_gradients(store(), store(gradients))
    assert (found.margin, found.rows[0].rel_error) == (math.inf, None)
    assert words in " ".join(map(sentence, found.evidence))


def test_nans_in_the_same_places_agree(store):
    broken = {**TRUE, "mlp": TRUE["mlp"] * np.nan}
    assert not compare_gradients(store(broken, loss="nan"), store(broken, loss="nan")).diverged


def test_an_overflow_that_eager_shares_is_the_dtypes_fault(store):
    broken = {**TRUE, "mlp": TRUE["mlp"] * np.nan}
    kernel = store(broken, dtype="float16", attention="sdpa")
    found = compare_gradients(store(), kernel, yardstick=store(broken, dtype="float16"))
    assert (found.diverged, found.dtype_ruins) == (False, True)


def test_a_renamed_parameter_is_matched_by_its_shape(store):
    renamed = {name.replace("head", "lm_head"): g for name, g in TRUE.items()}
    assert not compare_gradients(store(), store(renamed)).diverged


def test_memory_does_not_grow_with_a_tensors_size(store):
    large = np.ones(12_000_000, np.float32)
    reference = store({"w": large})
    large[-1] = 3
    candidate = store({"w": large})
    tracemalloc.start()
    found = compare_gradients(reference, candidate)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found.rows[0].max_abs_diff == 2
    assert peak < large.nbytes / 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(path.read_bytes()[:-8]),
        lambda path: np.save(path, TRUE["mlp"].astype(object)),
    ],
)
def test_a_damaged_tensor_is_named(store, damage):
    candidate = store()
    damage(candidate / "mlp.npy")
    with pytest.raises(UsageError, match=r"mlp\.npy"):
        compare_gradients(store(), candidate)


def test_autocast_counts_as_low_precision(store):
    assert read_manifest(store(autocast="float16")).low_precision
    assert not read_manifest(store(dtype="float64")).low_precision
