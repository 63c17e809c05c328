import csv
import json

import pytest

import lossbisect
from toys import CRASHES, TRAIN, scaled


def test_names_the_first_release_that_differs(index, bisect_toy):
    index.history([1.0] * 9 + [2.0] * 3)
    done = bisect_toy("1.0", "1.11", "--no-explain")
    assert (done.code, done.result["status"]) == (0, "found")
    assert done.boundaries == [("1.8", "1.9")]
    assert done.answer["packages"] == ["toy"]
    assert (done.answer["metric"], done.answer["first_step"]) == ("loss", 1)
    size, release, *_ = done.stdout.split("\n\n")
    assert size == "loss 0.189 -> 0.377 at step 5 (2 times as large)"
    assert release == "First bad release: toy 1.9 (last good: 1.8)."
    assert "Trying" in done.stderr
    with (done.out / "divergence.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["bad"]) for row in rows] == [2.0 / (step + 0.3) for step in range(1, 6)]


def test_the_same_command_again_reproduces_two_runs_and_answers_the_same(index, bisect_toy):
    index.history([1.0, 1.0, 2.0, 2.0])
    first = bisect_toy("1.0", "1.3").result
    again = bisect_toy("1.0", "1.3").result
    assert first["runs"] > 0
    assert again == first | {"runs": 2}


def test_proves_the_guilty_function_by_swapping(index, bisect_toy):
    source = "def scale():\n    return {}\ndef shift():\n    return {}\n"
    source += "def loss(step):\n    return scale() / (step + shift())\n"
    index.history([source.format("1.0", "0.3"), source.format("2.0", "float('0.3')")])
    assert bisect_toy("1.0", "1.1").answer["functions"] == ["toy/__init__.py::scale"]


def test_a_downgrade_is_searched_from_new_to_old(index, bisect_toy):
    index.history([2.0, 1.0, 1.0, 1.0])
    assert bisect_toy("1.3", "1.0", "--no-explain").boundaries == [("1.1", "1.0")]


def test_a_yanked_release_can_be_the_answer_and_previews_are_passed_over(index, bisect_toy):
    index.release("toy", "1.0", scaled(1.0))
    index.release("toy", "1.1rc1", scaled(2.0))
    index.release("toy", "1.1", scaled(2.0), yanked=True)
    index.release("toy", "1.2", scaled(2.0))
    done = bisect_toy("1.0", "latest", "--no-explain")
    assert done.boundaries == [("1.0", "1.1")]
    assert "yanked" in done.result["message"]


def test_steps_around_releases_that_crash_or_will_not_install(index, bisect_toy):
    index.history([1.0, 1.0, 2.0, CRASHES, CRASHES, "raise SystemExit(125)"])
    index.release("toy", "1.6", scaled(2.0), requires=["nowhere"])
    index.release("toy", "1.7", scaled(2.0))
    done = bisect_toy("1.0", "1.7", "--no-explain")
    assert (done.code, done.boundaries) == (0, [("1.1", "1.2")])
    assert "TypeError: this release is broken" in done.stderr


def test_metric_limits_what_is_compared(index, project, bisect_toy):
    index.history([1.0, 2.0])
    script = "import toy\nfrom lossbisect_probes import log\nlog('a', 1)\nlog('b', toy.loss(1))"
    (project / "train.py").write_text(script)
    assert bisect_toy("1.0", "1.1", "--no-explain").answer["metric"] == "b"
    done = bisect_toy("1.0", "1.1", "--metric", "a")
    assert (done.code, "--metric b searches on it" in done.stdout) == (3, True)
    done = bisect_toy("1.0", "1.1", "--metric", "c")
    assert (done.code, "There are: a, b" in done.stderr) == (2, True)


def test_other_random_numbers_are_called_rng_and_a_change_behind_them_is_found(index, bisect_toy):
    source = "import random\nrandom.seed(0)\n{}\ndef loss(step):\n    return {} * random.random()\n"
    draw = "random.uniform(0, 1)"
    index.history([source.format("", 1), source.format(draw, 1), source.format(draw, 2)])
    changes = bisect_toy("1.0", "1.2").result["changes"]
    assert [change["first_bad"] for change in changes] == ["1.1", "1.2"]
    assert [change["kind"] == "rng" for change in changes] == [True, False]


@pytest.mark.parametrize(
    ("change", "said"),
    [("random.uniform(0, 1); SHIFT = 0", "merely different"), ("SHIFT = 9", "worse")],
)
@pytest.mark.slow_after_the_first
def test_seeds_tell_worse_from_merely_different(index, bisect_toy, change, said):
    source = (
        "import random\nrandom.seed(0)\n{}\ndef loss(step):\n    return SHIFT + random.random()"
    )
    index.history([source.format("SHIFT = 0"), source.format(change)])
    answer = bisect_toy("1.0", "1.1", "--no-explain", "--seeds=4").answer
    assert f"The bad side is {said}" in answer["evidence"][-1]


def test_jobs_changes_neither_the_threads_nor_the_stored_runs(index, project, bisect_toy):
    index.history([1.0, 1.0, 2.0])
    check = "import os\nassert os.environ['OMP_NUM_THREADS'] == '3'\n"
    (project / "train.py").write_text(check + TRAIN)
    first = bisect_toy("1.0", "1.2", "--no-explain", "--threads=3", "--jobs=4").result
    again = bisect_toy("1.0", "1.2", "--no-explain", "--threads=3", "--jobs=1").result
    assert (again["runs"], again["changes"]) == (2, first["changes"])


def test_dry_run_shows_the_plan_and_runs_nothing(index, project, bisect_toy):
    index.history([1.0, 1.0, 2.0])
    (project / "train.py").write_text(f"open({str(project / 'ran')!r}, 'w')")
    done = bisect_toy("1.0", "1.2", "--dry-run")
    assert (done.code, "1.0, 1.1, 1.2" in done.stdout) == (0, True)
    assert [path.name for path in project.iterdir()] == ["train.py"]


def test_json_goes_to_stdout_alone(index, bisect_toy):
    index.history([1.0, 2.0])
    done = bisect_toy("1.0", "1.1", "--no-explain", "--json")
    assert json.loads(done.stdout) == done.result


def test_the_python_api_gives_the_same_answer(index, project):
    index.history([1.0, 1.0, 2.0])
    options = lossbisect.Options(package="toy", probe="train.py", explain=False)
    assert lossbisect.run("1.0", "1.2", options).result.changes[0].first_bad == "1.2"
    with pytest.raises(lossbisect.UsageError):
        lossbisect.run("1.0", "7.0", options)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("1.0", "1.7"), "Nearest: 1.1"),
        (("1.0", "v1.0"), "both ends"),
        (("1.0", "main"), "--repo"),
        (("1.0", "1.1", "--probe", "absent.py"), "neither a file nor"),
        (("1.0", "1.1", "--with", "a b"), "not a requirement"),
        (("1.0", "1.1", "--env", "A"), "NAME=VALUE"),
        (("1.0", "1.1", "--device", "tpu"), "auto, cpu"),
        (("1.0", "1.1", "--max-steps", "0"), "from 1 up"),
        (("1.0", "1.1", "--exact", "--rtol", "1"), "--exact"),
        (("1.0", "1.1", "--package", "absent"), "no package named absent"),
        (("1.0", "1.1", "--frobnicate"), "--frobnicate"),
    ],
)
def test_bad_usage_exits_2_and_names_the_way_out(index, bisect_toy, words, said):
    index.history([1.0, 2.0])
    done = bisect_toy(*words)
    assert (done.code, said in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_a_word_that_is_both_a_release_and_a_path_needs_a_prefix(index, project, bisect_toy):
    index.history([1.0, 2.0])
    (project / "1.1").write_text("toy==1.1\n")
    assert "release:1.1 or env:1.1" in bisect_toy("1.0", "1.1").stderr
    assert bisect_toy("1.0", "release:1.1", "--no-explain").code == 0


def test_an_end_that_crashes_exits_5_with_its_cause_and_its_log(index, bisect_toy):
    index.history([1.0, CRASHES])
    done = bisect_toy("1.0", "1.1")
    assert (done.code, done.result["status"]) == (5, "error")
    assert "1.1 won't run: TypeError: this release is broken" in done.stderr
    assert any("Traceback" in log.read_text() for log in done.out.glob("runs/1.1*/*log*"))


def test_asking_for_a_gpu_that_is_not_there_never_falls_back(index, bisect_toy):
    index.history([1.0, 2.0])
    assert bisect_toy("1.0", "1.1", "--device", "cuda").code == 5


def test_an_error_in_json_has_every_key_and_counts_its_runs(index, bisect_toy):
    index.history([1.0, CRASHES])
    done = bisect_toy("1.0", "1.1", "--json")
    printed = json.loads(done.stdout)
    assert (done.code, printed["status"], printed.keys()) == (5, "error", done.result.keys())
    assert printed["runs"] == done.result["runs"] > 0


def test_a_secret_in_a_failure_reaches_neither_stream(index, bisect_toy):
    index.history([1.0, "import os; raise ValueError('refused ' + os.environ['API_KEY'])"])
    done = bisect_toy("1.0", "1.1", "--json", "--env", "API_KEY=open-sesame-42")
    assert "refused REDACTED" in done.stderr
    assert "open-sesame-42" not in done.stdout + done.stderr


def test_seeds_that_run_out_of_runs_say_so(index, bisect_toy):
    index.history([1.0, 2.0])
    done = bisect_toy("1.0", "1.1", "--no-explain", "--seeds=5", "--max-runs=5")
    assert "couldn't be made: --max-runs was reached." in done.answer["evidence"][-1]
