"""What to do about a change: a later release, a pin, a setting and a patch."""

import subprocess
import sys
from pathlib import Path

import pytest

import lossbisect
from lossbisect.explanation import hunks
from lossbisect.investigation.stages import advise
from toys import CRASHES, scaled

LIBRARY = '''
import warnings

def loss(step, smoothing={default}):
    """{story}"""
    {notice}
    scale = {scale}
    unused = {unused}
    return scale / (step + smoothing) + offset()


def offset():
    """Stands apart from the loss, so that the two can change by themselves."""
    return {offset}
'''
PLAIN = {"default": 0.3, "story": "Old.", "notice": "pass", "scale": 1.0, "unused": 1, "offset": 0}


def release(**changes):
    return LIBRARY.format(**PLAIN | changes)


def advice(done):
    return " ".join(done.answer["advice"])


def test_the_patch_holds_only_the_guilty_line_and_works_without_lossbisect(
    bisect_toy, index, tmp_path
):
    notice = "warnings.warn('The scale will be doubled in 1.1', FutureWarning)"
    bad = release(scale=2.0, unused=2, story="New.").replace("\n", "\r\n")
    index.history([release(notice=notice), bad, bad, CRASHES])
    done = bisect_toy("1.0", "1.1")
    assert done.answer["lines"] == ["toy/__init__.py:7-7"]
    assert (done.answer["pin"], done.answer["undone_in"]) == ("toy<1.1", None)
    for words in ("uv add 'toy<1.1'", "up to 1.2, which", "1.3, can't be tried", "doubled in 1.1"):
        assert words in advice(done)
    assert "-    scale = 2.0" in done.answer["patch"]
    (tmp_path / "site/toy").mkdir(parents=True)
    (tmp_path / "site/toy/__init__.py").write_bytes(bad.encode())
    subprocess.run(["git", "apply", done.out / "fix.patch"], cwd=tmp_path / "site", check=True)
    code = [sys.executable, "-c", "import toy; print(toy.loss(1))"]
    assert float(subprocess.check_output(code, cwd=tmp_path / "site")) == 1.0 / 1.3


@pytest.mark.parametrize(
    ("end", "said"),
    [
        (release(scale=2.0, offset="0 * 1"), "On 1.2, the same patch brings the good numbers back"),
        (release(scale="4.0 / 2"), "That patch wasn't tried on 1.2"),
        (release(scale=2.0, offset=0) + "def loss(step): return 2 / (step + 0.3)", "didn't pass"),
    ],
    ids=["holds", "other lines", "not enough"],
)
@pytest.mark.slow_after_the_first
def test_the_patch_is_tried_on_the_users_own_release_too(bisect_toy, index, end, said):
    index.history([release(), release(scale=2.0), end])
    assert said in advice(bisect_toy("1.0", "1.2"))


def test_a_fix_past_the_range_is_found_and_a_changed_default_becomes_a_setting(bisect_toy, index):
    index.history([release(), release(default=0.5), release(default=0.5), release(), release()])
    done = bisect_toy("1.0", "1.1")
    assert (done.answer["undone_in"], done.answer["pin"]) == ("1.3", "toy>=1.3")
    assert done.answer["setting"] == "loss(..., smoothing=0.3)"
    assert "`toy.loss` (train.py:4)" in advice(done)


@pytest.mark.parametrize(("last", "undone_in"), [({}, "1.3"), ({"offset": 1}, None)])
@pytest.mark.slow_after_the_first
def test_only_a_release_that_gives_the_good_result_undoes_it(bisect_toy, index, last, undone_in):
    index.history([release(), release(scale=2.0), release(scale=2.0, offset=1), release(**last)])
    done = bisect_toy("1.0", "1.1")
    assert done.answer["undone_in"] == undone_in
    measured = "On 1.3, `loss` is off from 1.0's by up to 1. On 1.1 it is off by up to 0.769."
    assert (measured in advice(done)) == (undone_in is None)
    assert "doesn't help" not in advice(done)


@pytest.mark.slow
def test_a_release_on_the_way_that_is_as_far_off_is_not_listed(bisect_toy, index):
    later = [release(scale=2.0, offset=0.01), release(scale=2.0, offset=1)]
    index.history([release(), release(scale=2.0), *later])
    said = advice(bisect_toy("1.0", "1.1"))
    assert ("On 1.2," in said, "On 1.3," in said) == (False, True)


@pytest.mark.slow
def test_a_second_change_is_given_a_pin_from_before_the_first(bisect_toy, index):
    index.history([release(), release(), release(offset=1), release(offset=1, scale=90.0)])
    index.projects["toy"][1]["yanked"] = True
    done = bisect_toy("1.0", "1.3")
    assert [change["pin"] for change in done.result["changes"]] == ["toy==1.0"] * 2
    second = " ".join(
        [*done.result["changes"][1]["advice"], *done.result["changes"][1]["evidence"]]
    )
    assert ("leaves the earlier ones" in second, "good numbers" in second) == (True, False)


@pytest.mark.slow
def test_a_cure_for_memory_has_to_keep_the_results(bisect_toy, index):
    library = "def loss(step):\n    held = b'x' * {}\n    return {} / (step + 0.3)\n"
    index.history([library.format(1, 1), library.format(60_000_000, 4)])
    done = bisect_toy("1.0", "1.1", "--symptom", "memory")
    assert done.answer["lines"] == ["toy/__init__.py:2-3"]


@pytest.mark.slow
def test_a_yanked_release_is_offered_only_with_a_warning(bisect_toy, index):
    index.history([1.0, 2.0])
    index.projects["toy"][0]["yanked"] = True
    done = bisect_toy("1.0", "1.1")
    assert (done.answer["pin"], "It is yanked" in advice(done)) == ("toy==1.0", True)


def test_what_stops_a_crash_is_a_cure_only_with_the_good_results(bisect_toy, index):
    good = "def loss(step):\n    parts = [1 / step]\n    return parts[0]\n"
    bad = """def loss(step, stub=False):
    if stub:
        return 0.5
    parts = {'a': 3 / step}
    return parts[0]
"""
    index.history([good, bad, good.replace("1 /", "5 /")])
    done = bisect_toy("1.0", "1.1", "--symptom", "failure")
    assert (done.answer["setting"], done.answer["pin"]) == (None, "toy<1.1")
    assert "+    parts = [1 / step]" in done.answer["patch"]
    assert "fix.patch lets the run finish, with the good side's results" in advice(done)
    assert "1.2 lets the run finish, but its results differ" in advice(done)


# The toy index has no pytest, so the run borrows the one that is running.
UNDER_PYTEST = f"""import sys
sys.path.append({str(Path(pytest.__file__).parents[1])!r})
__import__("pytest").main(["-s", "-qq", "train.py"])
"""


@pytest.mark.parametrize(
    "launcher", ["", "import train", "import runpy; runpy.run_path('train.py')", UNDER_PYTEST]
)
@pytest.mark.slow_after_the_first
def test_a_setting_is_written_into_the_calls_that_take_it(cli, index, project, launcher):
    library = (
        "from typing import NamedTuple\nclass Plan(NamedTuple):\n    a: int\n    b: int = {}\n"
    )
    index.history([library.format(1), library.format(2)])
    script = """import toy, types
mine = types.SimpleNamespace(Plan=lambda a: a)
mine.Plan(1)
print("é loss:", 1 / 7 / sum(toy.Plan(
    (3),  # The size.
)))
"""
    (project / "train.py").write_text(script)
    (project / "outer.py").write_text(launcher)
    ends = "--package", "toy", "--good", "1.0", "--bad", "1.1"
    alone = "--env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"
    done = cli("run", *ends, *alone, "--probe", "outer.py" if launcher else "train.py")
    assert "adding `b=1` to `toy.Plan` (train.py:4) brings" in advice(done)
    assert (project / "train.py").read_text() == script


@pytest.mark.parametrize(
    ("start", "encoding"), [("\ufeff", "utf-8"), ("# coding: cp1252\n", "cp1252")]
)
@pytest.mark.slow_after_the_first
def test_a_patch_fits_a_file_in_any_encoding(bisect_toy, index, tmp_path, start, encoding):
    good, bad = (f"{start}def loss(step):\n    return {n} * len('é€') / step\n" for n in (1, 2))
    index.history([{"toy/__init__.py": text.encode(encoding)} for text in (good, bad)])
    patch = bisect_toy("1.0", "1.1").out / "fix.patch"
    (tmp_path / "site/toy").mkdir(parents=True)
    (file := tmp_path / "site/toy/__init__.py").write_bytes(bad.encode(encoding))
    subprocess.run(["git", "apply", patch], cwd=tmp_path / "site", check=True)
    assert file.read_bytes() == good.encode(encoding)


def test_a_package_that_a_release_forces_to_move_is_not_called_held(bisect_toy, index):
    for name, version in (("numpy", "1.0"), ("numpy", "2.0"), ("steady", "1.0")):
        index.release(name, version, "")
    index.release("toy", "1.0", scaled(1.0), ["numpy<2"])
    index.release("toy", "1.1", scaled(2.0), ["numpy>=2"])
    done = bisect_toy("1.0", "1.1", "--no-explain", "--with", "steady")
    (held,) = (note for note in done.result["notes"] if note.startswith("Held for every"))
    assert ("steady 1.0" in held, "numpy" in held) == (True, False)


def test_a_bug_in_the_advice_loses_neither_the_finding_nor_the_rest(project, index, monkeypatch):
    index.history([1.0, 2.0])
    monkeypatch.setattr(advise, "with_patch", lambda *_: 1 / 0)
    options = lossbisect.Options(package="toy", probe="train.py")
    (change,) = lossbisect.run("1.0", "1.1", options).result.changes
    assert (change.functions, change.pin) == (("toy/__init__.py::loss",), "toy<1.1")
    assert "A patch is left open: this is a bug in lossbisect" in change.advice[-1]


def test_no_advice_stops_at_the_function(bisect_toy, index):
    index.history([1.0, 2.0, 1.0])
    done = bisect_toy("1.0", "1.1", "--no-advice")
    assert done.answer["functions"]
    assert (done.answer["advice"], done.answer["undone_in"]) == ([], None)
    assert not (done.out / "fix.patch").exists()


def test_an_edited_line_is_a_hunk_apart_from_the_rewritten_ones_beside_it():
    before = {"a.py": "cache(length, device, dtype)\nresult = (\n    cos.to(dtype),\n)\n"}
    after = {"a.py": "cache(length, device)\nresult = cos\n"}
    assert [hunk.place for hunk in hunks.hunks_between(before, after)] == ["a.py:1-1", "a.py:2-4"]


def test_hunks_that_are_needed_together_are_both_kept():
    before = {"a.py": "".join(f"x{n} = 0\n" for n in range(12))}
    after = {"a.py": before["a.py"].replace("0\n", "1\n")}

    def cures(files):
        return "x3 = 1" in files["a.py"] and "x9 = 1" in files["a.py"]

    every = hunks.hunks_between(before, after)
    kept, finished = hunks.fewest(before, every, cures, budget=16)
    assert ([hunk.place for hunk in kept], finished) == (["a.py:4-4", "a.py:10-10"], True)
    kept, finished = hunks.fewest(before, every, cures, budget=2)
    assert (cures(hunks.applied(before, kept)), finished) == (True, False)


def test_a_likely_setting_precedes_the_swaps_and_the_search_goes_on_behind_it(bisect_toy, index):
    library = "def loss(step, frozen={}):\n    return 0.5 if frozen else {} / (step + 0.3)\n"
    index.history([library.format(*one) for one in ((False, 1), (True, 1), (True, 1), (True, 2))])
    done = bisect_toy("1.0", "1.3")
    assert done.stderr.index("frozen=False") < done.stderr.index("1.1 with the old loss")
    assert done.boundaries == [("1.0", "1.1"), ("1.2", "1.3")]
    masked = done.result["changes"][1]
    assert masked["condition"] == done.answer["setting"] == "loss(..., frozen=False)"
    assert masked["functions"] == ["toy/__init__.py::loss"]
    assert "That setting isn't enough on 1.3" in advice(done)


def test_an_option_for_a_default_outside_python_goes_into_the_users_dictionary(
    bisect_toy, index, project
):
    library = """import pathlib
def fit(options):
    method = options.get("method") or pathlib.Path(__file__).with_name("default").read_text()
    return len(method) / 7
class Model:
    def __init__(self, depth, rate, method):
        assert method
"""
    checked = library + "        if method == 'exact': pass\n"
    sides = ((library, "exact"), (checked, "hist"), (checked, "hist"))
    index.history([{"toy/__init__.py": code, "toy/default": text} for code, text in sides])
    script = "import toy\nparams = {'depth': 3, 'rate': 1}\nprint('loss:', toy.fit(params))\n"
    (project / "train.py").write_text(script)
    done = bisect_toy("1.0", "1.2")
    assert (done.answer["functions"], done.answer["setting"]) == ([], "dict(..., method='exact')")
    assert "to `params` (train.py:2) brings" in advice(done)
    assert "With that setting, 1.2 agrees with 1.1 over the whole run" in advice(done)
