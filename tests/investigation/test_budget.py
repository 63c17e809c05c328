"""What a search is said to cost, and what it does with a limit."""

import logging
import re

import pytest

import lossbisect
from in_memory import boundaries
from lossbisect.commands.options import seconds_in
from toys import TRAIN


def test_the_estimate_follows_the_first_run_and_is_given_again_when_outgrown(memory, caplog):
    memory.seconds_per_step = 60
    with caplog.at_level(logging.INFO, "lossbisect"):
        result = memory.run([1.0 + minor // 4 for minor in range(32)])
    lines = caplog.messages
    counted = [n for n, line in enumerate(lines) if " of about " in line]
    said = [n for n, line in enumerate(lines) if "more runs are likely" in line]
    assert (said[0], "about 45 minutes" in lines[said[0]]) == (counted[0] + 1, True)
    assert lines[said[-1]].startswith("It takes longer than estimated.")
    promised = sum(n < said[-1] for n in counted) + int(re.findall(r"\d+", lines[said[-1]])[0])
    assert result.runs / 1.25 <= promised <= result.runs * 1.5


@pytest.mark.parametrize(
    ("budget", "too_small"),
    [
        ({"max_runs": 4}, True),
        ({"max_time": "20m"}, True),
        ({"max_runs": 99, "max_time": "9h"}, False),
    ],
)
def test_the_estimate_says_when_the_budget_allows_less(memory, caplog, budget, too_small):
    memory.seconds_per_step = 60
    with caplog.at_level(logging.INFO, "lossbisect"):
        memory.run([1.0] * 20 + [2.0] * 12, **budget)
    first = next(line for line in caplog.messages if "more runs are likely" in line)
    assert ("budget allows less" in first) == too_small


def test_a_budget_goes_to_the_release_before_anything_else(memory):
    releases = [1.0] * 5 + [2.0] * 4
    needed = memory.run(releases, max_runs=99, arguments=["first"]).runs
    result = memory.run(releases, max_runs=needed, explain=True)
    assert (result.status, boundaries(result)) == ("found", [("1.4", "1.5")])


def test_max_time_ends_the_run_under_way_and_keeps_what_is_known(
    index, project, bisect_toy, shared
):
    index.history([1.0, 2.0])
    (project / "train.py").write_text(
        f"import os, time\nwhile not os.listdir({str(shared)!r}):\n    time.sleep(0.1)\n{TRAIN}"
    )
    done = bisect_toy("1.0", "1.1", "--no-explain", "--max-time", "3s")
    assert (done.code, done.result["message"][:29]) == (4, "--max-time was reached before")
    (shared / "go").touch()
    assert bisect_toy("1.0", "1.1", "--no-explain", "--max-time", "1h").code == 0


@pytest.mark.parametrize(
    ("text", "seconds"), [("90m", 5400), ("1h30m", 5400), ("1.5H", 5400), ("20", 20)]
)
def test_a_duration_is_read(text, seconds):
    assert seconds_in(text, bare="s") == seconds


@pytest.mark.parametrize("text", ["", "0m", "-1h", "soon", "1h30", "nan"])
def test_a_bad_duration_is_refused(memory, text):
    with pytest.raises(lossbisect.UsageError, match="--max-time"):
        memory.run([1.0, 2.0], max_time=text)
