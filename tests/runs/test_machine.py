"""GPUs as nvidia-smi and CUDA_VISIBLE_DEVICES show them."""

import os
import platform

import pytest

from lossbisect.runs import other_gpus
from lossbisect.runs.machine import this_machine, visible_gpus
from lossbisect.runs.slots import Slots

CARDS = "\n".join(f"GPU-{uuid}, A100, 535.1, 8.0" for uuid in ("aa1", "aa2", "bb3"))
LISTING = """GPU 0: A100 (UUID: GPU-aa1)
GPU 1: A100 (UUID: GPU-aa2)
  MIG 3g.20gb     Device  0: (UUID: MIG-large)
  MIG 1g.5gb      Device  1: (UUID: MIG-small1)
  MIG 1g.5gb      Device  2: (UUID: MIG-small2)"""


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(cards=CARDS, cases=""):
        cases += f"-L) echo '{LISTING}';; *) echo '{cards}';;"
        (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\ncase "$1" in {cases} esac\n')
        (tmp_path / "nvidia-smi").chmod(0o755)

    install()
    return install


@pytest.mark.parametrize(
    ("listed", "visible"),
    [
        ("2,0", "GPU-bb3 GPU-aa1"),
        ("0,2,-1,1", "GPU-aa1 GPU-bb3"),
        ("-1,0", ""),
        ("7,0", ""),
        ("", ""),
        ("1,1", "GPU-aa2"),
        ("GPU-b", "GPU-bb3"),
        ("GPU-aa", ""),
        ("MIG-large", "MIG-large"),
        ("MIG-GPU-aa2/1/0", "MIG-GPU-aa2/1/0"),
    ],
)
def test_the_list_of_devices_ends_at_its_first_invalid_entry(
    nvidia_smi, monkeypatch, listed, visible
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert [gpu.uuid for gpu in visible_gpus()] == visible.split()


def test_mig_instances_of_two_sizes_are_not_mixed(nvidia_smi, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-small1,MIG-large,MIG-small2")
    assert [gpu.uuid for gpu in this_machine(jobs=2).gpus] == ["MIG-small1", "MIG-small2"]
    assert this_machine("cuda:0").identity != this_machine("cuda:1").identity


def test_a_driver_too_old_to_tell_the_compute_capability_still_has_its_gpu(nvidia_smi):
    nvidia_smi("GPU-aa1, Tesla T4, 470.82.01", "*compute_cap) exit 2;; ")
    assert [(gpu.name, gpu.capability) for gpu in visible_gpus()] == [("Tesla T4", "unknown")]


def test_a_gpu_without_a_uuid_is_chosen_by_its_index(nvidia_smi):
    nvidia_smi("[N/A], Orin (nvgpu), 540.4.0, [N/A]")
    assert [gpu.handle for gpu in visible_gpus()] == ["0"]


@pytest.mark.parametrize(
    ("listed", "given"), [("GPU-bb3,GPU-aa1", "2,0"), ("MIG-small2,MIG-small1",) * 2]
)
def test_a_run_is_given_numbers_in_nvidia_smis_order_except_for_mig(
    nvidia_smi, monkeypatch, listed, given
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    with Slots(this_machine(gpus_per_run=2), 1).take(False) as slot:
        assert slot.variables["CUDA_VISIBLE_DEVICES"] == given
        assert slot.variables["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


def test_a_run_sees_every_gpu_unless_they_are_to_be_shared_out(nvidia_smi):
    nvidia_smi(f"{CARDS}\nGPU-cc4, T4, 535.1, 7.5")
    whole, shared = this_machine(), this_machine(jobs=3)
    assert whole.device == "cuda (3 x A100, T4, driver 535.1)"
    assert shared.device == "cuda (A100, driver 535.1)"
    assert whole.identity != shared.identity
    assert (Slots(whole, 3).count, Slots(shared, 3).count) == (1, 3)
    with Slots(whole, 1).take(False) as slot:
        assert not [name for name in slot.variables if name.startswith("CUDA")]


@pytest.mark.parametrize(
    ("device", "listed", "named", "given"),
    [
        ("auto", "0,1", "cuda (2 GPU(s)", None),
        ("cuda", None, "cuda (1 GPU(s)", None),
        ("auto", "", "cpu", None),
        ("cpu", "0", "cpu", ""),
    ],
)
def test_without_nvidia_smi_a_card_is_hidden_only_on_request(
    tmp_path, monkeypatch, device, listed, named, given
):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(other_gpus, "_DEVICES", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed or "")
    if listed is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    machine = this_machine(device)
    with Slots(machine, 1).take(False) as slot:
        assert machine.device.startswith(named)
        assert slot.variables.get("CUDA_VISIBLE_DEVICES") == given


@pytest.fixture
def amd(tmp_path, monkeypatch):
    nodes = [
        "simd_count 0\ngfx_target_version 0",
        *["simd_count 416\ngfx_target_version 90010"] * 2,
    ]
    for number, text in enumerate(nodes):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "properties").write_text(text)
    monkeypatch.setattr(other_gpus, "_AMD_DEVICE", tmp_path)
    monkeypatch.setattr(other_gpus, "_AMD_NODES", tmp_path)
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize("device", ["rocm (AMD gfx90a)", "mps (Apple GPU)"])
def test_another_makers_gpu_serves_one_fresh_process_at_a_time(amd, monkeypatch, device):
    if device.startswith("mps"):
        monkeypatch.setattr(platform, "system", lambda: "Darwin")
        monkeypatch.setattr(platform, "machine", lambda: "arm64")
    machine = this_machine()
    slots = Slots(machine, jobs=4)
    assert (machine.device, slots.count) == (device, 1)
    assert machine.identity != this_machine("cpu").identity
    with slots.take(False) as slot:
        assert not slot.may_fork
        assert "CUDA_VISIBLE_DEVICES" not in slot.variables


def test_a_hidden_amd_gpu_is_not_counted(amd, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    assert this_machine().device == "cpu"
