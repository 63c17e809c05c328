"""report.md and the default zip hold nothing of the user's own, and still make a useful issue."""

import dataclasses
import json
import shutil
import subprocess
import typing
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from uv import find_uv_bin

from lossbisect import storage
from lossbisect.report import plots
from lossbisect.report.folder import load_outcome, redraw, write_outcome, zip_bundle
from lossbisect.report.markdown import report_markdown
from lossbisect.report.public import public_outcome
from lossbisect.result import Change, Location, Outcome, ProbeRecord
from report.outcomes import curve, found, gradients
from toys import TRAIN, scaled

MINE = "zanzibar"
KEY = "7d41c0aa93be52f6d8170c3e9b64a5f2e0c1d9b8"
# What is taken whole: the accused package's name, history and code, and our own fixed words.
TAKEN_WHOLE = {
    "packages", "functions", "suspects", "lines", "diff", "patch", "commit", "commit_details",
    "command", "symptom", "group", "good_dtype", "bad_dtype",
    # The minimal script and its output, which tests/reduction holds to its own list.
    "source", "printed",
}  # fmt: skip


def text_of(outcome):
    return json.dumps(storage.to_plain(public_outcome(outcome)))


def with_change(outcome=None, **fields):
    outcome = outcome or found()
    change = replace(outcome.result.changes[0], **fields)
    return replace(outcome, result=replace(outcome.result, changes=(change,)))


def with_runs(outcome, **fields):
    return replace(outcome, runs=tuple(replace(run, **fields) for run in outcome.runs))


def unzipped(folder):
    with zipfile.ZipFile(folder / "lossbisect-report.zip") as bundle:
        return {name.partition("/")[2]: bundle.read(name) for name in bundle.namelist()}


def published(cli, folder):
    """All that the guide says to publish, names of files included."""
    assert cli("report", folder, "--zip").code == 0
    files = unzipped(folder)
    assert files["report.md"] == (folder / "report.md").read_bytes()
    return b"\n".join([*map(str.encode, files), *files.values()]).decode(errors="replace").lower()


def filled(kind):
    """A value of this type with the user's text wherever text fits, in fields to come too."""
    parts = [part for part in typing.get_args(kind) if part is not type(None)]
    origin = typing.get_origin(kind)
    if dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        whole = TAKEN_WHOLE - {"packages"} if kind.__name__ == "RunRecord" else TAKEN_WHOLE
        values = {name: filled(hint) for name, hint in hints.items()}
        for name in whole & hints.keys():
            values[name] = () if isinstance(values[name], tuple) else ""
        return kind(**values | ({"commit_details": None} if kind is Change else {}))
    if origin is typing.Literal:
        return parts[0]
    if origin is tuple:
        return tuple(filled(part) for part in parts if part is not ...)
    if origin is dict:
        return {MINE: filled(parts[1])}
    return filled(parts[0]) if parts else {str: MINE, int: 0, float: 1.0, bool: True}[kind]


@pytest.mark.parametrize("kind", ["script", "command", "built-in"])
def test_no_field_of_any_record_carries_the_users_text(kind):
    outcome = filled(Outcome)
    outcome = replace(outcome, probe=replace(outcome.probe, kind=kind))
    if kind == "built-in":  # Its model's tensors are named, unless the user wrapped it.
        outcome = replace(outcome, probe=replace(outcome.probe, name="logits"))
        outcome = with_runs(outcome, arguments=("--wrap", f"{MINE}:wrap"))
    assert MINE not in text_of(outcome)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Upgrading doesn't help up to 1.4, which still has it. "
         "1.5 can't be tried with the same packages.", None),
        ("The two compute different things: in float64 they still differ, by 1.2e-03.", None),
        ("The bad side failed in 2 runs of 2, and the other in none: `KeyError: 'zanzibar'`, at "
         "`toy/a.py:7 in f`.", "It fails at `toy/a.py:7 in f`."),
        ("The bad side failed in 2 runs of 2, and the other in none: `KeyError`, at "
         "`zanzibar/a.py:7 in f`.", ""),
        ("Upgrading doesn't help: 1.4+zanzibar still has it.", ""),
        ("Upgrading doesn't help: 1.4 still has it. That was tried with the packages of its "
         "own day (zanzibar 2.0).", "Upgrading doesn't help: 1.4 still has it. "
         "That was tried with the packages of its own day."),
        ("A printed line was `zanzibar`, and is now `b`.", ""),
        ("Upgrading doesn't help: 1.4 still has it. But in a way that nobody has listed.", ""),
    ],
)  # fmt: skip
def test_a_stored_sentence_is_published_only_in_a_listed_form(sentence, expected):
    outcome = with_change(evidence=(sentence,))
    result = public_outcome(outcome).result
    assert " ".join(result.changes[0].evidence) == (sentence if expected is None else expected)
    assert f"notes, advice and evidence ({1 + (expected == '')})" in result.notes[0]
    assert MINE not in text_of(outcome)


def test_the_answer_and_the_advice_are_worded_from_public_fields():
    place = Location("module output", 1, f"{MINE}.layers.3.q_proj", "Linear")
    outcome = with_change(pin="toy<1.2", setting=f"{MINE}(..., eps=1e-05)", location=place)
    report = report_markdown(public_outcome(outcome))
    assert "toy 1.2 than on 1.1. Commit ab12ab12ab: Skip init. It is the same comp" in report
    assert "`toy<1.2` avoids the change" in report and "Setting `eps=1e-05` brought" in report
    assert "`name1.layers.3.q_proj` (Linear)" in report
    assert public_outcome(with_change(pin=f"toy<1.2 {MINE}==3")).result.changes[0].pin is None


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (f"run --good 1.1 --bad=1.2 --probe a.py --env A={KEY} --out b --full -- --seed 7 {KEY}",
         "run --good 1.1 --bad 1.2 --probe ... --env ... --full -- ..."),
        (f"scan --from 1.1 --to latest --cmd {KEY} --with torch==2.1.2 --with acme==1 --repo ../a",
         "scan --from 1.1 --to latest --cmd ... --with torch==2.1.2 --with ... --repo ..."),
        ("compare 1.1 old.txt --across dtype=bf16,fp32 --across seed=4111,4112 --metric loss",
         "compare 1.1 ... --across dtype=bf16,fp32 --across ... --metric loss"),
        (f"repeat --an-option-to-come {KEY} --times 4 {KEY}", "repeat ... --times 4 ..."),
    ],
)  # fmt: skip
def test_the_command_line_keeps_only_listed_options_with_listed_values(words, expected):
    outcome = public_outcome(found(invocation=tuple(words.split())))
    assert " ".join(outcome.result.invocation) == expected


def test_private_packages_addresses_and_models_are_not_named():
    commit = "ab12" * 10
    packages = (
        f"peft @ git+https://github.com/huggingface/peft@{commit}",
        f"toy @ git+https://git.zanzibar.example/toy@{commit}",
        "torch==2.1.2+cu121",
        "numpy==1.26.4+zanzibar",
        "zanzibar-tools==3.0",
        "nvidia-zanzibar==1.0",
    )
    models = {"zanzibar/model": "1" * 40, "EleutherAI/pythia-14m": "2" * 40}
    outcome = with_runs(with_change(moved_with=(MINE,)), packages=packages, models=models)
    public = public_outcome(outcome)
    assert public.runs[0].packages == (
        packages[0], f"toy @ REDACTED@{commit}", "torch==2.1.2+cu121", "numpy==REDACTED"
    )  # fmt: skip
    assert list(public.runs[0].models) == ["EleutherAI/pythia-14m"]
    assert "installed packages (2)" in report_markdown(public)
    assert MINE not in text_of(outcome)


def test_a_number_from_a_printed_row_goes_in_only_if_the_verdict_rests_on_it():
    salary, loss = curve([52000.0], [61000.0], "salary"), curve([1.0], [2.0], "eval_loss")

    def metrics(*curves):
        outcome = replace(found(), tables=(replace(found().tables[0], curves=curves),))
        (table,) = public_outcome(with_change(outcome, metric="salary")).tables
        return [one.metric for one in table.curves]

    assert metrics(salary, loss) == ["eval_loss"]
    assert metrics(salary, curve([7.0], [7.0], "age")) == ["metric1"]


def test_the_zip_has_a_built_in_probes_reproducer_and_plots_of_what_is_public(
    tmp_path, monkeypatch
):
    drawn = []
    monkeypatch.setattr(plots, "draw_plots", lambda outcome: drawn.append(outcome) or [])
    probe = ProbeRecord("gradients", "built-in", inputs=(MINE,), variables={MINE: KEY})
    arguments = ("--dtype", "bfloat16", "--model", f"{MINE}/7b", f"--data={MINE}.csv", "--seed=3")
    outcome = replace(found(), probe=probe, gradients=gradients())
    write_outcome(with_runs(outcome, arguments=arguments), tmp_path)
    zip_bundle(tmp_path)
    files = unzipped(tmp_path)
    assert not [name for name, data in files.items() if MINE.encode() in data or "log." in name]
    kept = ["--dtype", "bfloat16", "--model", "REDACTED", "--data", "REDACTED", "--seed", "3"]
    assert repr(kept) in files["repro/bad.py"].decode()
    assert b"layers.3.weight" in files["gradients.csv"]
    assert b"variables from --env" in files["report.md"]
    assert drawn[-1] == public_outcome(load_outcome(tmp_path))


@pytest.mark.parametrize("again", [redraw, lambda out: write_outcome(load_outcome(out), out)])
def test_a_report_that_an_older_release_drew_is_replaced(tmp_path, monkeypatch, again):
    monkeypatch.setattr(plots, "draw_plots", lambda outcome: [])
    out = shutil.copytree(Path(__file__).parents[1] / "released/format-1/result", tmp_path / "out")
    assert "train.py" in (out / "report.md").read_text()
    again(out)
    report = (out / "report.md").read_text()
    assert "train.py" not in report
    assert "toy 1.3 than on 1.2" in report and "toy/__init__.py::loss" in report


SCRIPT = f"""
import os
os.environ.setdefault("WANDB_API_KEY", "{KEY}1")
login = dict(key="{KEY}2", auth=("me", "{KEY}3"))
headers = {{"X-Api": "{KEY}4"}}  # or {KEY}5
print("Sample:", open("zanzibar_patients.csv").read(), os.environ["KAGGLE"])
print(open(os.path.join({{home!r}}, "notes.txt")).read())
{TRAIN}"""


def test_a_search_publishes_its_findings_and_keeps_the_rest_in_the_folder(
    index, project, bisect_toy, cli, tmp_path, monkeypatch
):
    home = tmp_path / "people/jdoe"
    home.mkdir(parents=True)
    (home / "notes.txt").write_text("dear diary")
    monkeypatch.setenv("HOME", str(home))
    source = (
        'def loss(step):\n    """As in /home/maintainer/a.py."""\n    return {} / (step + 0.3)\n'
    )
    index.history([source.format(1.0), source.format(2.0), source.format(2.0)])
    (project / "zanzibar_patients.csv").write_text("Ada Zanzibar, balance: 987654.25")
    script = SCRIPT.replace("{home!r}", repr(str(home)))
    (project / "zanzibar.py").write_text(script)
    words = "--probe", "zanzibar.py", "--env", f"KAGGLE={KEY}6", "--", "--licence", f"{KEY}7"
    done = bisect_toy("1.0", "1.1", *words)

    everything = published(cli, done.out)
    for private in (KEY, MINE, "987654", "dear diary", "jdoe", str(tmp_path).lower()):
        assert private not in everything
    report = (done.out / "report.md").read_text()
    assert "toy 1.1 than on 1.0" in report and "paths are left out" in report
    patch = (done.out / "fix.patch").read_bytes()
    assert b"/home/maintainer/a.py" in patch and unzipped(done.out)["fix.patch"] == patch
    assert (done.out / "repro/probe/zanzibar.py").read_text() == script
    shutil.copy(project / "zanzibar_patients.csv", done.out / "repro/probe")
    command = [find_uv_bin(), "run", done.out / "repro/bad.py"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0 and "dear diary" in ran.stdout

    shown = cli("report", done.out, "--zip", "--private").stdout
    assert "repro/probe/zanzibar.py: your code" in shown and "log.txt: what each run" in shown
    private = unzipped(done.out)
    assert b"'~'" in private["repro/probe/zanzibar.py"] and private["fix.patch"] == patch
    assert b"Ada Zanzibar" in b"".join(private.values())
    assert b"jdoe" not in b"".join(private.values())


def test_a_notebooks_variables_and_its_printed_text_stay_out(index, project, bisect_toy, cli):
    index.history(["WORD = 'yes'", "WORD = 'no'"])
    source = f"%env HUB={KEY}\nimport toy\nprint('Is Ada Zanzibar ill?', toy.WORD)"
    cell = {"cell_type": "code", "metadata": {}, "outputs": [], "source": source}
    notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [cell]}
    (project / "a.ipynb").write_text(json.dumps(notebook))
    done = bisect_toy("1.0", "1.1", "--probe", "a.ipynb", "--no-explain")
    assert "Ada Zanzibar" in done.stdout
    everything = published(cli, done.out)
    assert "toy 1.1 than on 1.0" in everything
    assert KEY not in everything and MINE not in everything


def test_a_crash_is_published_without_its_message(index, project, bisect_toy, cli):
    index.history([scaled(1.0), "def loss(row):\n    raise ValueError(f'bad row {row}')\n"])
    (project / "train.py").write_text(
        "import toy\nclass Row(int):\n    __format__ = lambda *_: 'Ada Zanzibar'\ntoy.loss(Row(1))"
    )
    command = f"python train.py {KEY}"
    done = bisect_toy("1.0", "1.1", "--cmd", command, "--symptom", "failure", "--no-explain")
    assert "Ada Zanzibar" in done.stdout
    everything = published(cli, done.out)
    assert "fails with valueerror" in everything and "toy/__init__.py:2 in loss" in everything
    assert KEY not in everything and MINE not in everything


def test_two_logs_are_published_without_their_names(project, cli):
    for name, loss in (("zanzibar-1.log", 0.5), ("zanzibar-2.log", 0.7)):
        (project / name).write_text(f"step 1 loss: {loss} zanzibar_error: {loss}\n")
    done = cli("compare", "zanzibar-1.log", "zanzibar-2.log")
    everything = published(cli, done.out)
    assert "loss: log1 against log2" in everything and MINE not in everything


def test_private_needs_a_zip(cli):
    done = cli("report", "out", "--private")
    assert done.code == 2 and "Add --zip" in done.stderr


def test_a_private_index_is_hidden_and_its_package_stays_tied_to_it():
    origins = (("torch", f"https://{MINE}.test/simple", False),)
    public = public_outcome(with_runs(found(), origins=origins))
    assert MINE not in repr(public)
    assert {run.origins[0][0] for run in public.runs} == {"torch"}
