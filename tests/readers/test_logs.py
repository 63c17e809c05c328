import json

import pytest

from lossbisect.errors import UsageError
from lossbisect.readers import tables
from lossbisect.readers.logs import read_log

STATE = {
    "best_metric": 0.1,
    "global_step": 1700,
    "log_history": [
        {"epoch": 0.5, "learning_rate": 1e-5, "loss": 0.701, "step": 9},
        {"epoch": 1.0, "learning_rate": 0.0, "loss": 1.695, "step": 1700},
        {"step": 1700, "total_flos": 1.5e9, "train_runtime": 3.2},
    ],
}
FORMS = {
    "plain": "===training===\nepoch: 0\nupdate: 9, loss: 0.701\nupdate: 1700, loss: 1.695\n",
    "plain under a heading": "Computing loss\n3\nstep 9 loss: 0.701\nstep 1700 loss: 1.695\n",
    "markdown": "Step | Training Loss\n-- | --\n9 | 0.701\n1700 | 1.695\n",
    "fenced markdown": "# Loss\n|Step|**Loss**|\n|:-|-:|\n|1|No log|\n|9|0.701|\n|1,700|1.695|\nok",
    "coloured": "\x1b[1mStep | Loss\x1b[0m\n9 | 0.701\n1700 | 1.695\n",
    "lightning": "train_loss_step,epoch,step\n0.701,0,9\n1.695,0,1700\n",
    "notebook": "Step\tTraining Loss\n9\t0.701\n1700\t1.695\n",
    "spaces": "Step Training Loss\n9 0.701\n1700 1.695\n",
    "pandas": "   step   loss\n0     9  0.701\n1  1700  1.695\n",
    "spreadsheet": "\ufeffLoss by step;\n\nStep;Loss\n9;0,701\n;\n1.700;1,695\nMean;1,198\n",
    "commented": "step,loss\n9,0.701\n# 10,0.5\n#11,0.4\n1700,1.695\n",
    "open quote": 'step,loss\n9,0.701\nit said,"stop\n1700,1.695\n',
    "quoted commas": 'STEP,LOSS\n9,"0,701"\n1700,"1,695"\n',
    "sorted downwards": ",loss,step,lr\n0,1.695,1700,0.1\n1,0.701,9,0.2\n",
    "tensorboard": "Wall time,Step,Value\n1700000000.5,9,0.701\n1700000001.5,1700,1.695\n",
    "tensorboard json": "[[1700000000.5, 9, 0.701], [1700000001.5, 1700, 1.695]]",
    "wandb": '"train/global_step","a-1 - _step","a-1 - train/loss","a-1 - train/loss__MIN"\n'
    '"9","0","0.701","0.7"\n"1700","1","1.695","1.6"\n',
    "long": "step,tag,value\n9,train/loss,0.701\n9,lr,0.1\n1700,train/loss,1.695\n",
    "json lines": '{"step": 9, "loss": 0.701}\n\n{"loss": 1.695, "step": 1700}\n',
    "json columns": '{"step": [9, 1700], "loss": [0.701, 1.695]}',
    "fenced trainer state": f"My state:\n```json\n{json.dumps(STATE, indent=2)}\n```\nThanks",
    "fenced records": '```\n[{"step": 9,\n"loss": 0.701},\n{"loss": 1.695,\n"step": 1700}]\n```',
    "logged as warnings": "WARNING:root:step 9 loss: 0.701\n[WARN] step 1700 loss: 1.695\n",
    "said again in a warning": "step 9 loss: 0.701\nWARNING: step 9 loss: 0.7 is a spike\n"
    "UserWarning: the default value is 0.5\nstep 1700 loss: 1.695\n",
    "trainer state": json.dumps(STATE, indent=2),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "a.log"
        path.write_text(text, encoding="utf-8")
        return read_log(path).trace

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_series(read, form):
    (series,) = read(FORMS[form]).series
    assert (series.metric, series.steps, series.values) == ("loss", (9, 1700), (0.701, 1.695))
    assert series.resolution == pytest.approx((5e-4, 5e-4))


def test_metrics_in_alternate_rows_keep_their_own_steps(read):
    trace = read("epoch,step,train_loss,val_loss\n0,1,0.5,\n0,2,0.25,\n0,2,,0.75\n")
    assert {s.metric: s.steps for s in trace.series} == {"loss": (1, 2), "eval_loss": (2,)}


def test_steps_that_restart_each_epoch_lose_no_value(read):
    (series,) = read("epoch,step,loss\n0,1,0.5\n0,2,0.4\n1,1,0.3\n").series
    assert (series.steps, series.values) == ((1, 2, 3), (0.5, 0.4, 0.3))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step,loss\n9,0,701\n", "line 2: 3 cells"),
        ("step\tloss\n9\t1,701\n", "line 2: .* decimals or thousands"),
        ("step,loss\n9,0.5\n9,0.6\n", "line 3: step 9 appears again"),
        ("step,loss\n9,0.5\n10,#REF!\n", "line 3: .* not a number"),
        ("step,loss\n9,0.5\n#REF!,0.4\n", "line 3: .* not a whole number"),
        ("step;loss\n9;0,5\n#NV;0,4\n", "line 3: .* not a whole number"),
        ("step,loss\n9,0.5\n#N/A,0.4\n", "line 3: .* no step"),
        ("step,loss\n9.5,0.5\n", "line 2: .* not a whole number"),
        ("Step,a - loss,b - loss\n9,0.5,0.6\n", "line 1: .* same metric"),
        (json.dumps(STATE, indent=2)[:-30], "line .* not valid JSON"),
        ('{"log_history": [], "best_metric": 0.5}', "no loss"),
        ("9,0.701\n17,0.695\n", "header"),
        ("", "no loss"),
    ],
)
def test_doubtful_input_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


def test_a_table_past_the_limit_is_refused_before_its_rows_are_split(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_VALUES", 2000)
    header = "step,loss,accuracy,lr\n"
    assert read(header + "".join(f"{n},0.5,,0.1\n" for n in range(1500))).metrics == ("loss",)
    monkeypatch.delattr(tables, "_table")
    with pytest.raises(UsageError, match="past the limit"):
        read(header + "".join(f"{n},0.5,0.25,0.1\n" for n in range(1500)))
