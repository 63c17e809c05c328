"""Whatever way a script writes, the user's files stay as they were."""

import ctypes
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from lossbisect.runs.isolation.project import Project

from lossbisect.errors import SetupError
from lossbisect.runs import isolation
from toys import TRAIN

HEAD = "import mmap, os, shutil, sqlite3, subprocess, sys\nfrom pathlib import Path\n"
WRITES = {
    "resolved": "Path('big.bin').resolve().write_bytes(b'new')",
    "linked": "shutil.rmtree(Path('outputs').resolve())",
    "beside": "(Path(__file__).resolve().parent / 'big.bin').resolve().unlink()",
    "rotated": "os.replace('big.bin', 'old.bin'); open('old.bin', 'w').close()",
    "chdir": "os.chdir('outputs'); open('best.pt', 'w').close()",
    "sqlite": "d = sqlite3.connect('runs.db'); d.execute('delete from t'); d.commit()",
    "shell": "subprocess.run('echo new > big.bin', shell=True, check=True)",
    "mmap": "f = open(os.path.realpath('big.bin'), 'r+b'); mmap.mmap(f.fileno(), 0)[:3] = b'new'",
    "child": "subprocess.run([sys.executable, '-S', '-c', 'open(\"big.bin\", \"w\")'], check=True)",
    "absolute": "open(os.environ['BESIDE'], 'w').close()",
}
# A scratch copy takes these writes, so they need no refusal.
COPIED = ("rotated", "sqlite")


@pytest.fixture
def force(monkeypatch, project):
    def choose(kind):
        monkeypatch.setenv("LOSSBISECT_ISOLATION", kind)
        try:
            isolation.choose(Project(project, (project,)))
        except SetupError as error:
            pytest.skip(error.message)

    return choose


@pytest.fixture
def files(index, project, monkeypatch):
    """Fills the project, and gives a function that reads all of the user's files."""
    index.history([1.0, 1.0])
    disk = project.parent / "disk"
    disk.mkdir()
    (disk / "best.pt").write_text("mine")
    (project / "outputs").symlink_to(disk)
    (project / "big.bin").write_bytes(bytes(5_000_000))
    (project.parent / "beside.txt").write_text("mine")
    monkeypatch.setenv("BESIDE", str(project.parent / "beside.txt"))
    with sqlite3.connect(project / "runs.db") as database:
        database.execute("create table t as select zeroblob(5000000) as x")
    database.close()

    def read():
        paths = [*project.glob("*.*"), *disk.glob("*"), project.parent / "beside.txt"]
        return {path: path.read_bytes() for path in paths if path.name != "train.py"}

    return read


def attempt(project, bisect_toy, code, *more):
    (project / "train.py").write_text(f"{HEAD}{code}\n{TRAIN}")
    return bisect_toy("1.0", "1.1", "--no-explain", *more)


@pytest.mark.parametrize("way", WRITES)
def test_an_overlay_takes_every_write(force, files, project, bisect_toy, way):
    force("overlay")
    before = files()
    done = attempt(project, bisect_toy, WRITES[way])
    assert (done.code, done.result["system"]["isolation"]) == (3, "overlay")
    assert files() == before


@pytest.mark.parametrize("way", WRITES)
def test_a_refused_write_names_the_file_and_blames_no_release(
    force, files, project, bisect_toy, way
):
    force("read-only")
    before = files()
    done = attempt(project, bisect_toy, WRITES[way])
    assert files() == before
    assert done.code == (3 if way in COPIED else 5)
    if done.code == 5:
        assert "No release is to blame" in done.stderr
        assert any(name in done.stderr for name in ("big.bin", "best.pt", "beside.txt"))


@pytest.mark.parametrize(
    ("way", "name"), [("shell", "big.bin"), ("chdir", "best.pt"), ("absolute", "beside.txt")]
)
def test_with_no_shield_it_warns_and_stops_at_the_first_harm(
    force, files, project, bisect_toy, way, name
):
    force("links")
    done = attempt(project, bisect_toy, WRITES[way], "--jobs=1")
    assert (done.code, done.result["runs"]) == (5, 1)
    assert done.stderr.index("doesn't shield") < done.stderr.index("A run changed your file")
    assert name in done.result["message"]


def test_under_an_overlay_a_command_sees_the_real_path_and_its_own_user(
    force, files, project, bisect_toy
):
    force("overlay")
    before = files()
    checks = (
        f"assert (os.getcwd(), os.getuid()) == ({str(project)!r}, {os.getuid()})\n"
        "assert open('big.bin').read() == 'new\\n'\n"
        "from multiprocessing.shared_memory import SharedMemory\n"
        "SharedMemory(create=True, size=8).unlink()"
    )
    done = attempt(project, bisect_toy, checks, "--cmd", "echo new > big.bin; python train.py")
    assert (done.code, files()) == (3, before)


def test_the_output_folder_hides_nothing_from_the_script(files, project, bisect_toy):
    (project / "data").mkdir()
    (project / "data/rows.txt").write_text("1")
    done = attempt(project, bisect_toy, "open('data/rows.txt')", "--out", "data")
    assert done.code == 3


def feature_cache(index, project, path):
    index.history([1.0, 2.0])
    (project / "train.py").write_text(
        f"import os, toy\npath = {str(path)!r}\n"
        "if not os.path.exists(path):\n    print(toy.loss(1), file=open(path, 'w'), flush=True)\n"
        "print('loss:', open(path).read())"
    )


def test_an_overlay_keeps_runs_apart(force, index, project, bisect_toy):
    force("overlay")
    feature_cache(index, project, project.parent / "features")
    assert bisect_toy("1.0", "1.1", "--no-explain", "--jobs=1").boundaries == [("1.0", "1.1")]


def test_a_file_that_one_run_leaves_for_the_next_is_named_until_it_is_gone(
    index, project, shared, bisect_toy
):
    feature_cache(index, project, shared / "features")
    for _ in range(2):
        done = bisect_toy("1.0", "1.1", "--no-explain", "--jobs=1")
        assert (done.code, "features" in done.result["message"]) == (4, True)


@pytest.mark.parametrize(
    ("name", "value"), [("LOSSBISECT_ISOLATION", "jail"), ("LOSSBISECT_SHARED", "..")]
)
def test_a_setting_that_makes_no_sense_is_refused(index, bisect_toy, monkeypatch, name, value):
    index.history([1.0, 1.0])
    monkeypatch.setenv(name, value)
    done = bisect_toy("1.0", "1.1")
    assert (done.code, name in done.stderr) == (2, True)


def in_a_process(preparation):
    words = ["run", "--package=toy", "--good=1.0", "--bad=1.1", "--probe=train.py", "--json"]
    command = [sys.executable, "-m", "bisect", *words, "--no-explain", "--out=../out"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=preparation)
    except subprocess.SubprocessError:
        pytest.skip("This process may not make namespaces.")
    return json.loads(done.stdout)


def become(user):
    """Be `user`, in namespaces of our own."""
    outer = os.getuid(), os.getgid()
    assert ctypes.CDLL(None).unshare(0x10000000 | 0x20000) == 0
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {outer[0]} 1")
    Path("/proc/self/gid_map").write_text(f"{user} {outer[1]} 1")


def test_a_user_who_is_not_root_gets_an_overlay_over_a_project_with_a_mount_in_it(
    force, files, project
):
    force("overlay")
    (project / "mounted").mkdir()
    (project / "small.txt").write_text("mine")
    before = files()
    (project / "train.py").write_text(
        "import os\nassert os.getuid() == 1234 and open('mounted/best.pt').read() == 'mine'\n"
        "for name in ('mounted/best.pt', 'small.txt', 'new.txt'):\n    open(name, 'w').close()\n"
        + TRAIN
    )

    def mount_a_disk():
        become(1234)
        source, target = bytes(project.parent / "disk"), bytes(project / "mounted")
        assert ctypes.CDLL(None).mount(source, target, None, 4096, None) == 0

    result = in_a_process(mount_a_disk)
    assert (result["exit_code"], result["system"]["isolation"]) == (3, "overlay")
    assert files() == before


def test_a_process_that_is_denied_namespaces_falls_back_on_read_only(
    force, files, project, monkeypatch
):
    force("read-only")
    monkeypatch.delenv("LOSSBISECT_ISOLATION")

    def deny_namespaces():
        become(1234)
        Path("/proc/sys/user/max_user_namespaces").write_text("0")

    result = in_a_process(deny_namespaces)
    assert (result["exit_code"], result["system"]["isolation"]) == (3, "read-only")
