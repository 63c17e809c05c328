import json
import os

from lossbisect.commands.doctor import doctor


def test_finds_the_gpu_and_warns_of_a_torch_that_does_not_suit_it(
    index, cli, tmp_path, monkeypatch
):
    fake = tmp_path / "bin" / "nvidia-smi"
    fake.parent.mkdir()
    fake.write_text("#!/bin/sh\necho 'GPU-1, NVIDIA H100, 535.104.05, 9.0'\n")
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{fake.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    index.release("transformers", "1.0", "")
    index.release("nvidia-cuda-runtime-cu11", "11.7.99", "")
    index.release("torch", "2.0.1", "", ["nvidia-cuda-runtime-cu11"])
    done = cli("doctor", "--with", "torch==2.0.1")
    assert done.code == 0
    for fact in ("cuda:0 NVIDIA H100", "535.104.05", "with upload times", "needs 11.8", "GB free"):
        assert fact in done.stdout
    assert json.loads(cli("doctor", "--json").stdout)["facts"]["driver"] == "535.104.05"


def test_reports_an_index_without_upload_times_and_one_that_is_down(index):
    index.release("transformers", "1.0", "")
    index.gives_upload_times = False
    assert "without upload times" in doctor().facts["index"]
    index.failing_with = 503
    assert "not reachable" in doctor().facts["index"]
