"""What only a GPU can check. They use the `tiny` model, so they need no hub.

LOSSBISECT_TEST_BASE names an interpreter whose torch suits the GPU. Without it, torch 2.1.2 is
installed from the index.
"""

import os
import shutil
from pathlib import Path

import pytest

from lossbisect.runs.machine import visible_gpus

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not visible_gpus(), reason="needs a CUDA device")]

ROOT = Path(__file__).parents[2]
BASE = os.environ.get("LOSSBISECT_TEST_BASE")
HELD = ("--base", BASE) if BASE else ("--with-file", ROOT / "envs" / "attention.txt")
TINY = ("--", "--model", "tiny")


@pytest.fixture
def on_gpu(cli, project):
    shutil.copy(ROOT / "tests" / "builtin" / "planted.py", project)
    return lambda command, *words: cli(command, *HELD, "--device", "cuda", *words)


def logs(done):
    return [log.read_text() for log in done.out.glob("runs/*/log.txt")]


def test_doctor_sees_the_gpu_and_accepts_its_torch(cli):
    said = cli("doctor", *HELD).stdout
    assert "cuda:0" in said
    assert "is built" not in said


def test_the_plain_model_repeats_on_the_gpu(on_gpu):
    done = on_gpu("repeat", *TINY)
    assert done.code == 0
    assert {"device: cuda" in log for log in logs(done)} == {True}


def test_a_leaky_cache_is_carried_state(on_gpu):
    assert "carried state" in on_gpu("repeat", *TINY, "--wrap", "planted:leaky_cache").stdout


def test_each_sdpa_kernel_really_runs_and_none_is_accused(on_gpu):
    for kernel, dtype in [("efficient", "float32"), ("cudnn", "float16")]:
        switches = ("--attention", "sdpa", "--dtype", dtype)
        done = on_gpu("compare", "--vary", f"sdpa-kernel=math,{kernel}", *TINY, *switches)
        if kernel == "cudnn" and "has no cudnn" in done.stdout:
            pytest.skip("this torch lacks cuDNN's attention")
        assert done.code == 0
        for name in ("math", kernel):
            assert any(f"attention: sdpa ({name})" in log for log in logs(done))


def test_tf32_is_a_change_of_precision(on_gpu, project):
    (project / "train.py").write_text(
        "import sys, torch\ntorch.manual_seed(0)\n"
        "torch.set_float32_matmul_precision(sys.argv[-1])\n"
        "torch.nn.Linear(256, 256).cuda()(torch.randn(256, 256).cuda()).square().mean().backward()"
    )
    done = on_gpu("compare", "--probe", "train.py", "--vary", "level=highest,high")
    assert done.result["system"]["device"].startswith("cuda")
    assert "from float32 to tf32" in " ".join(done.answer["evidence"])


def test_sdpa_in_low_precision_is_as_good_as_eager(on_gpu):
    grid = ("--vary", "attention=eager,sdpa", "--vary", "dtype=float32,float16")
    assert on_gpu("compare", *grid, *TINY).code == 0


def test_a_fault_shows_on_both_devices(on_gpu):
    wraps = ("--vary", "wrap=none,planted:wrong_backward", "--across", "device=cpu,cuda")
    done = on_gpu("compare", "--no-explain", *wraps, *TINY)
    assert [change["condition"] for change in done.result["changes"]] == [
        "device=cpu",
        "device=cuda",
    ]
    assert {"device: cuda" in log for log in logs(done)} == {True, False}


@pytest.mark.skipif(
    BASE or not shutil.which("nvcc"), reason="builds DeepSpeed with the index's torch"
)
def test_deepspeed_kernel_injection_gets_a_verdict(cli):
    held = ("--with-file", ROOT / "envs" / "deepspeed.txt", "--build", "deepspeed")
    switches = ("--wrap", "deepspeed-kernels", "--dtype", "float16")
    done = cli("repeat", *held, "--device", "cuda", *TINY, *switches)
    assert done.stdout.startswith("Verdict: "), done.stderr
