"""Whatever way a script writes, the user's files stay as they were."""

import ctypes
import json
import os
import socketserver
import sqlite3
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from lossbisect.cache import Cache
from lossbisect.errors import Inconclusive, SetupError
from lossbisect.runs.isolation.choice import best_way
from lossbisect.runs.isolation.leftovers import Leftovers, Use
from lossbisect_probes import protection
from lossbisect_probes.shield import kernel, mounts, ways
from lossbisect_probes.shield.project import Project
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
            best_way(Project(project, (project,)))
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


@pytest.fixture
def only_landlock(force, monkeypatch):
    """As in a container, which allows no mounts."""
    monkeypatch.setitem(ways.WAYS, "mounts", "not here")
    force("read-only")


@pytest.mark.parametrize(
    ("by", "way"),
    [*(("Landlock", way) for way in WRITES), ("mounts", "absolute"), ("mounts", "sqlite")],
)
def test_a_refused_write_names_the_file_and_blames_no_release(
    force, files, project, bisect_toy, way, by, request
):
    force("read-only") if by == "mounts" else request.getfixturevalue("only_landlock")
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


def test_runs_that_agree_through_a_shared_file_show_nothing(index, project, shared, bisect_toy):
    feature_cache(index, project, shared / "features")
    for _ in range(2):
        done = bisect_toy("1.0", "1.1", "--no-explain", "--jobs=1")
        assert (done.code, "features" in done.result["message"]) == (4, True)


@pytest.mark.parametrize("fetch", ["p.write_text('1')", "os.system(f'echo 1 > {p}')"])
def test_a_download_into_a_shared_folder_gives_the_answer_at_once(
    index, project, shared, bisect_toy, fetch
):
    index.history([1.0, 2.0])
    code = f"p = Path({str(shared / 'rows')!r})\np.exists() or {fetch}\np.read_text()"
    done = attempt(project, bisect_toy, code, "--jobs=2")
    assert done.boundaries == [("1.0", "1.1")]
    assert "rows" in " ".join(done.result["notes"])


def test_a_state_that_runs_hand_on_accuses_nobody(index, project, shared, bisect_toy):
    index.history([1.0, 1.0])
    (shared / "count").write_text("1")
    code = f"p = Path({str(shared / 'count')!r})\np.write_text(p.read_text() + '1')"
    done = attempt(project, bisect_toy, f"{code}\nprint('loss:', p.read_text())", "--jobs=1")
    assert (done.code, "count" in done.result["message"]) == (4, True)


def test_the_advice_spares_a_file_that_another_job_writes(tmp_path):
    leftovers = Leftovers(Cache(tmp_path / "cache"), search_began=0)
    (tmp_path / "labels").write_text("row")
    with pytest.raises(Inconclusive, match="changed during the search") as raised:
        leftovers.check(Use(0, [str(tmp_path / "labels")], (), (), can_write=lambda path: False))
    assert "delete" not in str(raised.value).lower()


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
    assert result["system"]["unprotected"] == "/dev/shm"
    assert "/dev/shm" in " ".join(result["notes"])


def test_with_no_way_to_shield_a_script_runs_only_if_asked(index, project, bisect_toy, monkeypatch):
    index.history([1.0, 2.0])
    monkeypatch.setattr(ways, "_obstacle", lambda *arguments: "it needs Linux")
    done = attempt(project, bisect_toy, f"open({str(project / 'ran')!r}, 'w')")
    assert (done.code, (project / "ran").exists()) == (5, False)
    assert "LOSSBISECT_ISOLATION=links lossbisect run --out out --package toy" in done.stderr


@pytest.mark.parametrize("variable", ["TORCH_HOME", "HF_HOME", "HF_HUB_CACHE"])
def test_only_the_downloads_in_a_cache_folder_are_shared(
    force, index, project, bisect_toy, monkeypatch, variable
):
    force("overlay")
    index.history([1.0, 1.0])
    disk = project.parent / "disk"
    (disk / "run1").mkdir(parents=True)
    (disk / "run1/best.pt").write_text("mine")
    monkeypatch.setenv(variable, str(disk))
    download = disk / ("hub/weights" if "HOME" in variable else "models--a--b/weights")
    code = (
        f"download = Path({str(download)!r})\n"
        "download.parent.mkdir(exist_ok=True); download.exists() or download.write_text('1')\n"
        f"open({str(disk / 'run1/best.pt')!r}, 'w'); open({str(disk / 'new.pt')!r}, 'w')"
    )
    assert attempt(project, bisect_toy, code).code == 3
    assert (download.read_text(), (disk / "run1/best.pt").read_text()) == ("1", "mine")
    assert not (disk / "new.pt").exists()


def test_no_script_saves_over_a_download(index, project, bisect_toy, monkeypatch):
    index.history([1.0, 1.0])
    monkeypatch.setenv("HF_HOME", str(project.parent))
    blob = project.parent / "hub/models--a--b/blobs/1"
    blob.parent.mkdir(parents=True)
    blob.write_text("mine")
    (project / "model.bin").symlink_to(blob)
    done = attempt(project, bisect_toy, "open(os.path.realpath('model.bin'), 'w')")
    assert (done.code, "No release is to blame" in done.stderr) == (5, True)
    assert blob.read_text() == "mine"


@pytest.mark.parametrize("kind", ["overlay", "read-only"])
def test_saving_by_renaming_works(force, files, project, bisect_toy, kind):
    force(kind)
    before = files()
    code = (
        "import tempfile\nfolder = Path(tempfile.mkdtemp())\n(folder / 'a').write_text('new')\n"
        "(folder / 'b').write_text('new'); (folder / 'a').replace('big.bin')\n"
        "os.rename(folder, 'checkpoint')\n"
        "assert open('big.bin').read() == open('checkpoint/b').read() and not folder.exists()"
    )
    assert (attempt(project, bisect_toy, code).code, files()) == (3, before)


def test_a_failure_that_only_sounds_like_a_refusal_is_the_releases_own(
    force, index, project, bisect_toy
):
    force("read-only")
    index.history([1.0, "raise RuntimeError('File model.pt cannot be opened.')"])
    done = attempt(project, bisect_toy, "", "--symptom=failure")
    assert done.boundaries == [("1.0", "1.1")]


@pytest.mark.parametrize("by", ["overlay", "Landlock"])
def test_a_script_that_a_daemon_starts_is_ended_before_its_first_line(
    force, files, project, bisect_toy, by, request
):
    force("overlay") if by == "overlay" else request.getfixturevalue("only_landlock")
    before = files()

    class Daemon(socketserver.StreamRequestHandler):
        def handle(self):
            variables = json.loads(self.rfile.readline())
            done = subprocess.run(["python", "train.py"], env=variables, capture_output=True)
            self.wfile.write(done.stdout + done.stderr)

    with socketserver.TCPServer(("127.0.0.1", 0), Daemon) as daemon:
        threading.Thread(target=daemon.serve_forever, args=(0.01,), daemon=True).start()
        (project / "submit").write_text(
            f"import json, os, socket\nline = socket.create_connection({daemon.server_address})\n"
            "line.sendall(json.dumps(dict(os.environ)).encode() + b'\\n')\n"
            "print(line.makefile().read())"
        )
        done = attempt(project, bisect_toy, WRITES["absolute"], "--cmd", "python submit")
        daemon.shutdown()
    assert (done.code, files()) == (5, before)
    assert "have it start lossbisect instead" in done.stderr


def test_a_known_launcher_is_refused_before_anything_runs(force, files, project, bisect_toy):
    force("overlay")
    done = attempt(project, bisect_toy, "", "--cmd", "cd . && A=1 srun -n1 python train.py")
    assert (done.code, "Leave srun out of --cmd" in done.stderr) == (2, True)


def test_a_child_with_its_own_session_and_variables_ends_with_the_run(
    index, project, shared, bisect_toy
):
    index.history([1.0, 1.0])
    code = (
        "pid = os.posix_spawnp('sleep', ['sleep', '60'], {}, setsid=True)\n"
        f"open(f'{shared}/{{pid}}', 'w')"
    )
    assert attempt(project, bisect_toy, code).code == 3
    children = [int(file.name) for file in shared.iterdir()]
    alive = (p for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie")
    assert children and not [process for process in alive if process.pid in children]


def under(way, project, code):
    """What the code prints in that shield, without a search around it."""
    with tempfile.TemporaryDirectory(dir=project.parent) as scratch:
        shield = ways.prepare(way, Project(project, (project,)), Path(scratch), ())
        variables = protection.variables_for(shield, os.environ, allow_uploads=False)
        command = shield.launching([sys.executable, "-c", f"{HEAD}{code}"])
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
    return done.stdout + done.stderr, shield


@pytest.mark.parametrize("top", ["/var/tmp", "/dev/shm"])
@pytest.mark.parametrize("way", ["layers", "mounts"])
def test_the_systems_scratch_folders_are_read_but_not_changed(force, project, top, way):
    force("overlay")
    with tempfile.TemporaryDirectory(dir=top) as folder:
        best = Path(folder, "best.pt")
        best.write_text("mine")
        code = f"p = Path({str(best)!r})\np.write_text(p.read_text() * 2)\nprint(p.read_text())\n"
        printed, shield = under(way, project, f"{code}open({folder!r} + '.new', 'w')")
        assert (printed, shield.unprotected) == ("minemine\n", ())
        assert (best.read_text(), os.path.exists(f"{folder}.new")) == ("mine", False)


def test_a_new_top_level_folder_is_thrown_away(force, project):
    force("overlay")
    folder = f"/outputs-{os.getpid()}"
    assert under("layers", project, f"os.mkdir({folder!r})")[0] == ""
    assert not os.path.exists(folder)


def pretend_mounted(monkeypatch, point, kind):
    table = mounts.mount_table() | {point: kind}
    monkeypatch.setattr(mounts, "mount_table", lambda: table)


@pytest.mark.parametrize("kind", ["lustre", "autofs", "above a mount"])
def test_a_folder_that_takes_no_layer_is_write_protected(force, project, monkeypatch, kind):
    force("overlay")
    disk = project.parent / "disk"
    for number in range(300):
        (disk / str(number)).mkdir(parents=True)
    (disk / "1/best.pt").write_text("mine")
    point = disk / "0" if kind == "above a mount" else disk
    pretend_mounted(monkeypatch, point, kind)
    code = f"open('new', 'w')\np = Path('{disk}/1/best.pt')\nprint(p.read_text())\np.unlink()"
    printed, _ = under("layers", project, code)
    assert printed.startswith("mine") and "Read-only file system" in printed


def test_a_project_on_a_parallel_file_system_is_never_layered(force, project, monkeypatch):
    force("overlay")
    pretend_mounted(monkeypatch, project, "gpfs")
    assert ways.choose("auto", Project(project, (project,))) == ("mounts", "")


def test_an_automounted_tree_is_named_where_landlock_cannot_help(force, project, monkeypatch):
    force("overlay")
    monkeypatch.setattr(kernel, "landlock_version", lambda: 0)
    pretend_mounted(monkeypatch, Path("/net"), "autofs")
    assert under("layers", project, "")[1].unprotected == (Path("/net"),)


@pytest.mark.parametrize("change", ["os.truncate(p, 0)", "os.chmod(p, 0)", "os.utime(p, (0, 0))"])
def test_what_landlock_lets_through_is_refused_too(only_landlock, project, change):
    mine = project / "train.py"
    before = mine.stat()
    assert "Permission denied" in under("Landlock", project, f"p = {str(mine)!r}\n{change}")[0]
    assert mine.stat().st_ctime_ns == before.st_ctime_ns
