"""The stages together, on an executor that makes its runs up."""

import logging
import random

import pytest

import lossbisect
from in_memory import BROKEN, boundaries
from lossbisect.runs.model import PLAIN

ROUNDED = 1.0 + 2e-16


def from_step(first, scale):
    return lambda step: (scale if step >= first else 1.0) / (step + 0.3)


@pytest.mark.parametrize(
    ("releases", "code", "found"),
    [
        ([1.0] * 9 + [2.0] * 3, 0, [("1.8", "1.9")]),
        ([1.0, 1.0, 2.0, 2.0, 2.0, 3.0, 3.0], 0, [("1.1", "1.2"), ("1.4", "1.5")]),
        ([1.0, 1.0, 2.0, BROKEN, BROKEN, 2.0], 0, [("1.1", "1.2")]),
        ([1.0, 2.0, 1.0], 3, []),
    ],
)
def test_lists_each_change_on_the_way_to_the_bad_end(memory, releases, code, found):
    result = memory.run(releases)
    assert (result.exit_code, boundaries(result)) == (code, found)
    assert result.answer == (0 if found else None)


def test_a_release_that_was_seen_to_differ_is_not_grouped_with_its_neighbours(memory):
    result = memory.run([1.0, 2.0, 2.0, 9.0, 2.0, 2.0])
    assert boundaries(result) == [("1.0", "1.1")]
    assert [entry.group for entry in result.timeline] == ["A", "B", "B", None, "B", "B"]
    assert result.notes[0].startswith("The results also moved on 1.3,")


def test_ends_that_agree_suggest_a_scan(memory):
    result = memory.run([1.0, 2.0, 1.0])
    assert (result.status, "lossbisect scan --from 1.0 --to 1.2" in result.notes[-1]) == (
        "no-change",
        True,
    )


def test_a_rounding_change_does_not_take_the_blame_for_a_real_one(memory):
    result = memory.run([1.0, ROUNDED, 1.0 + 1e-8, 2.0])
    assert result.changes[result.answer].first_bad == "1.3"


def test_rounding_is_blamed_when_it_is_all_that_separates_the_ends(memory):
    result = memory.run([1.0, 1.0, ROUNDED], explain=True, advice=False)
    assert (boundaries(result), result.changes[0].kind) == ([("1.1", "1.2")], "rounding")
    assert "Only rounding" in result.message


def test_untestable_releases_at_the_boundary_make_it_ambiguous(memory, caplog):
    caplog.set_level(logging.INFO, "lossbisect")
    result = memory.run([1.0, 1.0, BROKEN, BROKEN, 2.0, 2.0])
    assert (result.exit_code, result.status) == (4, "ambiguous")
    assert (boundaries(result), result.changes[0].untested) == ([("1.1", "1.4")], ("1.2", "1.3"))
    assert "First bad" not in result.message + caplog.text


@pytest.mark.parametrize(
    ("options", "code"), [({"rtol": 0.01}, 3), ({"atol": 1e-9}, 0), ({"exact": True}, 0)]
)
def test_tolerance_options_reuse_the_stored_runs(memory, options, code):
    assert memory.run([1.0, 1.001]).exit_code == 0
    result = memory.run([1.0, 1.001], **options)
    assert (result.exit_code, result.runs) == (code, 2)


def test_a_noisy_probe_is_decided_by_a_test_with_a_confidence(memory):
    chance = random.Random(0)
    result = memory.run([lambda _, s=scale: s + chance.gauss(0, 1e-5) for scale in (1, 1, 2)])
    assert (boundaries(result), result.changes[0].confidence > 0.999) == ([("1.1", "1.2")], True)


@pytest.mark.parametrize("command", [lossbisect.run, lossbisect.scan])
@pytest.mark.parametrize("budget", range(1, 13))
def test_no_budget_makes_a_wrong_accusation_or_a_false_no_change(memory, command, budget):
    result = memory.run([1.0] * 5 + [2.0] * 3, command, max_runs=budget, explain=True, advice=False)
    assert result.runs <= budget
    assert result.status in ("found", "inconclusive")
    if result.status == "found":
        assert boundaries(result) == [("1.4", "1.5")]
    else:
        way_on = "With a larger limit, the command carries on from here."
        assert f"--max-runs was reached. {way_on}" in result.notes


def test_max_runs_ends_with_the_range_reached_and_a_rerun_carries_on(memory):
    releases = [1.0] * 11 + [2.0] * 9
    result = memory.run(releases, max_runs=6)
    assert (result.exit_code, result.status, result.runs) == (4, "inconclusive", 6)
    assert "1.11" in [*result.changes[0].untested, result.changes[0].first_bad]
    assert boundaries(memory.run(releases, max_runs=6)) == [("1.10", "1.11")]


@pytest.mark.parametrize("at", range(2, 9))
def test_an_interrupt_writes_the_range_that_was_reached(memory, project, at):
    memory.steps, memory.seconds_per_step, memory.interrupted_at = 200, 0.1, at
    with pytest.raises(KeyboardInterrupt):
        memory.run([1.0] * 5 + [2.0] * 4, out=project / "out")
    result = lossbisect.load_outcome(project / "out").result
    assert (result.exit_code, result.status) == (130, "inconclusive")
    assert result.message.startswith("Interrupted.")
    assert len(result.changes) == 1
    assert all(good <= "1.4" and bad >= "1.5" for good, bad in boundaries(result))


class EarlyLine(logging.Handler):
    """Keeps the first line that names a release, and the runs that had been made by then."""

    def __init__(self, memory):
        super().__init__()
        self.memory, self.line, self.made = memory, None, None

    def emit(self, record):
        if self.line is None and record.getMessage().startswith("First bad release"):
            self.line, self.made = record.getMessage(), list(self.memory.made)


@pytest.fixture
def early(memory, caplog):
    """For a probe of 200 steps, each of which takes a tenth of a second."""
    memory.steps, memory.seconds_per_step = 200, 0.1
    caplog.set_level(logging.INFO, "lossbisect")
    logging.getLogger("lossbisect").addHandler(handler := EarlyLine(memory))
    yield handler
    logging.getLogger("lossbisect").removeHandler(handler)


def test_the_release_is_shown_before_any_whole_run_and_four_whole_runs_follow(memory, early):
    result = memory.run([1.0] * 9 + [2.0] * 7)
    assert early.line.startswith("First bad release: toy 1.9 (last good: 1.8), going by")
    assert "to step 3" in early.line
    assert max(last for _, _, last in early.made) == 10
    whole = [(version, mode) for version, mode, last in memory.made if last == 200]
    assert sorted(whole, key=str) == [(version, PLAIN) for version in ("1.0", "1.15", "1.8", "1.9")]
    assert result.message == "First bad release: toy 1.9 (last good: 1.8)."


def test_the_answer_says_that_it_corrects_the_early_line(memory, early):
    late, both = from_step(150, 3.0), lambda step: 2 * from_step(150, 3.0)(step)
    result = memory.run([1.0, 1.0, late, late, late, both, both])
    assert early.line.startswith("First bad release: toy 1.5")
    assert boundaries(result) == [("1.1", "1.2"), ("1.4", "1.5")]
    assert "This corrects the earlier line, which took toy 1.5 for the first" in result.message


def test_a_change_that_only_late_steps_show_is_found(memory, early):
    result = memory.run([1.0, 1.0, 1.0, from_step(150, 2.0), from_step(150, 2.0)])
    assert (boundaries(result), result.changes[0].first_step) == ([("1.2", "1.3")], 150)


def test_a_difference_within_the_given_tolerance_names_no_release(memory, early):
    assert memory.run([1.0, 1.0, 1.001, 1.001], rtol=0.01).status == "no-change"
    assert early.line is None


def test_a_release_that_may_only_round_differently_is_not_named_early(memory, early):
    def late(step):
        return ROUNDED * from_step(150, 2.0)(step)

    result = memory.run([1.0, 1.0, ROUNDED, ROUNDED, late, late])
    assert (early.line, result.message) == (None, "First bad release: toy 1.4 (last good: 1.3).")


def test_two_neighbours_are_run_whole_at_once(memory, early):
    memory.run([1.0, 2.0])
    assert [last for _, mode, last in memory.made if mode == PLAIN] == [200, 200]


def test_scan_finds_a_bug_that_lives_in_one_release_and_where_it_is_undone(memory):
    result = memory.scan([1.0, 1.0, 2.0, 1.0, 1.0, 3.0])
    undoing = [(change.first_bad, change.undone_in) for change in result.changes]
    assert (result.exit_code, undoing) == (0, [("1.2", "1.3"), ("1.3", None), ("1.5", None)])
    assert [entry.group for entry in result.timeline] == list("AABAAC")


def test_scan_lists_rounding_as_such(memory):
    assert [c.kind for c in memory.scan([1.0, ROUNDED, 2.0]).changes] == ["rounding", "unknown"]


def test_a_quiet_range_is_scanned_and_exits_0(memory):
    result = memory.scan([1.0, BROKEN, 1.0])
    assert (result.exit_code, result.status) == (0, "no-change")
    assert result.timeline[1].cause == BROKEN.cause


def test_a_scan_with_a_change_behind_an_untestable_release_is_ambiguous(memory):
    result = memory.scan([1.0, BROKEN, 2.0])
    assert (result.exit_code, result.changes[0].untested) == (4, ("1.1",))
    assert "can't be tested hide where" in result.message


def test_a_scan_that_is_cut_short_does_not_say_that_nothing_changed(memory):
    result = memory.scan([1.0, 1.0, 1.0, 2.0], max_runs=1)
    assert (result.exit_code, result.message.startswith("No definite answer")) == (4, True)


@pytest.mark.parametrize(("seconds_per_step", "last_step"), [(1, 100), (10, 10)])
def test_a_long_run_stops_after_a_minute_and_the_answer_says_so(
    memory, seconds_per_step, last_step
):
    memory.steps, memory.seconds_per_step = 5000, seconds_per_step
    result = memory.run([1.0, 1.0, 1.0, 2.0, 2.0])
    assert f"over the first {last_step} steps only." in result.message
    longest = [version for version, _, last in memory.made if last >= last_step]
    assert sorted(longest) == ["1.0", "1.2", "1.3", "1.4"]
