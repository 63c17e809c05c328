"""Wherever the API takes a path, it takes a string."""

import shutil
from pathlib import Path

import pytest

import lossbisect
from lossbisect.commands.nightly import baselines, config
from toys import TRAIN

STORED = Path(__file__).parent / "format-1"


def first_bad(**options):
    options = lossbisect.Options(package="toy", probe="train.py", explain=False, **options)
    return [change.first_bad for change in lossbisect.run("1.0", "1.1", options).result.changes]


@pytest.fixture
def state(index, project, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    index.history([1.0, 2.0, 2.0, 3.0])
    return shutil.copytree(STORED / "nightly", project / "state")


def test_load_outcome():
    assert lossbisect.load_outcome(str(STORED / "result")).result.status == "found"


def test_options_out(index, project):
    index.history([1.0, 2.0])
    assert first_bad(out="written") == ["1.1"]
    assert (project / "written" / "result.json").is_file()


def test_options_folder(index, project):
    index.history([1.0, 2.0])
    (project / "inner").mkdir()
    (project / "train.py").rename(project / "inner" / "train.py")
    assert first_bad(folder="inner") == ["1.1"]


def test_options_requirement_files(index, project):
    index.history([1.0, 2.0])
    index.release("extra", "1.0", "")
    (project / "held.txt").write_text("extra==1.0\n")
    (project / "train.py").write_text(f"import extra\n{TRAIN}")
    assert first_bad(requirement_files=["held.txt"]) == ["1.1"]


def test_nightly_config(state):
    night = lossbisect.nightly("state/lossbisect.toml")
    assert [check.state for check in night.checks] == ["known"]


def test_nightly_out(state, project):
    night = lossbisect.nightly(state / "lossbisect.toml", out="written")
    assert [check.state for check in night.checks] == ["new"]
    assert (project / "written" / "history.json").is_file() and isinstance(night.out, Path)


def test_init(project):
    assert config.init("checks.toml").resolve() == project / "checks.toml"
    assert "[[checks]]" in (project / "checks.toml").read_text()


def test_accept_config(state):
    moved = baselines.accept(reason="Intended.", config="state/lossbisect.toml")
    assert moved["toy"].accepted == "release:1.3"


def test_accept_out(state, project):
    (state / "results" / "nightly").rename(project / "unpacked")
    moved = baselines.accept(reason="Intended.", config=state / "lossbisect.toml", out="unpacked")
    assert moved["toy"].accepted == "release:1.3"
