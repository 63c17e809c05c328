"""What the recorder makes of torch's ways to clip, scale, seed and attend.

LOSSBISECT_TEST_BASE names an interpreter with another torch to test.
"""

import json
import os
import subprocess
import textwrap
from pathlib import Path

import pytest
from uv import find_uv_bin

import lossbisect_probes
from lossbisect import storage
from lossbisect.runs.journal import read_journal
from lossbisect.runs.model import Mode
from lossbisect.trace import WEIGHTS

pytestmark = pytest.mark.real

BASE = os.environ.get("LOSSBISECT_TEST_BASE")
HELD = ("--with=torch==2.1.2", "--with=numpy==1.26.4", "--with=setuptools==69.0.3")
ISOLATED = (find_uv_bin(), "run", "--no-project", "--isolated")
PYTHON = (BASE,) if BASE else (*ISOLATED, *HELD, "python")
# For what torch has only from 2.4 on.
NEW_PYTHON = (*ISOLATED, "--with=torch==2.13.0", "--with=numpy==2.2.6", "python")

START = """
import sys
from lossbisect_probes import log, recorder
recorder.start(sys.argv[1])
import torch
weight = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
"""


@pytest.fixture
def record(tmp_path_factory):
    """Runs code under the recorder, and returns each metric's values."""
    variables = {
        "PYTHONPATH": str(Path(lossbisect_probes.__file__).parents[1]),
        "PYTHONPYCACHEPREFIX": str(tmp_path_factory.getbasetemp() / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "OMP_NUM_THREADS": "1",
    }

    def run(code, python=PYTHON, **mode):
        folder = tmp_path_factory.mktemp("journal")
        settings = storage.to_plain(Mode(**mode)) | dict.fromkeys(["max_steps", "steps"])
        settings |= dict.fromkeys(["journal", "bytecode"], str(folder)) | {"mirror": ""}
        settings |= {"layers": [], "installed": [], "modules": [], "patience": 0}
        settings |= {"model_caches": [], "opened": []}
        (folder / "settings.json").write_text(json.dumps(settings))
        done = subprocess.run(
            [*python, "-c", START + textwrap.dedent(code), folder / "settings.json"],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        journal = read_journal(folder, folder / "fingerprints")
        return {
            metric: list(steps.values())
            for (metric, _), steps in journal.values.items()
            if metric != WEIGHTS
        }

    return run


def test_grad_norm_is_the_same_however_the_gradients_are_clipped(record):
    code = """
    from torch.nn import utils
    optimizer = torch.optim.SGD([weight], lr=0)
    ways = [
        lambda: utils.clip_grad.clip_grad_norm_(weight, 1),
        lambda: [utils.clip_grad_norm_(weight, limit) for limit in (float("inf"), 1)],
    ]
    if hasattr(utils, "clip_grads_with_norm_"):
        ways.append(lambda: utils.clip_grads_with_norm_([weight], 1, torch.tensor(5.0)))
    for clip in ways:
        optimizer.zero_grad()
        (weight.square().sum() / 2).backward()
        clip()
        optimizer.step()
    """
    assert set(record(code)["grad_norm"]) == {5.0}


def test_a_fused_optimizer_gets_the_unscaled_norm(record):
    code = """
    class Fused(torch.optim.Optimizer):
        _step_supports_amp_scaling = True

        def step(self):
            pass

    optimizer = Fused([weight], {})
    for scale, overflow in [(1024.0, 0.0), (float("nan"), 1.0)]:
        optimizer.zero_grad()
        (weight.square().sum() / 2 * scale).backward()
        # What GradScaler.step does for such an optimizer. Before torch 2.3 it needs a GPU.
        optimizer.grad_scale, optimizer.found_inf = torch.tensor(scale), torch.tensor(overflow)
        optimizer.step()
    """
    assert record(code)["grad_norm"] == [5.0, float("inf")]


def test_float64_leaves_an_optimizers_step_count_as_fused_kernels_read_it(record):
    code = """
    optimizer = torch.optim.Adam([weight], capturable=True)
    weight.sum().backward()
    optimizer._init_group(optimizer.param_groups[0] | {"fused": True}, *([] for _ in range(6)))
    log("step", optimizer.state[weight]["step"].dtype.itemsize)
    log("moment", optimizer.state[weight]["exp_avg"].dtype.itemsize)
    """
    found = record(code, precision="float64")
    assert (found["step"], found["moment"]) == ([4], [8])


@pytest.mark.slow
def test_float64_works_with_a_scaler_and_a_fused_optimizer(record):
    code = """
    scaler = torch.amp.GradScaler("cpu")
    for fused in (False, True):
        optimizer = torch.optim.AdamW([weight], lr=0, fused=fused)
        optimizer.zero_grad()
        scaler.scale(weight.square().sum() / 2).backward()
        scaler.step(optimizer)
        scaler.update()
    """
    assert record(code, NEW_PYTHON, precision="float64") == {
        "loss": [12.5, 12.5],
        "grad_norm": [5.0, 5.0],
    }


def test_a_shifted_seed_reaches_the_gpu_once_however_it_is_set(record):
    code = """
    class Generator:
        def manual_seed(self, seed):
            log("gpu", seed)

    torch.cuda._lazy_call = torch.cuda.random._lazy_call = lambda action, **_: action()
    torch.cuda.random.device_count = lambda: 1
    torch.cuda.default_generators = [Generator()]
    for seed in (torch.manual_seed, torch.random.manual_seed, torch.cuda.manual_seed_all):
        seed(7)
    log("cpu", torch.initial_seed())
    """
    found = record(code, seed=1)
    assert found["gpu"] == found["cpu"] * 3 != [7] * 3


def test_fused_attention_alone_is_made_strictly_deterministic(record):
    code = """
    from lossbisect_probes.builtin.kernels import make_attention_repeat

    def note(*_):
        log("lenient", torch.is_deterministic_algorithms_warn_only_enabled())

    torch.use_deterministic_algorithms(True, warn_only=True)
    rows = weight.repeat(1, 1, 2, 4)
    output = torch.nn.functional.scaled_dot_product_attention(rows, rows, rows)
    loss = output.sum()
    make_attention_repeat(loss)
    for tensor in (loss, output, rows):
        tensor.grad_fn.register_prehook(note)
    loss.backward()
    """
    assert record(code)["lenient"] == [True, False, True]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_wider_dtype_holds_under_autocast_and_in_a_recomputed_part(record, dtype):
    code = """
    from torch.utils.checkpoint import checkpoint

    def part(x):
        with torch.autocast("cpu", torch.bfloat16):
            y = torch.mm(x.to(torch.bfloat16)[None], x[:, None])
        log("bytes", y.element_size())
        return y.square().sum()

    for reentrant in (False, True):
        checkpoint(part, weight, use_reentrant=reentrant).backward()
    """
    assert record(code, precision=dtype)["bytes"] == [int(dtype[-2:]) // 8] * 4


def test_aligned_dropout_is_the_same_when_recomputed_or_padded(record):
    code = """
    from torch.utils.checkpoint import checkpoint

    def part(x):
        kept = torch.nn.functional.dropout(x, 0.5)
        log("kept", (kept[0].detach() * torch.arange(64)).sum())
        return kept.square().sum()

    for _ in range(2):
        checkpoint(part, torch.ones(ROWS, 64, requires_grad=True), use_reentrant=False).backward()
    """
    kept, padded = (record(code.replace("ROWS", rows), align=True)["kept"] for rows in "34")
    assert kept == padded
    assert kept[0] == kept[1] != kept[2] == kept[3]


def test_aligned_streams_repeat_when_a_generator_is_reseeded_and_only_then(record):
    code = """
    import numpy, random

    for seed in (None, None, 7, 7):
        if seed:
            torch.manual_seed(seed), numpy.random.seed(seed), random.seed(seed)
        log("drawn", [torch.rand(1).item(), numpy.random.rand(), random.random()])
    """
    for first, second, third, fourth in record(code, align=True).values():
        assert first != second != third == fourth


@pytest.mark.slow
def test_a_module_whose_hash_follows_its_state_is_recorded(record):
    code = """
    class Counter(torch.nn.Module):
        calls = 0

        def __hash__(self):
            return self.calls

        def forward(self, x):
            self.calls += 1
            return x

    Counter()(weight).sum().backward()
    """
    assert record(code, inspect=1)["loss"] == [7.0]


def test_a_build_that_was_killed_leaves_no_lock_behind(record, tmp_path):
    code = f"""
        import os
        from torch.utils.file_baton import FileBaton
        baton = FileBaton({str(tmp_path / "lock")!r})
        if not os.fork():
            os._exit(baton.try_acquire())
        os.wait()
        log("acquired", baton.try_acquire())
        baton.release()
    """
    assert record(code) == {"acquired": [1.0]}
