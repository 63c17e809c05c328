"""What commit 0ce4aee wrote still opens.

format-1/result is a whole output folder. format-1/nightly is a project after two nights: the first
was accepted, and the second found toy 1.3. Its night's `checks/` folder is left out. Never edit
these files or write them again.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import lossbisect
from toys import scaled

STORED = Path(__file__).parent / "format-1"
MANIFEST = ".lossbisect-manifest.json"


def read(path):
    return json.loads(path.read_text())


def as_json(value):
    return json.loads(json.dumps(dataclasses.asdict(value)))


def cut_to(value, old):
    """`value` without the keys that have been added since `old` was written."""
    if isinstance(value, dict) and isinstance(old, dict):
        return {key: cut_to(item, old[key]) for key, item in value.items() if key in old}
    if isinstance(value, list) and isinstance(old, list) and len(value) == len(old):
        return [cut_to(*pair) for pair in zip(value, old, strict=True)]
    return value


def contents(folder):
    return {name: (folder / name).read_bytes() for name in read(folder / MANIFEST)["files"]}


@pytest.fixture
def folder(project):
    return shutil.copytree(STORED / "result", project / "out")


@pytest.fixture
def night(index, project, cli, monkeypatch):
    """Runs a night on the stored state, and returns its exit code and its history."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    shutil.copytree(STORED / "nightly", project, dirs_exist_ok=True)
    index.history([1.0, 2.0, 2.0, 3.0])

    def call(*words):
        code = cli("nightly", *words).code
        return code, read(project / "results/nightly/history.json")["entries"]

    return call


def test_every_key_and_value_of_the_result_is_loaded(folder):
    stored = read(folder / "result.json")
    loaded = {"format": 1, **as_json(lossbisect.load_outcome(folder).result)}
    assert cut_to(loaded, stored) == stored
    assert loaded["changes"][0]["functions"] == ["toy/__init__.py::loss"]


def test_the_tables_runs_and_probe_are_loaded(folder):
    stored, loaded = read(folder / "outcome.json"), as_json(lossbisect.load_outcome(folder))
    for part in ("tables", "runs", "probe"):
        assert stored[part] and cut_to(loaded[part], stored[part]) == stored[part]


def test_drawing_the_folder_again_keeps_its_files_and_values(folder, cli):
    before = contents(folder)
    assert cli("report", folder).code == 0
    after = contents(folder)
    assert after.keys() >= before.keys() and not list(folder.rglob("*.yours-*"))
    for name in (name for name in before if name.endswith(".json")):
        stored = json.loads(before[name])
        assert cut_to(json.loads(after[name]), stored) == stored, name
    assert after["divergence.csv"] == before["divergence.csv"]


def test_a_new_result_moves_the_stored_one_aside_whole(index, folder, bisect_toy):
    before = contents(folder)
    (folder / "notes.txt").write_text("mine")
    index.history([1.0, 2.0])
    assert bisect_toy("1.0", "1.1", "--no-explain").boundaries == [("1.0", "1.1")]
    assert contents(folder / "earlier-1") == before
    assert (folder / "notes.txt").read_text() == "mine"
    assert lossbisect.load_outcome(folder / "earlier-1").result.changes[0].first_bad == "1.3"


def test_the_stored_divergence_is_known_from_the_stored_baseline(night):
    code, (*earlier, tonight) = night("--allow-known")
    assert (code, tonight["state"], tonight["changes"]) == (0, "known", ["toy 1.3"])
    assert (tonight["baseline"], tonight["tested"]) == ("release:1.1", "release:1.3")
    stored = read(STORED / "nightly/results/nightly/history.json")["entries"]
    assert cut_to(earlier, stored) == stored


def test_a_change_on_top_of_the_stored_one_is_new(index, night):
    index.release("toy", "1.4", scaled(4.0))
    code, entries = night("--allow-known")
    assert (code, entries[-1]["state"]) == (1, "new")


def test_the_stored_night_can_be_accepted(project, night):
    assert night("accept", "--reason", "Intended too.")[0] == 0
    moved = read(project / "lossbisect-baselines.json")["checks"]["toy"]
    assert (moved["previous"], moved["accepted"]) == ("release:1.1", "release:1.3")
