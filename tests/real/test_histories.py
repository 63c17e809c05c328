"""A few of the planted histories in benchmarks/, on real torch."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.real

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "planted_histories.py"
SEEDS = {
    "only rounding, in bfloat16, with a kernel that refuses float64": 0,
    "the last update alone changes, behind a rounding decoy": 54,
    "a printed metric moves slightly, with checkpointing and workers, explained": 190,
}


def test_each_answer_is_right():
    command = [sys.executable, BENCHMARK, "--jobs", "1", "--only", *map(str, SEEDS.values())]
    played = subprocess.run(command, capture_output=True, text=True)
    right = f"| All | {len(SEEDS)} | {len(SEEDS)} (100.0%) |"
    assert right in played.stdout, played.stdout + played.stderr
