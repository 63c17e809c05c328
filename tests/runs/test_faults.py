"""Signals, shared caches and a failing index, with real processes."""

import errno
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from lossbisect.cache import Cache
from toys import TRAIN, scaled

COMMAND = [sys.executable, "-m", "bisect", "run", "--package=toy", "--good=1.0", "--bad=1.5"]
COMMAND += ["--probe=train.py", "--no-explain", "--json"]
HISTORY = [1.0, 1.0, 1.0, 1.0, 2.0, 2.0]


def start(out="out", **popen):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, f"--out={out}"], **pipes, **popen)


def first_bad(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return json.loads(stdout)["changes"][0]["first_bad"]


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("It never happened.")


def ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow_after_the_first
def test_a_search_that_is_ended_leaves_no_probe_and_resumes(index, project, shared, ending):
    pid, ran = shared / "pid", shared / "ran"
    hangs_once = (
        f"import os, time\nif not os.path.exists({str(pid)!r}):\n"
        f"    os.symlink(str(os.getpid()), {str(pid)!r} + '.link')\n"
        f"    open({str(pid)!r}, 'w').close()\n    time.sleep(600)\n"
    )
    index.history([1.0, 1.0, 1.0, hangs_once + scaled(1.0), 2.0, 2.0])
    counts = f"print(toy.__file__, file=open({str(ran)!r}, 'a'))\n"
    (project / "train.py").write_text(TRAIN + counts)
    process = start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(pid.exists)
    process.send_signal(ending)
    _, stderr = process.communicate()
    assert process.returncode == (-9 if ending == signal.SIGKILL else 130)
    assert "Traceback" not in stderr
    if ending != signal.SIGKILL:
        known = json.loads((project / "out" / "result.json").read_text())
        assert (known["exit_code"], known["status"]) == (130, "inconclusive")
        assert "1.3" in known["changes"][0]["untested"]
    wait_until(lambda: ended(int(os.readlink(f"{pid}.link"))))
    assert first_bad(start()) == "1.4"
    finished = ran.read_text().splitlines()
    # Only the boundary's two sides may be run again.
    assert len(finished) <= len(set(finished)) + 2


@pytest.mark.slow
def test_invocations_share_a_cache_while_it_is_pruned(index, project):
    index.history(HISTORY)
    processes = [start(f"../out{number}") for number in range(3)]
    while any(process.poll() is None for process in processes):
        Cache().prune(max_bytes=0)
        time.sleep(0.1)
    assert [first_bad(process) for process in processes] == ["1.4"] * 3


def test_prune_removes_only_what_lossbisect_made(index, cli, bisect_toy, tmp_path):
    names = ("runs/exp1/best.pt", "git/clones/mine.py", "drafts/paper.tex", "live/feed", "locks/a")
    for name in names:
        (tmp_path / "cache" / name).parent.mkdir(parents=True)
        (tmp_path / "cache" / name).write_text("mine")
    index.history([1.0, 2.0])
    bisect_toy("1.0", "1.1", "--no-explain")
    Cache().folder("git", "clones")
    cli("cache", "prune", "--max-size=0")
    assert [(tmp_path / "cache" / name).read_text() for name in names] == ["mine"] * len(names)
    assert os.listdir(tmp_path / "cache/runs") == ["exp1"]
    assert not os.listdir(tmp_path / "cache/environments")


def test_prune_takes_a_size_or_an_age_and_spares_what_is_in_use(index, cli, bisect_toy):
    index.history([1.0, 2.0])
    bisect_toy("1.0", "1.1", "--no-explain")
    cache = Cache()
    assert "Removed 0 " in cli("cache", "prune", "--max-age=1h").stdout
    assert "environments" in cli("cache", "list").stdout
    time.sleep(0.05)
    with cache.in_use():
        kept = cache.use("environments", next((cache.root / "environments").iterdir()).name)
        cli("cache", "prune", "--max-size=0")
        assert [entry.path for entry in cache.entries()] == [kept]
    assert cli("cache", "prune", "--max-size=lots").code == 2


def test_pruning_a_read_only_cache_names_the_cause(index, bisect_toy, cli, monkeypatch):
    index.history([1.0, 2.0])
    bisect_toy("1.0", "1.1", "--no-explain")

    def refuse(path, *_, **__):  # Permissions wouldn't stop root.
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(Cache, "draft", refuse)
    done = cli("cache", "prune", "--max-size=0")
    assert (done.code, "Read-only file system" in done.stderr) == (5, True)


@pytest.mark.parametrize("damage", ["edited", "deleted", "no python", "json"])
@pytest.mark.slow_after_the_first
def test_a_damaged_cache_entry_is_made_again(index, project, bisect_toy, damage):
    index.history([1.0, 1.0, 2.0])
    bisect_toy("1.0", "1.2", "--no-explain")
    root = Cache().root
    for module in root.glob("environments/*/lib/*/site-packages/toy/__init__.py"):
        if damage == "edited":
            module.write_text(scaled(7.0))
        elif damage == "deleted":
            module.unlink()
        elif damage == "no python":
            (module.parents[4] / "bin" / "python").unlink()
    for file in (*root.glob("runs/*/*/run.json"), *root.glob("resolved/*"), *root.glob("index/*")):
        file.write_text('{"format": 1, "trace": 3')
    for file in root.glob("bytecode/*/*/*"):
        file.write_bytes(file.read_bytes()[:-9])
    assert bisect_toy("1.0", "1.2", "--no-explain").boundaries == [("1.1", "1.2")]


@pytest.mark.parametrize(("status", "said"), [(503, "no usable answer"), (401, "needs a login")])
@pytest.mark.slow_after_the_first
def test_a_failing_index_exits_5_unless_the_cache_is_warm(index, bisect_toy, status, said):
    index.history(HISTORY)
    index.failing_with = status
    done = bisect_toy("1.0", "1.5", "--no-explain")
    assert (done.code, said in done.stderr) == (5, True)
    index.failing_with = None
    assert bisect_toy("1.0", "1.5", "--no-explain").code == 0
    index.failing_with = status
    assert bisect_toy("1.0", "1.5", "--no-explain").boundaries == [("1.3", "1.4")]


def test_an_index_that_fails_midway_is_no_fact_about_a_release(index, bisect_toy, monkeypatch):
    index.history(HISTORY)
    answer = index.answer
    monkeypatch.setattr(index, "answer", lambda p: (503, "", b"") if "1.3" in p else answer(p))
    assert bisect_toy("1.0", "1.5", "--no-explain").code == 5
    monkeypatch.setattr(index, "answer", answer)
    assert bisect_toy("1.0", "1.5", "--no-explain").boundaries == [("1.3", "1.4")]


def test_a_slow_index_times_out(index, bisect_toy, monkeypatch):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    monkeypatch.setattr(index, "answer", lambda path: time.sleep(3) or (404, "", b""))
    done = bisect_toy("1.0", "1.5")
    assert (done.code, "UV_HTTP_TIMEOUT" in done.stderr) == (5, True)


@pytest.mark.slow
def test_offline_with_a_warm_cache_answers(index, bisect_toy, monkeypatch):
    index.history(HISTORY)
    bisect_toy("1.0", "1.5", "--no-explain")
    index.failing_with = 500
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert bisect_toy("1.0", "1.5").boundaries == [("1.3", "1.4")]


@pytest.mark.slow
def test_a_disk_that_takes_no_more_exits_5_and_loses_nothing(index, project):
    import resource

    index.history(HISTORY)
    limited = start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900)))
    _, stderr = limited.communicate()
    assert (limited.returncode, "Traceback" in stderr) == (5, False)
    assert first_bad(start()) == "1.4"
