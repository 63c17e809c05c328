import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.real

ROOT = Path(__file__).parents[2]
HELD = ("--with-file", ROOT / "envs" / "attention.txt", "--device", "cpu")


@pytest.fixture(autouse=True)
def planted(project):
    shutil.copy(ROOT / "tests" / "builtin" / "planted.py", project)


@pytest.mark.slow
def test_a_wrong_backward_pass_behind_a_right_forward_pass_is_placed(cli):
    wraps = "wrap=none,planted:wrong_backward"
    done = cli("compare", *HELD, "--no-explain", "--vary", wraps, "--", "--model", "tiny")
    assert done.code == 1
    assert "layers.1.mlp.dense_h_to_4h" in done.answer["location"]["name"]
    evidence = " ".join(done.answer["evidence"])
    assert "The forward pass is within tolerance" in evidence
    # The weights were perturbed, so the tolerance is a measured one.
    assert "No rounding error was measured" not in evidence


@pytest.mark.parametrize(
    ("wrap", "verdict", "code"), [("planted:leaky_cache", "carried", 1), ("none", "repeatable", 0)]
)
@pytest.mark.slow_after_the_first
def test_a_leaky_cache_is_carried_state_and_the_plain_model_repeats(cli, wrap, verdict, code):
    done = cli("repeat", *HELD, "--times", "2", "--", "--model", "tiny", "--wrap", wrap)
    assert done.code == code
    assert done.stdout.startswith(f"Verdict: {verdict}")
    assert ("gpt_neox.layers.0.attention" in done.stdout) == bool(code)
