import csv
import json
import math
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path

import pandas
import pytest

from lossbisect import storage
from lossbisect.errors import UsageError
from lossbisect.report import folder, manifest, plots
from lossbisect.report.folder import check_writable, load_outcome, redraw, write_outcome, zip_bundle
from lossbisect.result import Outcome, Result, Table
from lossbisect.trace import Trace
from report.outcomes import curve, found, gradients

SAMPLE = Path(__file__).with_name("format-1")


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(plots, "draw_plots", lambda outcome: [])


def contents(path):
    files = (file for file in path.rglob("*") if file.is_file() and file.name[0] != ".")
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}


def test_an_outcome_opens_again_as_it_was(tmp_path):
    outcome = replace(found(), gradients=gradients())
    write_outcome(outcome, tmp_path)
    assert load_outcome(tmp_path) == outcome
    assert (tmp_path / "runs/toy-1.2/packages.txt").read_text().endswith("toy==1.2\ntorch==2.1.2\n")
    assert ",".join(pandas.read_csv(tmp_path / "gradients.csv").columns) == (
        "variant,condition,parameter,cosine,rel_error,max_abs_diff,rms_error,norm_ratio,diverged"
    )


@pytest.mark.filterwarnings("ignore:The .float_precision")  # Older pandas needs it.
def test_numbers_survive_exactly_and_nan_is_not_an_empty_cell(tmp_path):
    good, bad = [0.1 + 0.2, -1e-300, 0.0, 1.0], [math.nan, None, 2 / 3, math.inf]
    table = Table("=cmd()", "a;+1", (curve(good, bad, "@metric"),), 0)
    write_outcome(replace(found(), tables=(table,)), tmp_path)
    header, *lines = (tmp_path / "divergence.csv").read_text().splitlines()
    assert header == (
        "change,good_version,bad_version,variant,condition,rank,step,metric,"
        "good,bad,abs_diff,rel_diff,diverged"
    )
    rows = list(csv.reader(lines))
    assert rows[0][:8] == ["0", "'=cmd()", "a;'+1", "", "", "", "1", "'@metric"]
    assert [row[9] for row in rows] == ["NaN", "", "0.6666666666666666", "inf"]
    assert [row[11] for row in rows] == ["NaN", "", "inf", "inf"]
    frame = pandas.read_csv(tmp_path / "divergence.csv", float_precision="round_trip")
    assert frame.good.tolist() == good
    json.loads((tmp_path / "outcome.json").read_text(), parse_constant=pytest.fail)
    assert repr(load_outcome(tmp_path).tables) == repr((table,))


def test_an_error_writes_cleanly(tmp_path):
    write_outcome(Outcome(Result("run", "error", "No such file \udcff.", 2)), tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["format"], result["status"], result["answer"]) == (1, "error", None)
    assert set(contents(tmp_path)) == {
        "result.json", "outcome.json", "divergence.csv", "report.md", "report.html"
    }  # fmt: skip


def test_an_unchanged_result_draws_nothing(tmp_path):
    write_outcome(found(), tmp_path)
    script = """if True:
        import dataclasses, pathlib, sys
        from lossbisect.report.folder import load_outcome, write_outcome
        out = pathlib.Path(sys.argv[1])
        old = load_outcome(out)
        write_outcome(dataclasses.replace(old, result=dataclasses.replace(old.result, runs=0)), out)
        assert not {"matplotlib", "pandas", "jinja2"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert json.loads((tmp_path / "result.json").read_text())["runs"] == 0
    assert (tmp_path / "report.md").exists()


def test_the_same_findings_update_in_place(tmp_path):
    write_outcome(found(), tmp_path)
    write_outcome(replace(found(notes=("A new note.",)), runs=found().runs[:1]), tmp_path)
    assert "A new note." in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "earlier-1").exists()
    assert not (tmp_path / "runs/toy-1.2").exists()


def test_a_different_result_is_moved_aside_whole(tmp_path):
    write_outcome(found(), tmp_path)
    before = contents(tmp_path)
    (tmp_path / "runs/mine.txt").write_text("mine")
    write_outcome(found(first=5), tmp_path)
    assert contents(tmp_path / "earlier-1") == before
    assert (tmp_path / "runs/mine.txt").read_text() == "mine"
    assert load_outcome(tmp_path) == found(first=5)


def test_the_users_files_and_edits_are_kept(tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    out.mkdir()
    elsewhere.mkdir()
    (out / "report.md").write_text("mine")
    (out / "repro").write_text("a file")
    (out / "runs").symlink_to(elsewhere)
    write_outcome(found(), out)
    (out / "report.md").write_text("edited")
    write_outcome(found(), out)
    assert (out / "report.yours-1.md").read_text() == "mine"
    assert (out / "report.yours-2.md").read_text() == "edited"
    assert (out / "repro.yours-1").read_text() == "a file"
    assert (out / "report.md").read_text().startswith("## toy 1.2 changes loss")
    assert not list(elsewhere.iterdir())


def test_a_manifest_cannot_claim_files_outside_its_folder(tmp_path):
    (tmp_path / "mine").write_bytes(b"x")
    claim = manifest.Manifest("other", files={"../mine": (manifest.fingerprint(b"x"),)})
    storage.save(tmp_path / "out" / manifest.MANIFEST, claim, 1)
    write_outcome(found(), tmp_path / "out")
    assert (tmp_path / "mine").exists()


def test_dying_before_any_one_step_loses_nothing(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    old, new = replace(found(), runs=found().runs[:1]), replace(found(first=5), runs=())
    drawn = folder._draw(new, new)
    write_outcome(old, tmp_path / "start")
    before = contents(tmp_path / "start")
    monkeypatch.setattr(folder, "_draw", lambda *outcomes: drawn)
    for last in count():
        out = shutil.copytree(tmp_path / "start", tmp_path / str(last))
        steps = iter(range(last))

        def mortal(real, steps=steps):
            def move(*args, **kwargs):
                if next(steps, None) is None:
                    raise Killed
                return real(*args, **kwargs)

            return move

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", mortal(os.replace))
            patch.setattr(Path, "rename", mortal(Path.rename))
            try:
                write_outcome(new, out)
                break
            except Killed:
                pass
        write_outcome(new, out)
        assert contents(out) == drawn | {f"earlier-1/{name}": v for name, v in before.items()}
    assert last > len(before) + len(drawn)


def test_concurrent_writers_each_leave_a_whole_result(tmp_path):
    outcomes = [found(first=first) for first in range(1, 5)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_outcome, outcomes, [tmp_path] * 4))
    folders = [tmp_path, *tmp_path.glob("earlier-*")]
    assert sorted(load_outcome(f).result.changes[0].first_step for f in folders) == [1, 2, 3, 4]
    assert all(folder._all_intact(f, manifest.read_manifest(f)) for f in folders)


def test_the_private_zip_holds_only_what_we_wrote(tmp_path):
    write_outcome(found(), tmp_path / "out")
    ours = contents(tmp_path / "out")
    (tmp_path / "out/runs/private.txt").write_text("mine")
    for edit in (False, True):
        if edit:
            (tmp_path / "out/report.md").write_text("edited")
        with zipfile.ZipFile(zip_bundle(tmp_path / "out", private=True)) as bundle:
            bundle.extractall(tmp_path / str(edit))
        assert contents(tmp_path / str(edit) / "lossbisect-report") == ours
    assert (tmp_path / "out/report.md").read_text() == "edited"


def test_a_format_1_folder_opens_and_redraws(tmp_path):
    out = shutil.copytree(SAMPLE, tmp_path / "out")
    outcome = redraw(out)
    assert outcome.result.changes[0].functions == ("toy/init.py::init",)
    assert storage.load(SAMPLE / "result.json", Result, 1) == outcome.result
    assert storage.load(SAMPLE / "runs/toy-1.1/trace.json", Trace, 1) == outcome.runs[0].trace
    assert (out / "divergence.csv").read_text() == (SAMPLE / "divergence.csv").read_text()
    assert "toy 1.2" in (out / "report.html").read_text()
    assert not list(out.rglob("*yours*"))


@pytest.mark.parametrize("name", ["outcome.json", manifest.MANIFEST])
def test_a_newer_format_is_refused(tmp_path, name):
    out = shutil.copytree(SAMPLE, tmp_path / "out")
    (out / name).write_text('{"format": 2}')
    with pytest.raises(UsageError, match=r"(?s)format 2.*Upgrade"):
        redraw(out)


def test_bad_folders_are_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="file is not a folder"):
        check_writable(tmp_path / "file/out")
    with pytest.raises(UsageError, match="holds no lossbisect result"):
        redraw(tmp_path)
    check_writable(tmp_path / "new/out")
    assert os.listdir(tmp_path) == ["file"]
