"""Packages that the index can't simply hand over: sources to build, and no network at all."""

import io
import subprocess
import sys
import tarfile
from dataclasses import replace

import pytest

import lossbisect
from lossbisect import Options, SetupError, UsageError
from lossbisect.commands.compare import compare
from lossbisect.commands.repeat import repeat
from toys import scaled, write_wheel

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
# Like DeepSpeed's, it imports torch and a build tool without declaring either.
BACKEND = """
import zipfile, torch
INFO = "fused-2.0.dist-info/"
METADATA = "Metadata-Version: 2.1\\nName: fused\\nVersion: 2.0\\n"

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    import os
    os.mkdir(f"{{folder}}/{{INFO}}")
    open(f"{{folder}}/{{INFO}}METADATA", "w").write(METADATA)
    return INFO[:-1]

def build_wheel(folder, config_settings=None, metadata_directory=None):
    import ninja
    with open({tally!r}, "a") as tally:
        tally.write(torch.version + "\\n")
    with zipfile.ZipFile(folder + "/fused-2.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("fused.py", "built_for = " + torch.version)
        wheel.writestr(INFO + "METADATA", METADATA)
        wheel.writestr(INFO + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(INFO + "RECORD", "")
    return "fused-2.0-py3-none-any.whl"
"""


@pytest.fixture
def tally(index, project, tmp_path):
    """A line for each build of `fused`, whose last wheel is ancient."""
    file, sdist = tmp_path / "builds", index.folder / "fused-2.0.tar.gz"
    texts = {"pyproject.toml": PYPROJECT, "backend.py": BACKEND.format(tally=str(file))}
    with tarfile.open(sdist, "w:gz") as archive:
        for name, text in texts.items():
            entry = tarfile.TarInfo(f"fused-2.0/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    index.add_file("fused", sdist)
    index.release("fused", "0.1", "built_for = 0", day="2020-01-01")
    for name in ("ninja", "packaging", "psutil", "setuptools", "wheel"):
        index.release(name, "1.0", "")
    for version in ("3.1", "3.2"):
        index.release("torch", version, f"version = '{version}'")
    (project / "train.py").write_text("import fused\nprint('step 1 loss:', fused.built_for)")
    return file


@pytest.mark.slow
def test_a_source_package_is_built_once_for_each_torch(index, tally):
    index.release("other", "1.0", "")

    def loss(*held):
        options = Options(probe="train.py", requirements=["fused==2.0", *held], build=["fused"])
        options = replace(options, variables={"PYTHONHASHSEED": "0"})
        return repeat(options, times=2).tables[0].curves[0].good

    assert loss("torch==3.1") == loss("torch==3.1", "other") == (3.1,)
    assert loss("torch==3.2") == (3.2,)
    assert tally.read_text().split() == ["3.1", "3.2"]


@pytest.mark.parametrize("requirement", ["fused", "fused==2.0"])
def test_a_package_without_a_wheel_names_the_option_and_takes_no_ancient_one(tally, requirement):
    with pytest.raises((UsageError, SetupError), match="--build fused"):
        repeat(Options(probe="train.py", requirements=[requirement], python=sys.executable))
    assert not tally.exists()


def test_a_base_and_a_folder_of_wheels_need_no_network(index, project, tmp_path, monkeypatch):
    base, wheels = tmp_path / "base", tmp_path / "carried"
    wheels.mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", base], check=True)
    vendor = write_wheel(tmp_path, "engine", "2.0+vendor", "")
    subprocess.run([sys.executable, "-m", "zipfile", "-e", vendor, *base.glob("lib/*/site-*")])
    for version, scale in (("1.0", 1.0), ("1.1", 1.0), ("1.2", 2.0)):
        write_wheel(wheels, "toy", version, "import engine\n" + scaled(scale), ["engine>=2"])
    index.failing_with = 500
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_FIND_LINKS", str(wheels))
    options = Options(package="toy", probe="train.py", base=str(base), explain=False)
    assert lossbisect.run("1.0", "1.2", options).result.changes[0].last_good == "1.1"

    for name, version in (("old.txt", "1.0"), ("new.txt", "1.2")):
        (project / name).write_text(f"engine==2.0\ntoy=={version}\n")
    assert compare("old.txt", "new.txt", options).result.changes[0].packages == ("toy",)
    held = replace(options, requirements=["engine==2.0", "toy==1.1"])
    assert repeat(held, times=2).result.status == "same"
