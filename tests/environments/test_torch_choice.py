"""The torch that a GPU gets."""

import os
import platform

import pytest

from lossbisect.environments.cuda import mismatch
from lossbisect.runs.machine import Gpu

BLACKWELL = Gpu("GPU-1", "B200", "575.57", "10.0")
OLD_DRIVER = Gpu("GPU-1", "H100", "535.104.05", "9.0")


@pytest.mark.parametrize(
    ("torch", "runtime", "capability", "driver", "complaint", "wanted"),
    [
        ("2.1.2", "12.1.105", "9.0", "535.104.05", None, None),
        ("2.1.2+cu118", None, "8.9", "470.82", None, None),
        ("2.1.2", "12.1.105", "8.0", "470.82", "driver 525", "older"),
        ("2.0.1", "11.7.99", "9.0", "535.1", "needs 11.8", "newer"),
        ("2.6.0+cu126", None, "12.0", "580.65", "needs 12.8", "newer"),
        ("2.9.1", "12.8.90", "12.1", "580.65", None, None),
        ("2.9.1", "12.8.90", "10.3", "580.65", None, None),
        ("2.7.1+cu128", None, "7.0", "580.65", "no kernels", "older"),
        ("2.7.1", "12.6.77", "7.0", "580.65", None, None),
        ("2.10.0", "12.8.90", "7.0", "580.65", None, None),
        ("2.11.0+cu128", None, "7.0", "580.65", "no kernels", "older"),
        ("2.13.0", "13.0.96", "9.0", "550.54", "driver 580", "older"),
        ("2.13.0+cpu", None, "9.0", "580.65", "without CUDA", None),
        ("2.3.0a0+6ddf5cf.nv24.4", None, "9.0", "580.65", None, None),
    ],
)
def test_a_build_is_held_against_the_gpu(torch, runtime, capability, driver, complaint, wanted):
    versions = {"torch": torch, **({"nvidia-cuda-runtime-cu12": runtime} if runtime else {})}
    found = mismatch(versions, Gpu("GPU-1", "Card", driver, capability))
    assert (complaint in found.reason and found.wanted == wanted) if complaint else found is None


def test_on_arm_a_release_without_cuda_libraries_is_a_cpu_build(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert mismatch({"torch": "2.8.0"}, OLD_DRIVER).wanted == "newer"
    assert mismatch({"numpy": "2.0.0"}, OLD_DRIVER) is None


@pytest.fixture
def held(index, chooser):
    """What is held under a release of toy. Each year has its own torch, numpy and helper."""
    for year, torch, cuda in [(2023, "2.1", "12.1"), (2025, "2.8", "12.8"), (2026, "2.11", "13.0")]:
        day = f"{year}-01-01"
        index.release("nvidia-cuda-runtime", cuda, "", day=day)
        index.release("torch", torch, "", [f"nvidia-cuda-runtime=={cuda}"], day=day)
        for name in ("toy", "helper", "numpy", "setuptools"):
            index.release(name, str(year), "", day=day)

    def versions(year, gpu):
        choosing = chooser("torch", "numpy", "helper", gpu=gpu)
        stack = choosing.for_release("toy", choosing.index.release("toy", year))
        return stack.describe().partition(", ")[2]

    return versions


def test_a_new_card_moves_torch_and_numpy_forward_and_nothing_else(held):
    assert held("2023", BLACKWELL).startswith(
        "helper 2023, numpy 2025, torch 2.8 (chosen for the GPU: torch 2.1 is built for CUDA 12.1"
    )


def test_an_old_driver_moves_them_back(held):
    assert held("2026", OLD_DRIVER).startswith("helper 2026, numpy 2025, torch 2.8 (")


def test_a_dry_run_refuses_a_pinned_torch_and_names_one_that_would_do(
    held, bisect_toy, tmp_path, monkeypatch
):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU-1, B200, 575.57, 10.0'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    done = bisect_toy("2023", "2025", "--dry-run", "--with", "torch==2.1")
    assert done.code == 5
    assert "needs 12.8" in done.stderr
    assert "--with torch==2.8" in done.stderr
