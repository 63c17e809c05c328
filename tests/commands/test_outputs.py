"""Everything that a run prints or writes is a result, until an experiment shows that it isn't."""

import pytest

from toys import TRAIN, scaled

LIBRARY = """
import logging, os, time, warnings
class Model:
    def __repr__(self):
        return "Model(\\n  (attention): {attention}()\\n)"
def score():
    return {score}
def work():
    warnings.warn("{attention} will go in 4.{score}")
    logging.getLogger("toy").warning("Using {attention}")
    time.sleep({seconds})
def evaluate(path):
    open(path, "w").write("{score}")
def save():
    os.mkdir("saved")
    open("saved/config.json", "w").write("{attention}")
    os.system("echo {attention} > saved/words.txt")
"""


@pytest.fixture
def search(bisect_toy, index, project):
    def on(script, score=1, seconds=0):
        good = LIBRARY.format(attention="Eager", score=1, seconds=0)
        bad = LIBRARY.format(attention="Fused", score=score, seconds=seconds)
        sources = (
            f"__version__ = '1.{n}'\n{scaled(1.0)}{one}" for n, one in enumerate((good, bad))
        )
        index.history(list(sources))
        (project / "train.py").write_text(
            f"import contextlib, datetime, io, json, logging, sys, time, toy\n{script}"
        )
        return bisect_toy("1.0", "1.1", "--no-explain")

    return on


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("logging.warning('correct after loading: %d', toy.score())", "after loading: 2"),
        (
            "e = sys.stderr = io.TextIOWrapper(sys.stderr.detach()); print(toy.score(), file=e)",
            "`2`",
        ),
        ("toy.evaluate('./hits.txt')", "`hits.txt` was `1`"),
        ("json.dump({'a': {'hits': toy.score()}}, open('scores.json', 'w'))", "a/hits: 2"),
        ("open(f'{time.time()}.txt', 'w').write(f'{toy.score()} cats')", "2 cats"),
        ("__import__('os').system(f'echo {toy.score()} > /var/tmp/hits')", "/var/tmp/hits"),
    ],
)
@pytest.mark.slow_after_the_first
def test_a_result_beside_equal_losses_is_found_wherever_it_goes(search, script, named):
    done = search(f"{TRAIN}{script}", score=2)
    assert done.boundaries == [("1.0", "1.1")]
    assert named in " ".join(done.answer["evidence"])


def test_a_table_that_is_the_only_result_is_read_as_numbers(search):
    done = search("open('m.csv', 'w').write(f'step,loss\\n1,0.5\\n2,{toy.score()}.5\\n')", score=2)
    assert (done.answer["metric"], done.answer["first_step"]) == ("loss", 2)


def test_notices_descriptions_and_a_steady_timing_raise_no_alarm_and_are_listed(search):
    script = (
        "logging.basicConfig(handlers=[logging.StreamHandler(), logging.FileHandler('log')])\n"
        "start, then = time.time(), datetime.datetime.now()\n"
        "with contextlib.redirect_stderr(open('errors', 'w', 1)):\n    toy.work()\n"
        "print(f'Ready in {time.time() - start:.0f} s')\nprint('toy:', toy.__version__)\n"
        "print(f'Waited {(datetime.datetime.now() - then).total_seconds():.0f} s')\n"
        f"print(toy.Model(), toy.__file__)\ntoy.save()\n{TRAIN}"
    )
    done = search(script, seconds=0.9)
    assert done.code == 3
    listed = {(one["where"], one["bad"], one["reason"]) for one in done.result["set_aside"]}
    assert listed >= {
        ("stdout", "Ready in 1 s", "varies"),
        ("stdout", "  (attention): Fused()", "notice"),
        ("log", "WARNING:toy:Using Fused", "notice"),
        ("saved/config.json", None, "library's file"),
        ("saved/words.txt", None, "library's file"),
    }
    assert "Left out of the comparison" in done.stdout


def test_a_file_that_cannot_be_read_leaves_the_question_open(search):
    done = search("open('out.pkl', 'wb').write(bytes([0, toy.score()]))\nprint('Saved')", score=2)
    assert (done.code, "`out.pkl` differs" in done.result["message"]) == (4, True)


def test_a_run_that_resumes_and_does_nothing_shows_nothing(search, project):
    (project / "state.json").write_text("0.25")
    done = search("print('loss:', json.load(open('state.json')))", score=2)
    assert (done.code, "`state.json`" in done.result["message"]) == (4, True)


def test_nor_does_one_that_leaves_the_work_to_a_child(search):
    done = search("__import__('subprocess').Popen(['sleep', '30'])\nprint('Submitted')", score=2)
    assert (done.code, "`sleep 30` was still running" in done.result["message"]) == (4, True)
