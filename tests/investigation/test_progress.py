"""What the user is told while a search runs, and when an end fails."""

import io
import logging

import pytest
from rich.console import Console

from lossbisect.cli.live import Display
from lossbisect.errors import SetupError
from lossbisect.progress import Forecast, log, passing
from lossbisect.runs.model import Failure


def test_each_candidate_is_called_good_or_bad_with_the_range_that_is_left(memory, caplog):
    with caplog.at_level(logging.INFO, "lossbisect"):
        memory.run([1.0] * 3 + [2.0] * 6)
    assert [line for line in caplog.messages if " left between " in line] == [
        "1.4 is bad. 3 left between 1.0 and 1.4.",
        "1.2 is good. 1 left between 1.2 and 1.4.",
        "1.3 is bad. None left between 1.2 and 1.3.",
    ]


def test_each_run_shows_the_result_that_moved_and_not_the_first(memory, caplog):
    def late(step):
        return (9.0 if step == 5 else 1.0) / (step + 0.3)

    with caplog.at_level(logging.INFO, "lossbisect"):
        memory.run([1.0, 1.0, 1.0, late, late])
    assert "] 1.2: loss 0.189 at step 5, like 1.0 (" in caplog.text
    assert "] 1.3: loss 1.7 at step 5, like 1.4 (" in caplog.text


def test_the_live_display_keeps_the_latest_runs_and_prints_the_rest_above_it(caplog):
    console = Console(file=io.StringIO(), width=80)
    log.addHandler(display := Display(console))
    with caplog.at_level(logging.INFO, "lossbisect"):
        for number in range(9):
            passing(f"[run {number}]", Forecast(number, 20, 3000))
        log.warning("A note.")
    log.removeHandler(display)
    console.print(display)
    note, *runs, status = console.file.getvalue().splitlines()
    assert (note, runs[0].strip(), len(runs)) == ("A note.", "[run 5]", 4)
    assert "about 50 minutes left" in status


@pytest.mark.parametrize(
    ("cause", "fits"),
    [
        ("AttributeError: module 'numpy' has no attribute 'float'", True),
        ("SyntaxError: 'await' outside function", False),
        ("ZeroDivisionError: division by zero", False),
    ],
)
def test_other_versions_are_suggested_only_where_they_may_help(memory, cause, fits):
    with pytest.raises(SetupError) as raised:
        memory.run([Failure("crash", cause), 1.0])
    assert ("Other versions" in raised.value.hint) == fits


def test_a_release_that_is_only_near_the_good_end_is_not_called_good(memory, caplog):
    with caplog.at_level(logging.INFO, "lossbisect"):
        memory.run([1.0, 1.0, 1.0001, 2.0, 2.0])
    assert "1.2 is near 1.0. " in caplog.text and "1.2 is good" not in caplog.text
