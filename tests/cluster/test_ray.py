"""The command line against real Ray nodes on the loopback address."""

import contextlib
import importlib.util
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import lossbisect_probes
from repos import ToyRepo
from toys import TRAIN, Done, ToyIndex, scaled

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra"),
]

SCAN = ("scan", "--package", "toy", "--from", "1.0", "--to", "1.4", "--no-explain")
ENDS = ("run", "--package", "toy", "--good", "1.1", "--bad", "1.2")
CHANGES = [("1.1", "1.2"), ("1.3", "1.4")]
# While the first argument's folder is there, one run stalls and leaves its node and pid in it.
STALLING = f"""
import os, sys, time
try:
    os.rename(sys.argv[1], sys.argv[1] + "-taken")
except FileNotFoundError:
    pass
else:
    node = os.environ["LOSSBISECT_CACHE_DIR"].rpartition("-")[2]
    os.mkdir(f"{{sys.argv[1]}}-taken/{{node}}-{{os.getpid()}}")
    time.sleep(300)
{TRAIN}"""


class Cluster:
    def __init__(self, folder, variables, temporary):
        self.folder, self.variables, self.added = folder, variables, 0
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("two_nodes.py"), folder, temporary],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")
        self.alive, self.members = set(), set()

    def close(self):
        self._note_members()
        self.process.communicate()
        # Ray's agents can outlive a head that was killed.
        for member in self.members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()

    def _note_members(self):
        self.members.update(psutil.Process(self.process.pid).children(recursive=True))

    def _tell(self, command):
        self._note_members()
        print(command, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"

    def fill(self):
        while len(self.alive) < 2:
            self._tell("add")
            self.alive.add(self.added)
            self.added += 1

    def kill(self, node):
        self._tell(f"kill {node}")
        self.alive.discard(node)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    index = ToyIndex(folder / "wheels")
    source = "def scale():\n    return {}\ndef loss(step):\n    return scale() / (step + 0.3)\n"
    index.history([source.format(scale) for scale in (1.0, 1.0, 2.0, 2.0, 3.0)])
    dropped = ("UV_", "RAY_", "CUDA_", "OMP_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    variables |= {"UV_DEFAULT_INDEX": index.url, "UV_NO_CONFIG": "1"}
    variables |= {"UV_PYTHON_DOWNLOADS": "never", "UV_CACHE_DIR": str(folder / "uv")}
    variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    (folder / "shared").mkdir()
    variables["LOSSBISECT_SHARED"] = str(folder / "shared")
    # No machine has this GPU, so the nodes' are logical wherever the tests run.
    variables["CUDA_VISIBLE_DEVICES"] = "99"
    # Short, since Ray's sockets lie there.
    with contextlib.closing(index), tempfile.TemporaryDirectory(prefix="ray-") as temporary:
        cluster = Cluster(folder, variables, temporary)
        with contextlib.closing(cluster):
            yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.fill()
    return shared_cluster


@pytest.fixture
def start(cluster, project, tmp_path):
    """Starts the command line in a process of its own, and returns it with a way to await it."""
    processes = []

    def begin(command, *words, on=None, **variables):
        on = ("--executor", "ray", "--address", cluster.address) if on is None else on
        probe = () if "--cmd" in words else ("--probe", "train.py")
        process = subprocess.Popen(
            [sys.executable, "-m", "lossbisect", command, "--out", "out", *on, *probe, *words],
            env={**cluster.variables, "LOSSBISECT_CACHE_DIR": str(tmp_path / "cache"), **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell's background job, such as this pytest may be, ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)

        def finish():
            stdout, stderr = process.communicate(timeout=240)
            return Done(process.returncode, stdout, stderr, project / "out")

        return process, finish

    yield begin
    for process in processes:
        process.kill()


@pytest.fixture
def call(start):
    return lambda *words, **more: start(*words, **more)[1]()


@pytest.fixture
def stalled(start, project, cluster):
    """A scan, and the node and pid of the one run that stalls in it: a grandchild of the worker."""
    (project / "train.py").write_text(STALLING)
    gate = Path(tempfile.mkdtemp(dir=cluster.folder / "shared"))
    process, finish = start(*SCAN, "--cmd", f"python train.py {gate} && true")
    mark = eventually(lambda: next(gate.parent.glob(f"{gate.name}-taken/*"), None))
    return process, finish, *map(int, mark.name.split("-"))


def eventually(check):
    for _ in range(1200):
        if found := check():
            return found
        time.sleep(0.05)
    raise AssertionError("It never happened.")


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_two_nodes_scan_as_this_machine_does(call, cluster, project, tmp_path):
    (project / "train.py").write_text(
        f"{TRAIN}\nimport importlib.util, os\n"
        "assert not importlib.util.find_spec('ray')\n"
        "print('cache', os.environ['LOSSBISECT_CACHE_DIR'])\n"
        "print('leaks', [k for k, v in os.environ.items() if 'RAY_' in k or '/ray/' in v])\n"
    )
    # The printed text names the node, and so differs by chance.
    remote = call(*SCAN, "--metric=loss")
    assert (remote.code, remote.boundaries) == (0, CHANGES), remote.stderr
    assert "only logical, so the probes run on the CPU" in remote.stderr
    assert "Using 2 of 2 Ray nodes" in remote.stderr
    logs = [file.read_text() for file in remote.out.glob("runs/*/log.txt")]
    assert all("leaks []" in log for log in logs)
    for node in cluster.alive:
        assert any(f"node-{node}" in log for log in logs)
    assert not list((tmp_path / "cache" / "environments").iterdir())
    changes, table = remote.result["changes"], (remote.out / "divergence.csv").read_text()
    local = call(*SCAN, "--metric=loss", on=())
    assert local.result["runs"] > 0
    assert local.result["changes"] == changes
    assert (local.out / "divergence.csv").read_text() == table


@pytest.mark.slow
def test_stored_runs_hold_until_a_file_or_variable_that_they_read_changes(call, project):
    (project / "shift.txt").write_text("1")
    (project / "train.py").write_text(
        "import os, sys, toy\n"
        "shift = float(open(sys.argv[1]).read()) + float(os.environ.get('SHIFT', 0))\n"
        "assert not os.path.samefile(sys.argv[1], bytes.fromhex(sys.argv[2]))\n"
        "print('step 1 loss:', toy.scale() + shift)\n"
    )

    def good_loss(shift):
        file = project / "shift.txt"
        done = call(*ENDS, "--no-explain", "--", file, bytes(file).hex(), SHIFT=shift)
        assert done.code == 0, done.stderr
        row = (done.out / "divergence.csv").read_text().splitlines()[1].split(",")
        return float(row[8]), done.result["runs"] > 2

    assert good_loss("10") == (12, True)
    assert good_loss("10") == (12, False)
    assert good_loss("20") == (22, True)
    (project / "shift.txt").write_text("2")
    assert good_loss("20") == (23, True)


@pytest.mark.slow
def test_finds_the_commit_and_the_function(call, tmp_path):
    toy = ToyRepo(tmp_path / "toy")
    good = toy.commit({toy.module("__init__.py"): scaled(1.0)})
    toy.commit({"README.md": "One.\n"})
    guilty = toy.commit({toy.module("__init__.py"): scaled(2.0)})
    bad = toy.commit({"README.md": "Two.\n"})
    done = call("run", "--package", "toy", "--repo", toy.path, "--good", good, "--bad", bad)
    assert done.code == 0, done.stderr
    assert done.answer["commit"] == guilty
    assert done.answer["functions"] == ["toy/__init__.py::loss"]


def test_cuda_on_logical_gpus_is_an_error(call):
    done = call(*ENDS, "--device", "cuda")
    assert (done.code, "no node of the Ray cluster has" in done.stderr) == (5, True)


def test_nodes_with_other_probes_are_refused(call, tmp_path):
    other = tmp_path / "other" / "lossbisect_probes"
    shutil.copytree(Path(lossbisect_probes.__file__).parent, other)
    (other / "newer.py").touch()
    done = call(*ENDS, PYTHONPATH=str(other.parent))
    assert (done.code, "Install the same lossbisect" in done.stderr) == (5, True), done.stderr


@pytest.mark.slow
def test_a_release_that_nodes_cannot_install_is_untestable(call, tmp_path):
    with contextlib.closing(ToyIndex(tmp_path / "more")) as index:
        index.history([1.0, 1.0, 2.0])
        index.release("toy", "1.1.5", scaled(1.0))
        done = call(*ENDS, "--no-explain", UV_DEFAULT_INDEX=index.url)
    assert (done.code, done.result["changes"][0]["untested"]) == (4, ["1.1.5"]), done.stderr


@pytest.mark.slow
def test_a_port_that_is_not_rays_is_given_up_on(call):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = call(*ENDS, on=("--executor", "ray", "--address", address))
    assert (done.code, "Can't join" in done.stderr) == (5, True), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_remote_probe(stalled, ending):
    process, finish, _, pid = stalled
    process.send_signal(ending)
    assert finish().code == 130
    eventually(lambda: has_ended(pid))


@pytest.mark.slow
def test_waiting_for_a_node_that_other_work_holds_is_announced(stalled, start):
    waiting, finish = start(*SCAN, "--cmd", "python train.py no-gate", "--out", "other")
    assert any("Waiting for Ray node" in line for line in waiting.stderr)
    for process, end in ((waiting, finish), stalled[:2]):
        process.send_signal(signal.SIGINT)
        assert end().code == 130


@pytest.mark.slow
def test_a_node_killed_midway_changes_no_answer(stalled, cluster):
    _, finish, node, pid = stalled
    cluster.kill(node)
    done = finish()
    assert (done.code, done.boundaries) == (0, CHANGES), done.stderr
    assert not any(change["untested"] for change in done.result["changes"])
    assert "was lost on Ray node" in done.stderr
    eventually(lambda: has_ended(pid))


@pytest.mark.slow
def test_losing_every_node_is_trouble_and_no_verdict(stalled, cluster):
    for node in list(cluster.alive):
        cluster.kill(node)
    done = stalled[1]()
    assert (done.code, done.result["status"]) == (5, "error"), done.stderr


@pytest.mark.slow
def test_without_an_address_a_loopback_instance_comes_and_goes(start, tmp_path):
    # Too long for Ray's sockets, as a batch system's often is.
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    process, finish = start(*ENDS, on=("--executor", "ray"), TMPDIR=str(scratch))
    children, hosts = set(), set()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                children.add(child.pid)
                hosts |= {one.laddr.ip for one in child.net_connections() if one.laddr}
        time.sleep(0.3)
    done = finish()
    assert done.answer["functions"] == ["toy/__init__.py::scale"], done.stderr
    assert hosts and hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    eventually(lambda: all(map(has_ended, children)))


# Last, since the cluster doesn't survive it.
@pytest.mark.slow
def test_losing_the_head_is_trouble_and_no_verdict(stalled, cluster):
    cluster.kill("head")
    done = stalled[1]()
    assert (done.code, done.result["status"]) == (5, "error"), done.stderr
