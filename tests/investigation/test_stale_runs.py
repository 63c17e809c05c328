"""An untracked input changes between two invocations. No stored run decides the answer."""

import pytest

from toys import CRASHES

LIBRARY = "import os\ndef loss(step):\n    return float(os.environ.get('BY_LIBRARY', 1)) / step\n"
SCRIPT = """
import os, subprocess, sys, toy
scale = float(sys.argv[1]) + os.path.exists("local" + ".cfg")
scale += len(subprocess.run("cat hidden.txt", shell=True, capture_output=True).stdout)
print("loss:", scale * toy.loss(3))
"""
COMMAND = ("--no-explain", "--cmd", "python train.py ${BY_SHELL:-1}")
CHANGES = {
    "shell variable": lambda project, patch: patch.setenv("BY_SHELL", "2"),
    "library variable": lambda project, patch: patch.setenv("BY_LIBRARY", "2"),
    "optional file": lambda project, patch: (project / "local.cfg").touch(),
    "file read by a child": lambda project, patch: (project / "hidden.txt").write_text("abc"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.slow_after_the_first
def test_identical_releases_are_not_accused(index, project, bisect_toy, monkeypatch, change):
    index.history([LIBRARY] * 4)
    (project / "train.py").write_text(SCRIPT)
    assert bisect_toy("1.0", "1.1", *COMMAND).code == 3
    CHANGES[change](project, monkeypatch)
    done = bisect_toy("1.0", "1.3", *COMMAND)
    assert (done.code, "contradicts the stored one" in done.stdout) == (3, True)
    assert "contradicts" not in bisect_toy("1.0", "1.1", *COMMAND).stdout


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--good=1.0", "--bad=1.2"),
        ("scan", "--from=1.0", "--to=1.2"),
        ("compare", "1.0", "1.2"),
    ],
)
@pytest.mark.slow_after_the_first
def test_stored_agreement_does_not_hide_a_change(index, cli, monkeypatch, words):
    index.history([LIBRARY.replace("BY_LIBRARY", "UNSET"), LIBRARY, LIBRARY])
    words = (*words, "--package=toy", "--probe=train.py", "--no-explain")
    assert not cli(*words).result["changes"]
    monkeypatch.setenv("BY_LIBRARY", "2")
    assert cli(*words).result["changes"][0]["last_good"] == "1.0"


def test_a_stored_failure_of_an_end_is_tried_again(index, bisect_toy, monkeypatch):
    index.history([1.0, f"{LIBRARY}if 'BY_LIBRARY' not in os.environ:\n    exec({CRASHES!r})"])
    assert bisect_toy("1.0", "1.1", "--no-explain").code == 5
    monkeypatch.setenv("BY_LIBRARY", "2")
    assert bisect_toy("1.0", "1.1", "--no-explain").code == 0


def test_a_budget_too_small_to_reproduce_the_boundary_accuses_nobody(index, bisect_toy):
    index.history([1.0, 2.0])
    assert bisect_toy("1.0", "1.1", "--no-explain").code == 0
    assert bisect_toy("1.0", "1.1", "--no-explain", "--max-runs=1").code == 4
