"""The minimal script in whole searches. The toy has a real library's name, or none is made."""

import os
import subprocess
import sys
import zipfile

import pytest

from lossbisect.investigation.stages import reduce

LIBRARY = """
def _margin(step):
    return {margin} / (step + 0.3)

def _parity(account):
    return {odd} if account % 2 else {even}

class Booster:
    def __init__(self, objective="squared", comment="", account=0, rate=0.5, table=None):
        self.objective, self.account = objective, account

    def loss(self, step):
        return (_margin(step) if self.objective == "hinge" else 1.0) * _parity(self.account)
"""
JOB = """
from xgboost import Booster

def ledger_of_acme():
    return Booster(
        objective="hinge", comment="CUSTOMER-90177", account=48213, rate=0.25, table="/srv/acme.csv"
    )

booster = ledger_of_acme()
for step in range(1, 4):
    print(f"step {step} loss:", repr(booster.loss(step)))
"""


@pytest.fixture
def search(index, project, cli, monkeypatch):
    """Every job counts as slow."""
    monkeypatch.setattr(reduce, "SLOW_SECONDS", 0)
    monkeypatch.setattr(reduce, "SLOWER_BY", 0)
    (project / "train.py").write_text(JOB)

    def call(releases, *more):
        usual = {"margin": 1.0, "odd": 1.0, "even": 1.0}
        if "xgboost" not in index.projects:
            index.history([LIBRARY.format(**usual | one) for one in releases], name="xgboost")
        ends = "--good", "1.0", "--bad", f"1.{len(releases) - 1}"
        return cli("run", "--package", "xgboost", *ends, "--probe", "train.py", *more)

    return call


def test_the_script_steers_shows_the_change_and_holds_nothing_private(search, index, cli):
    releases = [{}] * 5 + [{"margin": 2.0}] * 3
    done = search(releases)
    assert done.boundaries == [("1.4", "1.5")] and done.answer["patch"]
    assert done.answer["functions"] == ["xgboost/__init__.py::_margin"]
    assert "Going on without" not in done.stderr
    assert 0 < done.result["reduced_runs"] < done.result["runs"]
    tested = [entry["label"] for entry in done.result["timeline"] if entry["state"] == "tested"]
    assert tested == ["1.0", "1.4", "1.5", "1.7"]

    script = done.out / "repro" / "minimal.py"
    assert 'booster = Booster(objective="hinge")\n' in script.read_text()
    for version, printed in (("1.4", f"result: {1 / 1.3}"), ("1.5", f"result: {2 / 1.3}")):
        wheel = index.folder / f"xgboost-{version}-py3-none-any.whl"
        variables = os.environ | {"PYTHONPATH": str(wheel)}
        output = subprocess.check_output([sys.executable, script], env=variables, text=True)
        assert output.strip() == printed
        assert f"xgboost=={version} minimal.py\n#   {printed}" in script.read_text()

    assert script.read_text() in (done.out / "report.md").read_text()
    cli("report", done.out, "--zip")
    with zipfile.ZipFile(done.out / "lossbisect-report.zip") as bundle:
        assert bundle.read("lossbisect-report/repro/minimal.py") == script.read_bytes()
        everything = b"".join(map(bundle.read, bundle.namelist())).lower()
    assert not [word for word in (b"acme", b"customer", b"48213") if word in everything]


@pytest.mark.slow
def test_a_fault_of_our_own_costs_the_script_and_nothing_else(search, monkeypatch):
    releases = [{}] * 3 + [{"margin": 2.0}] * 2
    done = search(releases)
    script = done.out / "repro" / "minimal.py"
    assert script.exists()
    monkeypatch.setattr("lossbisect.investigation.scripts._outputs_in", lambda *_: 1 / 0)
    again = search(releases)
    assert "Going on without" in again.stderr
    assert again.answer == done.answer and not script.exists()


@pytest.mark.slow
def test_the_script_finds_where_later_releases_stop_running(search, index):
    library = [LIBRARY.format(margin=margin, odd=1, even=1) for margin in (1.0, 2.0)]
    index.history([library[0], *library[1:] * 4, *["import absent"] * 9], name="xgboost")
    done = search([{}, {}])
    assert "doesn't help up to 1.4, which still has it. 1.5 can't" in " ".join(
        done.answer["advice"]
    )
    ran = {run.name.partition("-")[0] for run in (done.out / "runs").iterdir()}
    assert ran == {"1.0", "1.1", "1.4", "1.5", "1.13"}


def test_a_decoy_in_the_script_leaves_the_answer_to_the_job(search):
    """The script's account is an even number, and the job's an odd one."""
    decoy = {"even": 3.0}
    done = search([{}, {}, decoy, decoy, decoy | {"odd": 2.0}, decoy | {"odd": 2.0}], "--no-advice")
    assert done.result["reduced_runs"] and done.boundaries == [("1.3", "1.4")]
    assert done.answer["functions"] == ["xgboost/__init__.py::_parity"]
    assert not (done.out / "repro" / "minimal.py").exists()
    assert any(note.startswith("There is no minimal script") for note in done.result["notes"])


@pytest.mark.slow
def test_a_decoy_in_the_same_release_is_not_accused(search):
    done = search([{}, {"margin": 2.0, "even": 3.0}], "--no-advice")
    assert done.answer["functions"] == ["xgboost/__init__.py::_margin"]
    assert not (done.out / "repro" / "minimal.py").exists()


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--no-reduce"], ["--no-explain"]])
def test_it_can_be_turned_off(search, options):
    done = search([{}, {"margin": 2.0}], "--no-advice", *options)
    assert done.boundaries == [("1.0", "1.1")] and done.result["reduced_runs"] == 0


@pytest.mark.slow
def test_max_runs_counts_the_runs_of_the_script(search):
    done = search([{}, {"margin": 2.0}], "--max-runs", "13")
    assert done.result["reduced_runs"] and done.result["runs"] <= 13
