import os
from pathlib import Path

import pytest

from in_memory import InMemory
from lossbisect.cli.main import execute
from lossbisect.report import plots
from toys import TRAIN, Done, ToyIndex

_WRITES_A_FOLDER = ("run", "scan", "compare", "repeat")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    for item in (item for item in items if item.get_closest_marker("slow_after_the_first")):
        if item.function in seen:
            item.add_marker("slow")
        seen.add(item.function)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An empty local index that is all that uv can see, and caches of the test's own."""
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_")):
            monkeypatch.delenv(name)
    served = ToyIndex(tmp_path / "wheels")
    monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("LOSSBISECT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    yield served
    served.close()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, with a train.py that prints the toy package's losses."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "train.py").write_text(TRAIN)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def memory(project, tmp_path, monkeypatch):
    """An executor that makes its runs up, for tests of the stages."""
    monkeypatch.setenv("LOSSBISECT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(plots, "draw_plots", lambda outcome: [])
    executor = InMemory()
    executor.install(monkeypatch)
    return executor


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """A folder that runs really write to, through which a probe can signal to its test."""
    folder = tmp_path / "shared"
    folder.mkdir()
    monkeypatch.setenv("LOSSBISECT_SHARED", str(folder))
    return folder


@pytest.fixture
def cli(project, capsys, monkeypatch, request):
    """Runs a command line in this process. Output goes to ./out unless --out says otherwise."""
    # Drawing is a third of a toy search's time, so it is left to the tests that are about it.
    if not (request.node.get_closest_marker("real") or "released" in request.path.parts):
        blank = [plots.Plot("loss.png", "", b"")]
        monkeypatch.setattr(plots, "draw_plots", lambda outcome: blank)

    def call(*words):
        words = [str(word) for word in words]
        if words[0] in _WRITES_A_FOLDER and "--out" not in words:
            words[1:1] = ["--out", "out"]
        out = Path(words[words.index("--out") + 1] if "--out" in words else "out").resolve()
        code = execute(words)
        captured = capsys.readouterr()
        assert code != 70 and "a bug in lossbisect. Please" not in captured.out, captured.err
        return Done(code, captured.out, captured.err, out)

    return call


@pytest.fixture
def bisect_toy(cli):
    """`run` on the toy package and train.py, from `good` to `bad`."""

    def call(good, bad, *more):
        probe = () if {"--probe", "--cmd"} & set(more) else ("--probe", "train.py")
        return cli("run", "--package", "toy", "--good", good, "--bad", bad, *probe, *more)

    return call
