import math

import pytest

from lossbisect.readers import columns
from lossbisect.readers.names import is_incidental, words_of
from lossbisect.readers.printed import PrintedNumbers


def fed(*lines):
    numbers = PrintedNumbers()
    for line in lines:
        numbers.feed(line)
    return numbers


def read(*lines):
    series = fed(*lines).trace().series
    return {s.metric: dict(zip(s.steps, s.values, strict=True)) for s in series}


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("step 3 loss: 0.5\n", 3),
        ("update: 9, loss: 0.5", 9),
        ("loss=0.5", 1),
        ("Loss 0.5", 1),
        ("Epoch 4 | train loss 0.5", 1),
        ("Training Loss: 5e-1", 1),
        ("loss: tensor(0.5000, grad_fn=<NllLossBackward0>)", 1),
        ("loss tensor([0.5], device='cuda:0')", 1),
        ("tensor(0.5000, device='cuda:0', grad_fn=<MeanBackward1>)", 1),
        ("{'loss': np.float32(0.5), 'epoch': 0.25}", 1),
        ('{"train/loss": 0.5, "_step": 2, "train/global_step": 20, "_runtime": 1.5}', 20),
        ("\x1b[32mstep 3\x1b[0m loss: \x1b[1m0.5\x1b[0m", 3),
        ("\r 25%|██▌  | 9/36 [00:04<00:12,  2.1it/s]update: 9, loss: 0.5", 9),
        ("Epoch [1/5], Step [100/600], Loss: 0.5000", 100),
        ("2024-01-02 10:11:12,345 - INFO - iter 7: loss 0.5, time 31.2ms, mfu 3.1%", 7),
        ("INFO:root:step=1,000 loss=0,5", 1000),
        ("Loss at step 30: 0.5", 30),
        ("The loss is 0.5.", 1),
        ("step12 loss:0.5 lr:1e-4 tokens/s: 1234.5", 12),
        ("9/9 [======] - 1s 2ms/step - loss: 0.5", 1),
        ("step 3: 0.5", 3),
        ("train_loss_step=0.5", 1),
        ("step 3 loss 0.5 ms/batch 31.2", 3),
        ("0.5", 1),
    ],
)
def test_a_loss_is_read_however_it_is_printed(line, step):
    assert read(line) == {"loss": {step: 0.5}}


@pytest.mark.parametrize(
    "line",
    [
        "UserWarning: loss scale 65536.0 is large",
        "loss scale: 65536.0",
        "Reducing loss scale to 32768.0",
        "elapsed: 3.2",
        "done in: 3.2 s",
        "time to compute loss: 0.31",
        "time for loss: 0.31",
        "loss_time: 0.31, time_mean: 0.2, learning rate: 0.1, frame rate: 29.5",
        "Timings: attention=0.3 mlp=0.5",
        "samples/sec: 31.5, SamplesPerSec=31.5",
        "peak: 1.5 GiB",
        "max_memory_allocated=1.5",
        "pid: 4312 worker=3",
        "transformers: 4.36.0, python: 3.11, foo version: 1.2",
        "Total optimization steps = 100",
        "Computing loss 100 times",
        "$ python train.py loss=0.5",
        "train.py --alpha=0.5",
        "started: 12:30:45.123",
        "(drop): Dropout(p=0.1, inplace=False)",
        "loss: information unavailable",
        "Loading shards: 100%|██| 2/2 [00:01<00:00,  1.5it/s]",
    ],
)
def test_other_numbers_are_never_metrics(line):
    assert read(line) == {}


def test_other_metrics_are_read_and_splits_stay_apart():
    assert read(
        "step 2: train loss 0.5, val loss 0.75, f1: 0.25",
        "Validation step 4 | loss: 0.625",
        "result = 42",
    ) == {"loss": {2: 0.5}, "eval_loss": {2: 0.75, 4: 0.625}, "f1": {2: 0.25}, "result": {2: 42}}


@pytest.mark.parametrize(
    "name", ["duration_loss", "word_error_rate", "win_rate", "multi_scale_loss", "ms_ssim"]
)
def test_a_result_is_kept_though_a_word_of_its_name_is_a_timings(name):
    assert read(f"step 2 loss: 0.5 {name}: 0.25") == {"loss": {2: 0.5}, name: {2: 0.25}}
    assert not is_incidental(words_of(name))


def test_every_other_named_number_is_offered_as_incidental():
    numbers = fed(
        "step 2 loss: 0.5, lr: 1e-4, attention: 31.5ms, correct: 7, mlp: 0.75",
        "Timings: mlp=0.25",
        "torch: 2.1.2, started: 12:30:45, pid: 4312",
    )
    assert numbers.trace().metrics == ("loss", "mlp")
    assert {s.metric: (s.steps, s.values) for s in numbers.incidental().series} == {
        "lr": ((2,), (1e-4,)),
        "attention_ms": ((2,), (31.5,)),
        "correct": ((2,), (7,)),
        "other_mlp": ((2,), (0.25,)),
        "pid": ((2,), (4312,)),
    }


def test_a_result_under_a_progress_bar_is_kept_with_the_bars_loss():
    bar = "10%|█  | 1/10 [00:01<00:09,  1.0it/s, loss=0.5]"
    assert read(bar, "accuracy: 0.75") == {"loss": {1: 0.5}, "accuracy": {1: 0.75}}


def test_trainers_closing_mean_is_not_a_step_of_the_loss():
    assert read(
        "{'loss': '11.93', 'grad_norm': '37.65', 'learning_rate': '4.5e-05', 'epoch': '0.25'}",
        "{'loss': '10.21', 'grad_norm': '21', 'learning_rate': '3e-05', 'epoch': '0.5'}",
        "{'train_runtime': '2.8', 'train_steps_per_second': '2.7', 'train_loss': '11.07'}",
    ) == {"loss": {1: 11.93, 2: 10.21}, "grad_norm": {1: 37.65, 2: 21}, "train_loss": {2: 11.07}}


def test_nan_and_infinity_are_values():
    values = read("loss: nan", "loss: -inf", '{"loss": Infinity}')["loss"]
    assert math.isnan(values[1])
    assert (values[2], values[3]) == (-math.inf, math.inf)


def test_restarting_steps_lose_no_value_and_renumber_none():
    lines = [f"step {step} loss: {value}.5" for value, step in enumerate([0, 1, 0, 1])]
    assert read(*lines) == {"loss": {0: 0.5, 1: 1.5, 2: 2.5, 3: 3.5}}
    assert read(*lines[:2]) == {"loss": {0: 0.5, 1: 1.5}}


def test_a_step_on_its_own_line_holds_for_the_lines_below():
    assert read("Step 10", "loss: 0.5", "Step 20", "loss: 0.25") == {"loss": {10: 0.5, 20: 0.25}}


def test_a_list_gives_a_value_for_each_position():
    assert read("losses: [0.5, 0.25]") == {"loss": {1: 0.5, 2: 0.25}}


def test_lone_numbers_count_only_when_nothing_is_named():
    assert read("0.5", "pid: 7", "0.25") == {"loss": {1: 0.5, 2: 0.25}}
    assert read("0.5", "score: 0.25") == {"score": {1: 0.25}}


def test_redrawn_bars_count_once_and_yield_to_printed_losses():
    bar = "\r 10%|█  | {}/10 [00:01<00:09,  1.0it/s, loss={}]".format
    drawn = bar(0, 0.5) + bar(1, 0.5) + bar(1, 0.25)
    assert read(drawn) == {"loss": {1: 0.5, 2: 0.25}}
    assert read(drawn, "step 5 loss: 0.125") == {"loss": {5: 0.125}}


def test_ranks_are_kept_apart():
    series = fed("[rank1]: step 1 loss: 0.25", "[rank0]: step 1 loss: 0.5").trace().series
    assert {s.rank: (s.steps, s.values) for s in series} == {1: ((1,), (0.25,)), 0: ((1,), (0.5,))}


def test_last_step_follows_the_loss_before_other_metrics():
    assert fed().last_step == 0
    assert fed("step 50 score: 0.5").last_step == 50
    assert fed("step 50 score: 0.5", "step 3 loss: 0.5").last_step == 3


@pytest.mark.parametrize(
    ("printed", "resolution"),
    [
        (["0.5000", "11.9305"], [5e-5, 5e-5]),
        (["11.9305", "0.5"], [5e-5, 5e-5]),
        (["11.93", "0.5", "0.01234", "120"], [5e-3, 5e-5, 5e-6, 5e-2]),
        (["1.234e-05", "1.200e+01"], [5e-9, 5e-3]),
        (["0.7012340426445007", "0.5"], [5e-17, 5e-17]),
        (["0.5", "nan"], [0.05, 0]),
        (["0.0", "0.0"], [0, 0]),
        (["0", "0"], [0, 0]),
        (["0.5", "0.0"], [0.05, 0]),
        (["0.0412", "0.0"], [5e-5, 5e-5]),
        (["0.000"], [5e-4]),
        (["2.3", "0.7", "0.1", "0.0"], [0.05] * 4),
    ],
)
def test_resolution_allows_for_dropped_zeros(printed, resolution):
    (series,) = fed(*(f"loss: {text}" for text in printed)).trace().series
    assert series.resolution == pytest.approx(resolution, rel=1e-9, abs=0)


def test_a_flood_of_numbers_is_cut_off_and_marked(monkeypatch):
    monkeypatch.setattr(columns, "MAX_VALUES", 2)
    trace = fed(*["loss: 0.5"] * 3).trace()
    assert (trace.last_step, trace.complete) == (2, False)
