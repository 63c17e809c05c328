"""The recorder and the experiments on real torch, against planted releases of a toy package."""

import csv

import pytest

from toys import write_wheel

pytestmark = pytest.mark.real
HELD = ("--with=torch==2.1.2", "--with=numpy==1.26.4", "--threads=1", "--device=cpu")

LIBRARY = """
import torch

class Mixer(torch.nn.Module):
    def forward(self, x):
        return {mix}

def make():
    {before}
    return torch.nn.Sequential(torch.nn.Linear(8, 8), Mixer(), torch.nn.Linear(8, 1))
"""
SCRIPT = """
import torch, planted
torch.manual_seed(0)
model = planted.make()
data = torch.randn(64, 8, generator=torch.Generator().manual_seed(1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(1, 5):
    optimizer.zero_grad()
    halves = [model(half).square().mean() / 2 for half in data.chunk(2)]
    for loss in halves:
        loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()
    seen = open({shared!r} + "/seen", "a")  # A file that is named whole would count as an input.
    print(step, sum(loss.item() for loss in halves), norm.item(), file=seen, flush=True)
"""
PLAIN = {"mix": "x * 0.3 + x * 0.7", "before": "pass"}


@pytest.fixture
def planted(project, tmp_path, shared, monkeypatch, cli):
    (tmp_path / "wheels").mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "wheels"))
    (project / "train.py").write_text(SCRIPT.format(shared=str(shared)))

    def bisect(*changes, more=()):
        for minor, change in enumerate([{}, *changes]):
            source = {"planted/__init__.py": LIBRARY.format(**PLAIN | change)}
            write_wheel(tmp_path / "wheels", "lossbisect-planted", f"1.{minor}", source)
        ends = ("--good=1.0", f"--bad=1.{len(changes)}", "--package=lossbisect-planted")
        return cli("run", *ends, "--probe=train.py", "--no-advice", *HELD, *more)

    return bisect


def test_records_the_summed_loss_and_the_norm_before_clipping(planted, shared):
    done = planted({}, more=["--jobs=1", "--max-steps=3"])
    with (done.out / "divergence.csv").open() as file:
        rows = {(row["metric"], row["step"]): float(row["good"]) for row in csv.DictReader(file)}
    assert (done.code, len(rows)) == (3, 7)
    for line in (shared / "seen").read_text().splitlines():
        step, loss, norm = line.split()
        assert rows["loss", step] == float(loss)
        assert rows["grad_norm", step] == pytest.approx(float(norm), rel=1e-6)


@pytest.mark.slow
def test_a_search_makes_no_run_twice(planted):
    mixes = ["x * 0.3 + x * 0.7"] * 5 + ["x * 2"] * 11
    done = planted(*({"mix": mix} for mix in mixes))
    assert done.answer["functions"] == ["planted/__init__.py::Mixer.forward"]
    assert (done.boundaries, done.answer["kind"]) == ([("1.5", "1.6")], "behaviour")
    # The ends, the floor, the bisection; the two sides inspected and in float64; a swap, a control.
    assert done.result["runs"] == 2 + 1 + 4 + 4 + 2


@pytest.mark.slow
def test_a_real_change_below_the_floor_is_found_past_a_rounding_one(planted):
    done = planted({"mix": "x"}, {"mix": "x * 1.0000005"})
    assert (done.answer["first_bad"], done.answer["kind"]) == ("1.2", "behaviour")
    assert done.answer["functions"] == ["planted/__init__.py::Mixer.forward"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "kind", "place"),
    [
        ({"mix": "x"}, "rounding", "module output"),
        ({"mix": "(x.bfloat16() * 0.3).float() + x * 0.7"}, "precision", "module output"),
        ({"before": "torch.rand(3)"}, "rng", "initial weights"),
        ({"mix": "(x * 0.3 + x * 0.7).detach() + 2 * (x - x.detach())"}, "behaviour", "gradient"),
    ],
)
def test_tells_the_kind_of_a_change_and_where_it_first_shows(planted, change, kind, place):
    answer = planted(change).answer
    assert (answer["kind"], answer["location"]["what"]) == (kind, place)


def test_an_unseeded_script_is_not_made_repeatable_by_forking(planted, project):
    script = "import torch, planted\nprint('loss:', torch.rand(1).item())"
    (project / "train.py").write_text(script)
    assert planted({}, more=["--max-runs=3"]).code == 4


@pytest.mark.slow
def test_a_variable_set_before_importing_torch_still_takes_effect(planted, project):
    script = "import os\nos.environ['OMP_NUM_THREADS'] = os.environ['MKL_NUM_THREADS'] = '2'\n"
    script += "import torch, planted\nprint('loss:', torch.get_num_threads() + 0.5)"
    (project / "train.py").write_text(script)
    assert ",2.5,2.5," in (planted({}).out / "divergence.csv").read_text()


@pytest.mark.slow
def test_only_the_last_update_shows_in_the_final_weights(planted, project):
    last = (
        "optimizer.param_groups[0]['lr'] = planted.rate if step == 4 else 0.1\n    optimizer.step()"
    )
    script = (project / "train.py").read_text().replace("optimizer.step()", last)
    (project / "train.py").write_text(
        script.replace("planted.rate", "getattr(planted, 'rate', 0.1)")
    )
    done = planted({"before": "global rate; rate = 0.2"}, more=["--no-explain"])
    assert (done.answer["metric"], done.result["main"]) == ("weight_norm_change", 0)


def test_a_crash_that_only_the_recorder_causes_is_not_the_releases(planted):
    done = planted({"before": "assert torch.nn.Module.__call__.__module__.startswith('torch')"})
    assert (done.code, "The release is not at fault" in done.stderr) == (5, True)


@pytest.mark.slow
def test_a_crash_is_tried_without_the_recorder_once_for_all_releases(planted, shared):
    recorded = "torch.nn.Module.__call__.__module__.startswith('lossbisect')"
    crash = {"before": f"print({recorded}, file=open('{shared}/crashes', 'a'), flush=True); 1 / 0"}
    planted(crash, crash, crash, {"mix": "2 * x"}, more=["--no-explain", "--jobs=1"])
    crashes = (shared / "crashes").read_text().split()
    assert (crashes.count("True") >= 3, crashes.count("False")) == (True, 1)


@pytest.mark.slow
def test_code_that_runs_only_in_a_worker_is_proved(planted, project):
    (project / "train.py").write_text(
        "import torch, planted\nrows = [torch.ones(2)] * 2\n"
        "collate = lambda batch: planted.Mixer().forward(batch[0])\n"
        "for x in torch.utils.data.DataLoader(rows, num_workers=1, collate_fn=collate):\n"
        "    x.requires_grad_().square().sum().backward()"
    )
    assert planted({"mix": "2 * x"}).answer["functions"] == ["planted/__init__.py::Mixer.forward"]


@pytest.mark.slow
def test_a_noisy_end_is_tried_with_deterministic_kernels(planted):
    noise = "(0 if torch.are_deterministic_algorithms_enabled() else __import__('os').getpid())"
    done = planted({"mix": f"2 * x + 1e-6 * {noise}"}, more=["--no-explain"])
    assert (done.answer["first_bad"], done.answer["confidence"]) == ("1.1", None)
    assert "every run asks for deterministic kernels" in done.stdout
    assert "deterministic=True" in (done.out / "repro/bad.py").read_text()


@pytest.mark.slow
def test_a_probe_that_leaves_its_gpu_unused_is_reported_as_on_the_cpu(
    planted, tmp_path, monkeypatch
):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU-1, H100, 575.57, 9.0'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    done = planted({}, more=["--device=cuda", "--max-steps=1"])
    assert done.result["system"]["device"] == "cpu"
    assert "although it was given cuda" in done.stdout


NO_FLOAT64 = """
from torch.utils._python_dispatch import TorchDispatchMode
class Mps(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if (kwargs or {}).get("dtype") == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return op(*args, **(kwargs or {}))
Mps().__enter__()
"""
FREES_ITS_MODEL = """
import gc, weakref
model.cycle = [model]
weight = weakref.ref(model[0].weight)
del model, optimizer, loss, halves
gc.collect()
assert weight() is None
"""


def test_a_freed_model_is_let_go_and_measured_on_a_device_without_float64(planted, project):
    script = (project / "train.py").read_text().replace("\ntorch.m", f"{NO_FLOAT64}torch.m")
    (project / "train.py").write_text(script + FREES_ITS_MODEL)
    done = planted({})
    assert (done.code, "weight_norm_change" in done.result["message"]) == (3, True)


FULL_CARD = """
import torch, planted
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.BatchNorm1d(8), planted.make()).bfloat16()
if model[0].weight.element_size() > 2:
    raise RuntimeError("CUDA out of memory")
data = torch.randn(64, 8).bfloat16()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
for step in range(6):
    checkpoint(model, data, use_reentrant=False).float().square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mix", "kind"),
    [
        ("x", "rounding"),
        ("x * 0.3 + x * 0.703", "behaviour"),
        ("(x * 0.3 + x * 0.7).detach() + 1.01 * (x - x.detach())", "unknown"),
    ],
)
def test_where_no_wider_model_fits_the_passes_alone_tell_rounding(planted, project, mix, kind):
    (project / "train.py").write_text(FULL_CARD)
    assert planted({"mix": mix}).answer["kind"] == kind


SPAWNS = """
import os, torch, planted
def work(index):
    store = f"file://{os.environ['TMPDIR']}/store"
    torch.distributed.init_process_group("gloo", store, rank=1 - index, world_size=2)
    torch.manual_seed(0)
    planted.make()(torch.full((8,), 1.0 + index)).square().sum().backward()
    print(f"accuracy: {0.25 * (1 + index)}")
if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""


@pytest.mark.slow
def test_ranks_that_are_spawned_are_known_by_their_process_group(planted, project):
    (project / "train.py").write_text(SPAWNS)
    done = planted({}, more=["--env=GLOO_SOCKET_IFNAME=lo"])
    with (done.out / "divergence.csv").open() as file:
        rows = {(row["metric"], row["rank"]): row["good"] for row in csv.DictReader(file)}
    assert (done.code, rows["printed:accuracy", "0"]) == (3, "0.5")
    assert rows["loss", "0"] != rows["loss", "1"]
