"""Failures, text, time and memory, from the command line to the proved function."""

from pathlib import Path

import pytest

FINE = "def work():\n    return 1\n\ndef other():\n    return 0\n"
CALLS = "import toy\ntoy.other()\ntoy.work()\n"


def working(body):
    return FINE.replace("return 1", body)


@pytest.fixture
def bisect_on(bisect_toy, index, project):
    def call(symptom, sources, *more, script=CALLS):
        index.history(sources)
        (project / "train.py").write_text(script)
        last = f"1.{len(sources) - 1}"
        return bisect_toy("1.0", last, "--symptom", symptom, "--no-advice", *more)

    return call


def test_an_unrelated_crash_in_the_middle_is_untestable_and_not_accused(bisect_on):
    bad = working("raise ValueError(f'no room for item {id(object())}')")
    unrelated = working("raise ValueError('this release is broken')")
    done = bisect_on("failure", [FINE, FINE, FINE, unrelated, FINE, bad])
    assert done.code == 0
    assert done.boundaries == [("1.4", "1.5")]
    assert done.answer["functions"] == ["toy/__init__.py::work"]
    assert done.answer["failure"].startswith("ValueError: no room for item")
    assert "toy/__init__.py:2 in work" in (done.out / "report.md").read_text()
    states = [entry["state"] for entry in done.result["timeline"]]
    assert (states[3], states[5]) == ("untestable", "tested")
    assert ",failed,0.0,1.0," in (done.out / "divergence.csv").read_text()


def test_a_hang_is_followed_to_its_function(bisect_on):
    hangs = working("import time; time.sleep(600)")
    done = bisect_on("failure", [FINE, hangs], "--timeout", "4")
    assert done.answer["functions"] == ["toy/__init__.py::work"]
    assert "toy/__init__.py:2 in work" in " ".join(done.answer["evidence"])


def test_a_failing_end_offers_the_command_that_searches_on_it(bisect_toy, index, cli):
    index.history([1.0, "def loss(step):\n    raise SystemExit(3)\n"])
    done = bisect_toy("1.0", "1.1", "--no-explain")
    assert done.code == 5
    offered = done.stderr.rpartition("`lossbisect ")[2].partition("`")[0].split()
    assert offered[-2:] == ["--symptom", "failure"]
    assert cli(*offered).boundaries == [("1.0", "1.1")]


def test_text_beside_a_time_stamp_and_a_librarys_own_messages(bisect_on):
    script = (
        "import os, time, toy\nprint('using toy', toy.__version__)\n"
        "print(time.time(), os.getpid(), 'the answer is', toy.work())\n"
    )
    bodies = ["return 'cat'", "print('Loading the cat'); return 'cat'", "return 'dog'"]
    sources = [f"__version__ = '1.{n}'\n{working(body)}" for n, body in enumerate(bodies)]
    done = bisect_on("numbers", sources, script=script)
    assert done.boundaries == [("1.1", "1.2")]
    assert (done.answer["metric"], done.answer["first_step"]) == ("text", 2)
    assert done.answer["functions"] == ["toy/__init__.py::work"]
    assert "… the answer is cat`,\n  now `… … the answer is dog`" in done.stdout


def test_progress_says_whose_text_a_release_gives(bisect_on):
    sources = [working(f"return {word!r}") for word in ("cat", "cat", "dog", "dog", "dog")]
    done = bisect_on("numbers", sources, "--no-explain", script="import toy\nprint(toy.work())\n")
    assert "1.1: 1 line of text, like 1.0 (" in done.stderr
    assert "1.2: 1 line of text, like 1.4 (" in done.stderr


def test_a_script_that_prints_nothing_steady_is_bad_input(bisect_on):
    script = "import toy, uuid\nprint(uuid.uuid4())\nprint('pid', __import__('os').getpid())\n"
    assert bisect_on("numbers", [FINE, FINE], script=script).code == 2


@pytest.mark.slow
def test_memory_counts_every_process_of_the_tree(bisect_on):
    child = "import time; held = b'x' * 60_000_000; time.sleep(0.25)"
    spawn = f"subprocess.Popen([sys.executable, '-c', {child!r}])"
    one, two = (
        "import subprocess, sys\n" + working(f"[p.wait() for p in [{spawn} for _ in range({n})]]")
        for n in (1, 2)
    )
    done = bisect_on("memory", [one, two], "--no-explain")
    assert (done.code, done.answer["metric"]) == (0, "peak_memory_mb")
    assert done.answer["ratio"] > 1.3
    assert "show_costs=True" in (done.out / "repro/bad.py").read_text()


@pytest.mark.slow
def test_being_killed_for_memory_counts_as_bad(bisect_on):
    done = bisect_on("memory", [FINE, working("import os; os.kill(os.getpid(), 9)")])
    assert done.answer["functions"] == ["toy/__init__.py::work"]
    assert "killed" in done.answer["failure"]


@pytest.mark.parametrize(
    "words",
    [["--symptom", "speed"], ["--symptom", "time", "--exact"], ["--symptom=failure", "--seeds=2"]],
)
def test_an_option_that_means_nothing_for_the_symptom_is_refused(bisect_toy, index, words):
    done = bisect_toy("1.0", "1.1", *words)
    assert (done.code, "--symptom" in done.stderr) == (2, True)


SUITE = """
import pytest, toy
def test_other():
    assert {}
def test_work():
    if not hasattr(toy, "READY"):
        pytest.skip("not yet")
    assert toy.work() == 1
"""


@pytest.mark.parametrize("other", ["True", "pytest.skip()"])
@pytest.mark.slow_after_the_first
def test_a_release_on_which_pytest_skips_the_failing_test_is_not_good(cli, index, project, other):
    index.history([f"READY = 1\n{FINE}", working("return 2"), f"READY = 1\n{working('return 2')}"])
    (project / "test_toy.py").write_text(SUITE.format(other))
    # The toy index has no pytest, so the run borrows the one that is running.
    borrowed = f"import sys; sys.path.append({str(Path(pytest.__file__).parents[1])!r})"
    lines = "# /// script", "# dependencies = []", "# ///", borrowed, "import pytest"
    (project / "suite.py").write_text("\n".join([*lines, "sys.exit(pytest.main())"]))
    words = "--symptom", "failure", "--no-explain", "--env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"
    ends = "--package", "toy", "--good", "1.0", "--bad", "1.2"
    done = cli("run", *ends, "--cmd", "python suite.py", *words)
    assert (done.code, done.answer["untested"]) == (4, ["1.1"])
    assert "pytest skipped" in done.result["timeline"][1]["cause"]
