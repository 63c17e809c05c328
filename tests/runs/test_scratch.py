"""Where runs write, and two runs that want one port."""

import shutil
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from lossbisect.cache import Cache
from lossbisect.runs.scratch import roomiest_disk
from toys import TRAIN


@pytest.mark.parametrize(
    ("kind", "is_set", "chosen"),
    [("tmpfs", True, "cache/drafts"), ("xfs", True, "tmp"), ("xfs", False, "cache/drafts")],
)
def test_runs_write_to_the_roomiest_disk_and_never_to_memory(
    tmp_path, monkeypatch, kind, is_set, chosen
):
    (tmp_path / "tmp").mkdir()
    kinds = {"/": "ext4", tmp_path / "tmp": kind}
    mounts = [SimpleNamespace(mountpoint=point, fstype=name) for point, name in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(free=10**12 * (path.name == "drafts"))
    )
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    if not is_set:
        monkeypatch.delenv("TMPDIR")
    assert roomiest_disk(Cache(tmp_path / "cache")) == tmp_path / chosen


@pytest.fixture
def releases(index):
    index.history([1.0, 2.0])


def test_under_a_long_tmpdir_workers_can_make_their_sockets(
    releases, project, bisect_toy, shared, tmp_path, monkeypatch
):
    (long := tmp_path / ("t" * 60)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    monkeypatch.setattr(tempfile, "tempdir", None)
    listen = "import os, multiprocessing.connection as c\nc.Listener(family='AF_UNIX').close()\n"
    tell = f"open({str(shared / 'seen')!r}, 'w').write(os.environ['TMPDIR'])\n"
    (project / "train.py").write_text(listen + tell + TRAIN)
    assert bisect_toy("1.0", "1.1", "--no-explain").boundaries == [("1.0", "1.1")]
    assert not Path((shared / "seen").read_text()).parents[1].is_symlink()
    assert not list(long.iterdir())


def test_runs_that_want_the_same_port_take_turns(releases, project, bisect_toy):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
    hold = f"import socket, time\nserver = socket.create_server({address})\ntime.sleep(0.5)\n"
    (project / "train.py").write_text(hold + TRAIN)
    done = bisect_toy("1.0", "1.1", "--no-explain", "--jobs", "2")
    assert (done.code, done.boundaries) == (0, [("1.0", "1.1")])
