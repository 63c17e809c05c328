"""What to do about a change: a later release, a pin, a setting and a patch."""

import subprocess
import sys

import pytest

import lossbisect
from lossbisect.explanation import hunks
from lossbisect.investigation.stages import advise
from toys import CRASHES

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
    titles = [line for line in done.stdout.splitlines() if line[:1].isalpha()]
    assert titles[1:5] == ["What changed: toy 1.0 -> 1.1", "Why", "What to do", "How sure"]
    assert "-    scale = 2.0" in done.stdout
    (tmp_path / "site/toy").mkdir(parents=True)
    (tmp_path / "site/toy/__init__.py").write_bytes(bad.encode())
    subprocess.run(["git", "apply", done.out / "fix.patch"], cwd=tmp_path / "site", check=True)
    code = [sys.executable, "-c", "import toy; print(toy.loss(1))"]
    assert float(subprocess.check_output(code, cwd=tmp_path / "site")) == 1.0 / 1.3


def test_a_fix_past_the_range_is_found_and_a_changed_default_becomes_a_setting(bisect_toy, index):
    index.history([release(), release(default=0.5), release(default=0.5), release(), release()])
    done = bisect_toy("1.0", "1.1")
    assert (done.answer["undone_in"], done.answer["pin"]) == ("1.3", "toy>=1.3")
    assert done.answer["setting"] == "loss(..., smoothing=0.3)"
    assert "`toy.loss` (train.py:4)" in advice(done)


@pytest.mark.parametrize(("last", "undone_in"), [({}, "1.3"), ({"offset": 1}, None)])
def test_only_a_release_that_gives_the_good_result_undoes_it(bisect_toy, index, last, undone_in):
    index.history([release(), release(scale=2.0), release(scale=2.0, offset=1), release(**last)])
    done = bisect_toy("1.0", "1.1")
    assert done.answer["undone_in"] == undone_in
    assert ("from 1.2 on, the results can't be matched" in advice(done)) == (undone_in is None)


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
