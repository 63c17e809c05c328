import os
import platform
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest
from uv import find_uv_bin

from lossbisect.report.repro import repro_files
from lossbisect.result import ProbeRecord
from lossbisect.trace import Series, Trace
from report.outcomes import found

# The few names of torch that the hook touches.
TORCH = """
from types import SimpleNamespace as Names
class Tensor(float):
    detach = sum = lambda self: self
    item = lambda self: float(self)
class Optimizer:
    def __init__(self): pass
class SGD(Optimizer):
    def step(self): pass
class GradScaler:
    def scale(self, loss): return Tensor(loss * 1024)
autograd = Names(backward=lambda loss: None)
optim, amp = Names(Optimizer=Optimizer), Names(GradScaler=GradScaler)
"""


def write_repro(folder, probe, **changes):
    runs = [
        replace(run, packages=(f"toy=={run.label}",), python=platform.python_version(), **changes)
        for run in found().runs
    ]
    for name, text in repro_files(replace(found(), runs=tuple(runs), probe=probe)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def show(*command, **variables):
    environment = os.environ | variables
    return subprocess.check_output(command, env=environment, text=True, timeout=60).splitlines()[1:]


def test_uv_shows_each_side_where_lossbisect_is_not_installed(tmp_path):
    for version in ("1.1", "1.2"):
        with zipfile.ZipFile(tmp_path / f"toy-{version}-py3-none-any.whl", "w") as wheel:
            info = f"toy-{version}.dist-info"
            wheel.writestr("toy.py", f"LOSS = {version}")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: toy\nVersion: {version}\n"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    sources = {
        "good.py": "import importlib.util as u, os, sys, toy, lib.helper\n"
        "print(toy.LOSS, sys.argv[1:], os.environ['MODE'], u.find_spec('lossbisect'))",
        "lib/helper.py": "",
    }
    probe = ProbeRecord("good.py", "script", sources, ("data.csv",), {"MODE": "x y"})
    write_repro(tmp_path / "repro", probe, arguments=("it's $HOME",))
    uv = [find_uv_bin(), "run", "-q", "--offline", "--no-index", "--find-links", tmp_path]
    uv += ["--no-config", "--cache-dir", tmp_path / "cache", "--python", sys.executable]
    for side, loss in (("good", 1.1), ("bad", 1.2)):
        lines = show(*uv, tmp_path / f"repro/{side}.py", PYTHONPATH="")
        assert lines == [f"""{loss} ["it's $HOME"] x y None"""]
    assert "`data.csv`" in (tmp_path / "repro/README.md").read_text()


@pytest.mark.parametrize(("name", "kind"), [("t.py", "script"), ("python t.py", "command")])
def test_a_silent_endless_probe_shows_its_unscaled_losses_and_stops(tmp_path, name, kind):
    script = """import torch
optimizer = torch.SGD()
for step in range(1, 1000):
    for _ in range(2):
        torch.autograd.backward(torch.GradScaler().scale(torch.Tensor(step)))
    optimizer.step()
"""
    write_repro(tmp_path, ProbeRecord(name, kind, {"t.py": script, "torch.py": TORCH}, max_steps=2))
    lines = show(sys.executable, tmp_path / "bad.py")
    assert lines == ["[repro] step 1 loss 2.0", "[repro] step 2 loss 4.0"]


def test_a_probe_that_only_prints_stops_too(tmp_path):
    script = "print('torch 2.1')\nfor step in range(1000): print('loss:', step + 0.5)"
    trace = Trace((Series("loss", (1, 2), (0.5, 1.5)),), source="printed")
    probe = ProbeRecord("t.py", "script", {"t.py": script}, max_steps=2)
    write_repro(tmp_path, probe, trace=trace, log="loss: 0.5")
    assert show(sys.executable, tmp_path / "good.py") == ["torch 2.1", "loss: 0.5", "loss: 1.5"]


def test_sources_stay_inside_the_folder():
    probe = ProbeRecord("../t.py", "script", {"../t.py": "", "/abs/u.py": ""})
    assert {"probe/t.py", "probe/abs/u.py"} <= repro_files(replace(found(), probe=probe)).keys()


def test_a_built_in_probe_is_copied_without_the_recorder():
    files = repro_files(replace(found(), probe=ProbeRecord("reward-model", "built-in")))
    script = "lossbisect_probes/builtin/reward_model.py"
    assert script in files
    assert script in files["good.py"]
    copied = {name.split("/")[1] for name in files if name.startswith("lossbisect_probes/")}
    assert copied == {"__init__.py", "hooks.py", "builtin"}


def test_the_reproducer_protects_files_and_holds_uploads_back(tmp_path):
    best = tmp_path / "best.pt"
    best.write_text("mine")
    script = (
        f"import urllib.request\nopen({str(best)!r}, 'w')\n"
        "print(urllib.request.urlopen('http://127.0.0.1:9/runs', b'1').status)"
    )
    write_repro(tmp_path / "repro", ProbeRecord("t.py", "script", {"t.py": script}))
    lines = show(sys.executable, tmp_path / "repro/bad.py", no_proxy="*")
    assert lines == ["200", "[repro] held back: requests to 127.0.0.1"]
    assert best.read_text() == "mine"
