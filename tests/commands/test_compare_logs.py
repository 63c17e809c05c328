"""Between two logs no result is dropped in silence, and no accident of printing is a divergence."""

import json

import pytest

import lossbisect

LINES = [f"step {step} loss: {12 / (step + 0.3):.6f}\n" for step in range(1, 5)]


@pytest.fixture
def compare(tmp_path):
    def compare(good, bad, **options):
        paths = tmp_path / "a.log", tmp_path / "b.log"
        for path, content in zip(paths, (good, bad), strict=True):
            path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return lossbisect.compare(*map(str, paths), lossbisect.Options(**options)).result

    return compare


@pytest.mark.parametrize(
    ("shape", "metric"),
    [
        (lambda x: [{"step": 1, "loss": 0.5, "a": {"b": {"f1": x}, "loss": "mse"}}], "a_b_f1"),
        (lambda x: [{"step": 1, "loss": 0.5, "recall": [0.5, x]}], "recall_1"),
        (lambda x: {"train": [{"loss": 0.5}], "val": [{"loss": x}]}, "eval_loss"),
        (lambda x: {"history": [{"step": 1, "loss": 0.5}], "test": {"f1": x}}, "test_f1"),
        (lambda x: {"loss": [0.5, 0.25], "bleu": x, "global_step": 2}, "bleu"),
        (lambda x: f"loss: 0.5\nWARNING:root:loss: {x}\n", "loss"),
    ],
)  # fmt: skip
def test_a_metric_counts_wherever_it_stands(compare, shape, metric):
    assert compare(shape(0.8125), shape(0.4125)).changes[0].metric == metric
    assert compare(shape(0.8125), shape(0.8125)).status == "same"


@pytest.mark.parametrize("line", ["WARNING step 4 loss: nan", "RuntimeWarning: loss is inf"])
def test_a_nan_on_a_warnings_line_diverges(compare, line):
    (change,) = compare("".join(LINES), "".join([*LINES[:3], line])).changes
    assert change.first_step == 4


@pytest.mark.parametrize(
    "whole",
    [
        "".join(LINES),
        "step,loss\n1,31.2512\n2,17.7534\n3,12.5625\n",
        "loss: 1.25e-03\nloss: 4.75e-05\nloss: -2.51e-05\n",
    ],
)
def test_a_log_that_is_cut_anywhere_has_not_diverged(compare, whole):
    for end in range(whole.index("\n", 12) + 1, len(whole)):
        assert compare(whole, whole[:end]).status == "same", whole[:end]
        assert compare(whole[:end], whole).status == "same", whole[:end]


def test_a_cut_number_is_named_and_a_last_number_that_differs_still_counts(compare):
    whole = "".join(LINES)
    assert "cut off inside 2.7" in compare(whole, whole[:-6]).notes[0]
    assert compare(whole, whole[:-7] + "6").status == "diverged"
    assert compare(whole, whole[:-6] + "\n").status == "diverged"


@pytest.mark.parametrize("prefix", ["", "[rank{}]: "])
def test_ranks_may_print_in_any_order(compare, prefix):
    def log(order, moved=0.0):
        line = prefix + "step {} loss: {:.4f}\n"
        values = ((r, s, 1 / s + r / 7 + moved * (s == 3)) for r, s in order)
        return "".join(line.format(*cells[not prefix :]) for cells in values)

    in_step = [(rank, step) for step in (1, 2, 3) for rank in (0, 1)]
    ahead = sorted(in_step, key=lambda pair: -pair[0])
    assert compare(log(in_step), log(ahead)).status == "same"
    assert compare(log(in_step), log(ahead)[:-3]).status == "same"
    assert compare(log(in_step), log(ahead, 0.01)).changes[0].first_step == (3 if prefix else 5)


def test_the_same_values_in_another_order_settle_nothing_without_steps(compare):
    assert compare("loss: 0.51\nloss: 0.62\n", "loss: 0.62\nloss: 0.51\n").exit_code == 4
    swapped = "step 1 loss: 0.62\nstep 2 loss: 0.51\n"
    assert compare("step 1 loss: 0.51\nstep 2 loss: 0.62\n", swapped).status == "diverged"


def test_each_print_statement_has_its_own_digits(compare):
    log = "{{'eval_loss': {}}}\n  eval_loss   =   {}\n".format
    assert compare(log(2.71828182, 2.7183), log("'2.718'", 2.7183)).status == "same"
    assert compare(log(2.71828182, 2.7183), log("'2.718'", 2.7181)).status == "diverged"


@pytest.mark.parametrize(
    "log", ["step 1 loss: 0.5 correct: {} lr: 0.1\n", "step,loss,correct,lr\n1,0.5,{},0.1\n"]
)
def test_a_number_that_differs_and_does_not_count_is_named_and_can_be_chosen(compare, log):
    result = compare(log.format(70), log.format(31))
    assert result.status == "same" and "don't count: `correct`." in result.notes[0]
    assert compare(log.format(70), log.format(31), metrics=["correct"]).status == "diverged"


def test_a_list_that_is_too_long_is_named(compare):
    records = [{"loss": 0.5, "scores": [0.5] * 500}]
    assert "too long to compare: `scores`" in compare(records, records).notes[0]
