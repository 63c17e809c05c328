"""Choosing among the drafts, and the comment that heads minimal.py."""

from lossbisect.investigation.stages.reduce import _with_other_seeds
from lossbisect.report.minimal import file_text
from lossbisect.result import MinimalScript, MinimalSide


def test_other_seeds_come_after_every_first_draft_and_only_where_there_is_a_seed():
    seeded = [f"torch.manual_seed({seed})" for seed in range(4)]
    assert _with_other_seeds([seeded[0], "print(1)"]) == [seeded[0], "print(1)", *seeded[1:]]


def test_long_output_is_quoted_where_it_differs():
    good, bad = (
        MinimalSide("3.11", ("toy==1.0",), (f"result: {[0] * 60 + [token] + [0] * 60}",))
        for token in (41, 57)
    )
    before, after = file_text(MinimalScript("", good, bad)).split("After")
    assert ("0, 41, 0" in before, "0, 57, 0" in after) == (True, True)
