"""The criterion for printed and written text, on made-up runs."""

import random

import pytest

from comparison.test_symptoms import decide
from lossbisect.comparison.numbers import Numbers
from lossbisect.comparison.observations import Unavailable
from lossbisect.comparison.verdict import Overrides
from lossbisect.runs.model import Run
from lossbisect.runs.text import KEPT_LINES, Authors, Text, section_of
from lossbisect.trace import Series, Trace


def printing(text, dtypes=None, loss=False, devices=(), authors=None, version="1"):
    series = (Series("loss", (1,), (0.5,)),) * loss
    section = section_of("stdout", text, Authors(authors or {}), {})
    words = Text((section,), versions=(("toy", version),))
    return Run(Trace(series, "recorded", dtypes or {}), text=words, devices=devices)


def verdict_on(good, bad, loss=False, overrides=None, **more):
    """In each text, CLOCK stands for a number that is another in every run."""

    def make(side, mode):
        text = (good, bad)[side].replace("CLOCK", f"{mode.repeat * 2 + side}.5")
        return printing(text, loss=loss, version=("4.57.6", "5.0.0")[side], **more)

    return decide(Numbers(overrides or Overrides()), make)[0]


@pytest.mark.parametrize("loss", [False, True])
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("ids: [1, 2, 3]", "ids: [1, 2, 4]"),
        ("a cat", "a cat\nand a dog"),
        ("born on 1990-05-01", "born on 1990-01-05"),
        ("the flight takes 3 hours", "the flight takes 4 hours"),
        ("if x:\n  go()", "if x:\ngo()"),
        ("Hello , world", "Hello, world"),
        ("| f1 | 0.5 |", "| f1 | 0.54 |"),
        ("结果为猫耗时CLOCK秒", "结果为犬耗时CLOCK秒"),
        ("accuracy on the memory task: 41/50", "accuracy on the memory task: 12/50"),
        ("CLOCK\n0.25", "CLOCK\n0.75"),
        ("CLOCK INFO took CLOCK, score 0.25", "CLOCK INFO took CLOCK, score 0.75"),
        ("CLOCK done", "CLOCK done\nCLOCK stopped early"),
        (" ".join(["0"] * 5000), " ".join(["0"] * 4999 + ["1"])),
        ("x\n" * 3 * KEPT_LINES, "x\n" * KEPT_LINES + "x\ny\n" + "x\n" * (2 * KEPT_LINES - 2)),
    ],
    ids=range(14),
)
def test_whatever_differs_in_every_run_counts(good, bad, loss):
    assert verdict_on(good, bad, loss).relation == "diverged"


@pytest.mark.parametrize(
    ("good", "bad", "reason"),
    [
        ("a cat in CLOCK s", "a cat in CLOCK s", "varies"),
        ("using 4.57.6", "using 5.0.0", "version"),
        ("{'f1': 0.5, 'run': CLOCK}", "{'f1': 0.5, 'set_up': CLOCK, 'run': CLOCK}", "varies"),
        ("f1 = 0.5", "f1 = 0.5\nset_up = CLOCK", "varies"),
        ("a cat", "a cat\nIt will go", "notice"),
        ("peak memory: 412 MB", "peak memory: 431 MB", "memory"),
    ],
)
def test_what_does_not_count_is_listed_with_its_reason(good, bad, reason):
    verdict = verdict_on(good, bad, loss=True, authors={"It will go": "notice"})
    assert (verdict.relation, [one.reason for one in verdict.set_aside]) == ("same", [reason])


def test_every_line_that_differs_is_given():
    verdict = verdict_on("Fast\nsame\na b", "Plain\nsame\nab")
    assert verdict.differing == [("stdout", "Fast", "Plain"), ("stdout", "a b", "ab")]


@pytest.mark.parametrize(("score", "relation"), [(0.9, "same"), (0.1, "diverged")])
@pytest.mark.parametrize("seed", range(10))
def test_lines_in_an_order_of_chance_are_a_set(seed, score, relation):
    chance = random.Random(seed)

    def make(side, mode):
        scores = [0.3, 0.4, 0.5, 0.6, 0.7, (0.9, score)[side]]
        rows = [f"shard {n} took {chance.random()}, score {s}" for n, s in enumerate(scores)]
        return printing("\n".join(chance.sample(rows, len(rows))))

    assert decide(Numbers(), make)[0].relation == relation


def test_a_steady_order_counts_beside_one_of_chance():
    def make(side, mode):
        loading = [f"loaded shard{n}" for n in range(3)][:: (1, -1)[mode.repeat % 2]]
        return printing("\n".join([*loading, *["cat", "dog"][:: (1, -1)[side]]]))

    assert decide(Numbers(), make)[0].relation == "diverged"


def test_what_the_package_prints_is_no_accusation_and_no_agreement():
    texts = "Prompt\nthe cat sat", "Prompt\nthe the the"
    authors = dict.fromkeys(("the cat sat", "the the the"), "package")
    assert verdict_on(*texts, authors=authors).relation == "unsure"
    assert verdict_on(*texts, True, authors=authors).relation == "same"
    asked = Overrides(metrics=("text",))
    assert verdict_on(*texts, overrides=asked, authors=authors).relation == "diverged"


def test_a_tolerance_holds_for_the_numbers_in_text():
    loose = Overrides(rtol=0.01)
    assert verdict_on("[1.0, 2.0]", "[1.0, 2.001]", overrides=loose).relation == "same"
    assert verdict_on("[1.0, 2.0]", "[1.0, 2.1]", overrides=loose).relation == "diverged"


def test_the_label_of_a_timing_is_nothing_to_compare():
    with pytest.raises(Unavailable):
        verdict_on("took CLOCK", "took CLOCK")


def test_a_line_after_a_progress_bar_is_its_authors():
    authors = Authors()
    authors.add(["1/2 [00:01]"], "notice", True, 1)
    authors.add(["accuracy 0.9"], "user", False, 1)
    section = section_of("stderr", "\r0/2\r1/2 [00:01]accuracy 0.9\n[W] from C++", authors, {})
    assert (section.own, section.notices) == (("accuracy 0.9",), ("[W] from C++",))


@pytest.mark.parametrize(("wide", "relation"), [("a cat", "rounding"), ("a dog", "diverged")])
def test_text_that_agrees_in_float64_is_rounding(wide, relation):
    def make(side, mode):
        text = ("a cat", wide if mode.precision else "a dog")[side]
        return printing(text, {"head": mode.precision or "float32"})

    assert decide(Numbers(), make)[0].relation == relation


def test_two_sides_on_other_devices_differ_whatever_their_numbers():
    def make(side, _):
        return printing("", loss=True, devices=(("cuda", "cpu")[side],))

    verdict = decide(Numbers(), make)[0]
    assert (verdict.relation, verdict.evidence[0].claim) == ("diverged", "other devices")


def test_a_noisy_agreement_says_that_the_text_was_not_judged():
    def make(side, mode):
        run = printing(("It says: a cat", "It says: a dog")[side], loss=True)
        loss = Series("loss", (1,), (0.5 + 1e-9 * (side + 3 * mode.repeat),))
        return Run(Trace((loss,)), text=run.text)

    verdict = decide(Numbers(), make)[0]
    assert (verdict.relation, verdict.noisy) == ("same", True)
    assert verdict.evidence[-1].claim == "text left out"
