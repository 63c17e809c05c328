"""A few of the planted histories in benchmarks/, on real torch."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.slow]

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "planted_histories.py"
SEEDS = [
    pytest.param(0, id="only rounding, in bfloat16, with a kernel that refuses float64"),
    pytest.param(54, id="the last update alone changes, behind a rounding decoy"),
    pytest.param(190, id="a printed metric moves slightly, with workers, explained"),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_answer_is_right(seed):
    command = [sys.executable, BENCHMARK, "--jobs", "1", "--only", str(seed)]
    played = subprocess.run(command, capture_output=True, text=True)
    assert "| All | 1 | 1 (100.0%) |" in played.stdout, played.stdout + played.stderr
