"""Which of several changes leads the answer, and which releases are called good."""

import re

import pytest


def main_of(result):
    return result.changes[result.main].first_bad


def test_a_release_between_two_changes_is_not_called_good(memory):
    result = memory.run([1.0, 1.0, 30.0, 700.0, 700.0])
    assert [change.after_another for change in result.changes] == [False, True]
    assert re.findall(r"last good: (\d\.\d)", result.message) == ["1.1"]
    assert "toy 1.3 (after 1.2, which isn't good either)" in result.message


@pytest.mark.parametrize(
    ("releases", "main"),
    [
        ([1.0, 0.2, 0.2, 0.2, 1.0, 1.3], "1.5"),
        ([1.0, 0.2, 0.2, 1.3], "1.1"),
        ([1.0, 9.0, 9.0, 2.0], "1.1"),
        ([1.0, 2.0, 2.0, 9.0], "1.3"),
    ],
)
def test_the_main_change_still_stands_and_mends_nothing(memory, releases, main):
    result = memory.run(releases)
    assert (main_of(result), f"bad release: toy {main}" in result.message) == (main, True)
    assert all(0 <= int(share) <= 100 for share in re.findall(r"(-?\d+)%", result.message))


def test_the_first_sentence_says_how_far_the_last_good_release_was_run(memory):
    memory.steps, memory.seconds_per_step = 5000, 1.0

    def late(step):
        return (1.0 if step < 60 else 3.0) / (step + 0.3)

    result = memory.run([1.0, 1.0, late, late, late, 2.0, 2.0])
    first = "First bad release: toy 1.2 (last good: 1.1), over the first 100 steps only."
    assert result.message.startswith(first)
    assert max(last for version, _, last in memory.made if version == "1.1") == 100


def test_a_share_names_its_metric_where_several_results_moved(memory, monkeypatch):
    monkeypatch.setattr("in_memory.METRICS", ("loss", "grad_norm", "eval_loss"))
    assert "of the gap in `loss`." in memory.run([1.0, 2.0, 2.0, 9.0]).message
