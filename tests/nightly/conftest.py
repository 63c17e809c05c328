import json
from dataclasses import replace

import pytest


@pytest.fixture(autouse=True)
def _outside_github(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture(autouse=True)
def _without_plots(monkeypatch):
    """Drawing takes most of a toy night's time."""
    monkeypatch.setattr("lossbisect.report.plots.draw_plots", lambda outcome: [])


@pytest.fixture
def configure(project):
    """Writes lossbisect.toml. Each check is what it changes in one that follows toy from 1.0."""

    def write(*checks):
        usual = {"name": "toy", "package": "toy", "probe": "train.py", "baseline": "1.0"}
        lines = []
        for check in checks or [{}]:
            pairs = (usual | {"explain": False} | check).items()
            lines += ["[[checks]]", *(f"{key} = {_toml(value)}" for key, value in pairs)]
        (project / "lossbisect.toml").write_text("\n".join(lines))

    return write


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


@pytest.fixture
def night(cli, project):
    """`lossbisect nightly`, with its default output folder."""

    def call(*words):
        done = replace(cli("nightly", *words), out=project / "results" / "nightly")
        if (done.out / "result.json").exists():
            done.states = [check["state"] for check in done.result["checks"]]
        return done

    return call
