"""Real transformers releases and a real model."""

import pytest

pytestmark = pytest.mark.real
HELD = ("--with=torch==2.1.2", "--with=numpy==1.26.4", "--threads=1", "--device=cpu")


def test_the_default_probe_finds_and_explains_the_pythia_change(cli):
    done = cli("run", "--good=4.35.1", "--bad=4.36.0", *HELD, "--no-advice", "--", "--steps=2")
    answer = done.answer
    assert (done.code, done.boundaries, answer["kind"]) == (0, [("4.35.2", "4.36.0")], "rng")
    assert answer["location"]["what"] == "initial weights"
    assert answer["functions"] == ["transformers/modeling_utils.py::no_init_weights"]


@pytest.mark.slow
def test_releases_that_agree_exit_3(cli):
    done = cli("run", "--good=4.35.1", "--bad=4.35.2", *HELD, "--", "--model=tiny")
    assert (done.code, done.result["status"]) == (3, "no-change")
