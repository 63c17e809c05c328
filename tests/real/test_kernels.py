"""What the recorder does for a GPU, as far as a CPU shows it. Tests share a process for speed."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import lossbisect_probes
from lossbisect import storage
from lossbisect.comparison.dtypes import operation_change
from lossbisect.runs.journal import read_journal
from lossbisect.runs.model import Mode
from real.test_torch import PYTHON, START

pytestmark = pytest.mark.real

DETERMINISTIC = """
import os, types, warnings
from torch.backends import cudnn
from torch.utils.checkpoint import checkpoint
from lossbisect_probes.recorder import precision, steps

cudnn.benchmark, cudnn.deterministic = True, False
torch.use_deterministic_algorithms(False)
with cudnn.flags(benchmark=True):
    log("flags", [cudnn.benchmark, cudnn.deterministic])
log("flags", [cudnn.benchmark, cudnn.deterministic])
log("asked", torch.are_deterministic_algorithms_enabled())
log("asked", os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8")
log("asked", not getattr(torch.backends.cuda, "cudnn_sdp_enabled", bool)())
warnings.simplefilter("ignore")
torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))

def note(*_):
    log("lenient", torch.is_deterministic_algorithms_warn_only_enabled())

def attend(rows):
    output = torch.nn.functional.scaled_dot_product_attention(rows, rows, rows)
    if output.grad_fn:
        output.grad_fn.register_hook(note)
    return output

rows = weight.repeat(1, 1, 2, 4)
rows.grad_fn.register_prehook(note)
checkpoint(attend, rows, use_reentrant=True).sum().backward()

torch.nn.Linear(1, 1, device="meta")(torch.ones(1, device="meta"))
model = torch.compile(torch.nn.Linear(2, 1), fullgraph=True, backend="eager")
log("compiled", model(weight).numel())

def on_card(name, capability):
    torch.cuda.get_device_capability = lambda device: capability
    result = types.SimpleNamespace(is_cuda=True, dtype=torch.float32, device=0)
    return precision.computed_in(torch, name, result) == "tf32"

for level in ("highest", "high"):
    torch.set_float32_matmul_precision(level)
    names = [on_card(name, (9, 0)) for name in ("linear", "conv2d", "exp")]
    log("tf32", [*names, on_card("linear", (7, 5))])

def cublas_dot(a, b):
    assert len(a) < 2**31
    return a[0] * b[0] * len(a)

torch.dot, real_dot = cublas_dot, torch.dot
huge = torch.zeros(1).expand(2**32).requires_grad_()
huge.grad = torch.ones(1).expand(2**32)
log("huge", steps.StepRecorder(torch, recorder.journal_in_use, []).gradient_norm([huge]))
torch.dot = real_dot
"""

ALIGNED = """
import types
from lossbisect_probes.recorder.dropout import Dropout
recorder.journal_in_use.settings.installed = tuple(torch.__path__)
F = torch.nn.functional
SDPA = F.scaled_dot_product_attention
q, k, v = torch.randn(3, 2, 2, 16, 4)

def same(name, *ways):
    outputs = []
    for way in ways:
        torch.manual_seed(0)
        outputs.append(way())
    log(name, [torch.allclose(outputs[0], other, atol=1e-5) for other in outputs[1:]])

# Streams follow the probe's line, so both ways are on one.
def attend(p, fused=False):
    return SDPA(q, k, v, None, p) if fused else F.dropout((q @ k.mT / 2).softmax(-1), p) @ v

same("sdpa", lambda: attend(0.5), lambda: attend(0.5, True), lambda: attend(0.0, True))

heads = torch.nn.MultiheadAttention(4, 2, dropout=0.5)
same("heads", *(lambda w=w: heads(q[0], k[0], v[0], need_weights=w)[0] for w in (True, False)))

def flash_attn_func(q, k, v, dropout_p=0.0):
    assert not dropout_p
    return SDPA(*(x.transpose(1, 2) for x in (q, k, v)))

def flash_attn_varlen_qkvpacked_func(qkv, cu_seqlens, max_seqlen, dropout_p=0.0):
    return flash_attn_func(*qkv.unflatten(0, (-1, max_seqlen)).unbind(2), dropout_p)

flash = types.SimpleNamespace(**{n: f for n, f in globals().items() if n.startswith("flash_")})
seeds = Dropout(torch, lambda shape, device: torch.default_generator.manual_seed(sum(shape)))
seeds.watch_flash_attention(flash)
qkv = torch.stack([q, k, v]).permute(1, 3, 0, 2, 4)
starts = torch.tensor([0, 16, 32], dtype=torch.int32)
with recorder.journal_in_use.own_work():
    same(
        "flash",
        lambda: seeds.plain((q @ k.mT / 2).softmax(-1), 0.5) @ v,
        lambda: flash.flash_attn_func(*qkv.unbind(2), 0.5),
        lambda: flash.flash_attn_varlen_qkvpacked_func(qkv.flatten(0, 1), starts, 16, 0.5),
        lambda: flash.flash_attn_func(*qkv.unbind(2)),
    )

compiled = torch.compile(lambda: attend(0.5), fullgraph=True, backend="eager")
same("compiled", lambda: attend(0.5), compiled)
"""


def record(factory, code, **mode):
    folder = factory.mktemp("journal")
    settings = storage.to_plain(Mode(**mode)) | dict.fromkeys(["max_steps", "steps"])
    settings |= dict.fromkeys(["journal", "bytecode"], str(folder)) | {"mirror": ""}
    settings |= {"layers": [], "installed": [], "modules": [], "patience": 0}
    settings |= {"model_caches": [], "opened": []}
    (folder / "settings.json").write_text(json.dumps(settings))
    variables = {
        "PYTHONPATH": str(Path(lossbisect_probes.__file__).parents[1]),
        "PYTHONPYCACHEPREFIX": str(factory.getbasetemp() / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "OMP_NUM_THREADS": "1",
        "CUBLAS_WORKSPACE_CONFIG": ":0:0",
    }
    command = [*PYTHON, "-c", START + code, folder / "settings.json"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return read_journal(folder, folder / "fingerprints")


def logged(journal, name):
    """What each call of `log` gave, as a list."""
    columns = [steps for (key, _), steps in journal.values.items() if key.split("[")[0] == name]
    return [list(row) for row in zip(*(steps.values() for steps in columns), strict=True)]


def test_a_deterministic_run(tmp_path_factory):
    journal = record(tmp_path_factory, DETERMINISTIC, deterministic=True)
    assert logged(journal, "flags") == [[False, True]] * 2
    assert logged(journal, "asked") == [[True]] * 3
    assert [note.split()[0] for note in journal.notes] == ["`put_`"]
    # Strict while attention's backward pass runs, even in a recomputed part, and only then.
    assert logged(journal, "lenient") == [[False], [True]]
    assert journal.devices == {"cpu"}
    assert logged(journal, "compiled") == [[1]]
    assert logged(journal, "tf32") == [[False, True, False, False], [True, True, False, False]]
    assert logged(journal, "huge") == [[2**16]]


def test_fused_attention_drops_what_eager_attention_does_when_aligned(tmp_path_factory):
    journal = record(tmp_path_factory, ALIGNED, align=True)
    assert logged(journal, "sdpa") == [[True, False]]
    assert logged(journal, "heads") == [[True]]
    assert logged(journal, "flash") == [[True, True, False]]
    assert logged(journal, "compiled") == [[True]]
    assert any("`torch.compile` was off" in note for note in journal.notes)


def test_tf32_is_another_dtype_than_float32():
    good, bad = ({"M": {"held": {"float32": 3}, "linear": {d: 1}}} for d in ("float32", "tf32"))
    assert str(operation_change(good, bad)) == "`linear` in `M` went from float32 to tf32"
    assert operation_change(bad, bad) is None


WIDER = """
import os
torch.set_float32_matmul_precision("medium")
log("exact", torch.get_float32_matmul_precision() == "highest")
log("exact", os.environ["NVIDIA_TF32_OVERRIDE"] == "0")
"""


def test_the_float32_rerun_turns_tf32_off(tmp_path_factory):
    journal = record(tmp_path_factory, WIDER, precision="float32")
    assert logged(journal, "exact") == [[True]] * 2
