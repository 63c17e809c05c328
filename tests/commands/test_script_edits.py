"""A script that a later release stops at a name: its edits, and the search behind them."""

import json
import subprocess
import sys
import zipfile

import pytest

from lossbisect.report.folder import zip_bundle

LOOP = 'for step in range(1, 4):\n    print(f"step {{step}} loss: {{{}!r}}")\n'


def release(signature, scale=1.0, factor="1"):
    return f"def loss(step, {signature}):\n    return {scale} * {factor} / (step + 0.3)\n"


def script(project, call):
    (project / "train.py").write_text("import toy\n" + LOOP.format(call))


def edits_of(done):
    return [(e["what"], e["release"], e["keeps_results"]) for e in done.result["edits"]]


def apply(done, project):
    subprocess.run(["patch", "-p1", "-i", done.out / "script.patch"], cwd=project, check=True)


def test_edits_in_several_releases_and_a_change_behind_them(index, project, bisect_toy):
    moved = {"toy/tools.py": "def half(x):\n    return x / 2\n"}
    index.history(
        [
            release("quiet=False, lr=1", factor="lr") + moved["toy/tools.py"],
            release("lr=1", factor="lr") + moved["toy/tools.py"],
            {"toy/__init__.py": release("rate=1", factor="rate"), **moved},
            {"toy/__init__.py": release("rate=1", 3.0, "rate"), **moved},
        ]
    )
    mine = "from toy import half, loss\n\ndef private(step):\n"
    mine += "    return half(loss(step, quiet=True, lr=2))\n"
    (project / "mine.py").write_text(mine)
    (project / "train.py").write_text("import mine\n" + LOOP.format("mine.private(step)"))
    done = bisect_toy("1.0", "1.3", "--no-explain")
    assert (done.code, done.boundaries) == (0, [("1.2", "1.3")])
    assert edits_of(done) == [
        ("remove the argument `quiet`", "1.1", True),
        ("import `half` from `toy.tools`", "1.2", True),
        ("rename the argument `lr` to `rate`", "1.2", True),
    ]
    places = [(edit["path"], edit["line"]) for edit in done.result["edits"]]
    assert places == [("mine.py", 4), ("mine.py", 1), ("mine.py", 4)]
    assert (project / "mine.py").read_text() == mine
    assert "rate=2" in (done.out / "repro/probe/mine.py").read_text()

    with zipfile.ZipFile(zip_bundle(done.out)) as bundle:
        published = b"".join(name.encode() + bundle.read(name) for name in bundle.namelist())
    assert not any(word in published for word in (b"script.patch", b"mine.py", b"quiet"))

    apply(done, project)
    newest = {"PYTHONPATH": str(index.folder / "toy-1.3-py3-none-any.whl")}
    printed = subprocess.check_output([sys.executable, "train.py"], cwd=project, env=newest)
    assert f"step 1 loss: {3.0 * 2 / 1.3 / 2!r}" in printed.decode()


def test_an_edit_that_changes_the_results_is_charged_to_no_release(index, project, bisect_toy):
    index.history([release("warm=1", factor="warm"), release("x=0, y=0"), release("x=0, y=0")])
    script(project, "toy.loss(step, warm=2)")
    done = bisect_toy("1.0", "1.2", "--no-explain")
    assert (done.code, done.boundaries) == (3, [])
    assert edits_of(done) == [("remove the argument `warm`", "1.1", False)]
    assert "changes your results: loss 0.606 -> 0.303" in done.stdout
    assert "uv add toy==1.0" in done.result["next_step"]
    assert "train.py:3: remove the argument `warm` (from 1.1; CHANGES the results)" in done.stdout
    assert "What to do\n  To keep your present results" in done.stdout


@pytest.mark.slow
def test_a_rename_with_another_meaning_accuses_no_release(index, project, bisect_toy):
    index.history([release("ratio=1", factor="ratio"), release("steps=1", factor="steps ** 2")])
    script(project, "toy.loss(step, ratio=2)")
    done = bisect_toy("1.0", "1.1", "--no-explain")
    assert done.result["status"] == "inconclusive"
    assert edits_of(done) == [("rename the argument `ratio` to `steps`", "1.1", False)]


def test_a_change_in_the_very_release_of_a_rename_is_found(index, project, bisect_toy):
    index.history([release("lr=1", factor="lr"), release("rate=1", 3.0, "rate")])
    script(project, "toy.loss(step, lr=2)")
    done = bisect_toy("1.0", "1.1", "--no-explain")
    assert (done.code, done.boundaries) == (0, [("1.0", "1.1")])
    assert edits_of(done) == [("rename the argument `lr` to `rate`", "1.1", None)]
    assert "lr=2" in (done.out / "repro/probe/train.py").read_text()
    assert "rate=2" in (done.out / "repro/probe-bad/train.py").read_text()
    newest = {"PYTHONPATH": str(index.folder / "toy-1.1-py3-none-any.whl")}
    printed = subprocess.check_output([sys.executable, done.out / "repro/bad.py"], env=newest)
    assert f"step 1 loss: {6 / 1.3!r}" in printed.decode()


@pytest.mark.slow
def test_a_search_for_the_failure_goes_on_to_the_numbers(index, project, bisect_toy):
    method = "class Net:\n    def {}(self, step):\n        return {} / (step + 0.3)\n"
    index.history([method.format(*one) for one in (("old", 1), ("new", 1), ("new", 2))])
    script(project, "toy.Net().old(step)")
    done = bisect_toy("1.0", "1.2", "--no-explain", "--symptom", "failure")
    assert (done.code, done.answer["first_bad"]) == (0, "1.1")
    assert [(c["symptom"], c["first_bad"]) for c in done.result["changes"]] == [
        ("failure", "1.1"),
        ("numbers", "1.2"),
    ]
    assert edits_of(done) == [("use `new` in place of `old`", "1.1", True)]
    assert "old(step)" in (done.out / "repro/probe/train.py").read_text()


@pytest.mark.slow
def test_a_failure_that_no_edit_mends_keeps_the_edits_before_it(index, project, bisect_toy):
    index.history([release("quiet=0"), release("x=0, y=0"), release("x=0, y=0", factor="None")])
    script(project, "toy.loss(step, quiet=1)")
    done = bisect_toy("1.0", "1.2", "--no-explain")
    assert done.code == 5 and "unsupported operand" in done.stderr
    assert "script.patch" in done.stderr and (done.out / "script.patch").exists()
    assert edits_of(done) == [("remove the argument `quiet`", "1.1", True)]


@pytest.mark.slow
def test_the_answer_says_when_the_edited_script_still_fails(index, project, bisect_toy):
    index.history([release("quiet=0"), release("x=0, y=0"), release("x=0, y=0", factor="None")])
    script(project, "toy.loss(step, quiet=1)")
    done = bisect_toy("1.0", "1.2", "--no-explain", "--symptom", "failure")
    assert "With the script edited: 1.2" in done.stdout and "still fails: TypeError" in done.stdout


@pytest.mark.slow
def test_two_lock_files_name_the_release_of_each_edit(index, project, bisect_toy):
    index.history([release("quiet=0"), *[release("x=0, y=0")] * 2, release("x=0, y=0", 2.0)])
    index.history(["", ""], name="other")
    script(project, "toy.loss(step, quiet=1)")
    (project / "old.txt").write_text("toy==1.0\nother==1.0\n")
    (project / "new.txt").write_text("toy==1.3\nother==1.1\n")
    done = bisect_toy("old.txt", "new.txt", "--no-explain")
    assert (done.code, done.boundaries) == (0, [("1.2", "1.3")])
    assert edits_of(done) == [("remove the argument `quiet`", "1.1", True)]


@pytest.mark.slow
def test_a_notebook_is_patched_in_its_own_format(index, project, bisect_toy):
    index.history([release("quiet=0"), release("x=0, y=0")])
    lines = ("import toy\n" + LOOP.format("toy.loss(step, quiet=1)")).splitlines(keepends=True)
    notebook = project / "my train.ipynb"
    notebook.write_text(json.dumps({"cells": [{"cell_type": "code", "source": lines}]}, indent=1))
    done = bisect_toy("1.0", "1.1", "--no-explain", "--probe", notebook.name)
    assert "quiet" in notebook.read_text().splitlines()[done.result["edits"][0]["line"] - 1]
    apply(done, project)
    assert "toy.loss(step)" in json.loads(notebook.read_text())["cells"][0]["source"][2]


@pytest.mark.slow
def test_a_release_that_lacks_a_name_for_a_while_is_tested_with_an_edit(index, project, bisect_toy):
    def net(signature, scale):
        return (
            f"class Net:\n    def __init__(self, {signature}):\n"
            "        self.pad = locals().get('pad')\n"
            f"    def loss(self, step):\n        return {scale} * self.pad / (step + 0.3)\n"
        )

    index.history([net("pad=1", 1), net("", 3), net("pad=1", 3)])
    start = "import toy\nnet = toy.Net(pad=2)\n"
    (project / "train.py").write_text(start + LOOP.format("net.loss(step)"))
    done = bisect_toy("1.0", "1.2", "--no-explain")
    assert (done.code, done.boundaries) == (0, [("1.0", "1.1")])
    assert edits_of(done) == [
        ("set `pad` after the call, in place of the argument `pad`", "1.1", True)
    ]
    assert "+net = toy.Net()\n+net.pad = 2\n" in (done.out / "script.patch").read_text()


@pytest.mark.slow
def test_the_newest_release_is_tried_on_the_stack_of_its_own_day(index, project, bisect_toy):
    index.release("base", "1.0", "")
    index.release("base", "2.0", "NEW = 1", day="2025-06-01")
    index.history([1.0, 2.0])
    index.release("toy", "1.2", "from base import NEW\n" + release(""), day="2025-07-01")
    done = bisect_toy("1.0", "1.1", "--with", "base")
    advice = " ".join(done.answer["advice"])
    assert "base 2.0" in advice and "Upgrading to 1.2 brings the good numbers back" in advice
    assert done.answer["pin"] == "toy<1.1" and "can't be tried" not in advice
    assert "Upgrading to 1.2 brings" in (done.out / "report.md").read_text()


@pytest.mark.slow
def test_a_search_for_edits_that_runs_out_of_runs_is_left_open(index, project, bisect_toy):
    index.history([release("quiet=0"), release("x=0, y=0")])
    script(project, "toy.loss(step, quiet=1)")
    done = bisect_toy("1.0", "1.1", "--max-runs", "2")
    assert (done.code, done.result["edits"]) == (4, [])


@pytest.mark.slow
@pytest.mark.parametrize(("call", "edits"), [("toy.fit(quiet=1)", 1), ("toy.work()", 0)])
def test_a_failure_is_found_in_a_script_without_results(index, project, bisect_toy, call, edits):
    index.history(["def fit(quiet=0): pass\ndef work(): pass\n", "def fit(): pass\n"])
    (project / "train.py").write_text(f"import toy\n{call}\n")
    done = bisect_toy("1.0", "1.1", "--no-explain", "--symptom", "failure")
    assert (done.code, done.boundaries) == (0, [("1.0", "1.1")])
    assert [edit["keeps_results"] for edit in done.result["edits"]] == [None] * edits


@pytest.mark.slow
def test_a_setting_is_tried_on_a_line_that_was_edited(index, project, bisect_toy):
    signatures = "quiet=0, scale=1", "scale=1", "scale=2"
    index.history([release(signature, factor="scale") for signature in signatures])
    script(project, "toy.loss(step, quiet=1)")
    assert bisect_toy("1.0", "1.2").answer["setting"] == "loss(..., scale=1)"
