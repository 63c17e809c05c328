import random

import pytest

from lossbisect.explanation.functions.contract import Hint, Trial
from lossbisect.report.sentences import sentence


def crowd(size, guilty=()):
    """Two releases in which every function changed alike, and only the guilty ones' values."""
    loss = f"def loss(): return {', '.join(f'f{n:02}()' for n in range(size))}"
    good = "".join(f"def f{n:02}(): return 1\n" for n in range(size))
    bad = "".join(f"def f{n:02}(): return {2 + (n in guilty)} - 1\n" for n in range(size))
    return good + loss, bad + loss


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("seed", range(6))
def test_exactly_the_guilty_set_is_found(releases, seed, width):
    guilty = random.Random(seed).sample(range(20), 1 + seed % 3)
    pair = releases(*crowd(20, guilty))
    finding = pair.find(width=width)
    assert set(finding.functions) == {f"toy/__init__.py::f{n:02}" for n in guilty}
    assert finding.suspects == ()
    assert finding.trials == len(pair.outcomes)
    assert max(map(len, pair.batches)) == width
    patches = [tuple(patch.files.items()) for batch in pair.batches for patch in batch]
    assert len(set(patches)) == len(patches)


def unranked(size, guilty):
    """The same edit to every function, so that ranking can't tell which one counts."""
    body = "".join(f"def f{n:02}(): return VALUE\n" for n in range(size))
    body += f"def loss(): return [{', '.join(f'f{n:02}()' for n in range(size))}][{guilty}]"
    return body.replace("VALUE", "1"), body.replace("VALUE", "2")


def test_one_culprit_among_forty_costs_about_a_dozen_trials(releases):
    finding = releases(*unranked(40, 33)).find()
    assert finding.functions == ("toy/__init__.py::f33",)
    assert finding.trials <= 12


@pytest.mark.parametrize("side", ["good", "bad"])
def test_a_right_hint_costs_one_trial_and_a_control(releases, side):
    finding = releases(*unranked(40, 33)).find(Hint("toy/__init__.py", 34, side, None))
    assert (finding.functions, finding.trials) == (("toy/__init__.py::f33",), 2)


def test_wrong_hints_do_not_change_the_answer(releases):
    hints = Hint("toy/__init__.py", 2), Hint("toy/no.py", 9), Hint(class_name="No"), Hint()
    assert releases(*unranked(9, 7)).find(*hints).functions == ("toy/__init__.py::f07",)


def test_a_class_hint_puts_its_methods_first(releases):
    text = "".join(f"class {c}:\n    def f(self): return N\n" for c in "ABCD")
    text += "def loss(): return [A().f(), B().f(), C().f(), D().f()][3]"
    finding = releases(text.replace("N", "1"), text.replace("N", "2")).find(Hint(class_name="D"))
    assert (finding.functions, finding.trials) == (("toy/__init__.py::D.f",), 2)


def test_a_caller_and_callee_whose_signature_changed_go_together(releases):
    pair = releases(
        "def f(x, scale): return x * scale\ndef loss(): return f(1, scale=2)",
        "def f(x): return x * 3\ndef loss(): return f(1)",
    )
    assert pair.culprits() == {"f", "loss"}
    assert pair.outcomes[0] == "good"


def test_a_crash_is_mended_from_its_traceback(releases):
    pair = releases(
        "def f(): return 1, 2\ndef loss():\n    a, b = f()\n    return a + b",
        "def f(): return 1, 2, 3\ndef loss():\n    a, b, c = f()\n    return a + b + c",
    )
    assert pair.culprits() == {"f", "loss"}
    assert pair.outcomes[:2] == ["crashed", "good"]


def test_old_code_that_cannot_run_on_the_bad_side_is_left_out(releases):
    good, bad = unranked(12, 11)
    check = "\ndef check(): assert 1.0 * 2 and __file__.count('/good/') {}\ncheck()"
    pair = releases(good + check.format("== 1"), bad + check.format("in (0, 1)"))
    assert pair.culprits() == {"f11"}


def test_the_diff_shows_the_culprit_from_good_to_bad(releases):
    assert releases(*unranked(3, 1)).find().diff.splitlines() == [
        "--- good/toy/__init__.py",
        "+++ bad/toy/__init__.py",
        "@@ -2,1 +2,1 @@ f01",
        "-def f01(): return 1",
        "+def f01(): return 2",
    ]


def test_the_same_question_gives_the_same_mixes_and_alters_neither_release(releases):
    first, second = (releases(*crowd(12, [3, 9])) for _ in range(2))
    files = [side.root / "toy/__init__.py" for side in (first.good, first.bad)]
    before = [file.read_bytes() for file in files]
    assert first.find() == second.find()
    assert first.batches == second.batches
    assert [file.read_bytes() for file in files] == before


@pytest.mark.parametrize("width", [1, 4])
def test_no_budget_is_exceeded_or_yields_an_unfinished_proof(releases, width):
    pair = releases(*crowd(6, [1, 4]))
    full = pair.find(width=width)
    for budget in range(full.trials):
        finding = pair.find(budget=budget, width=width)
        assert finding.trials <= budget
        if finding.functions:
            assert finding.functions == full.functions
        else:
            assert 0 < len(finding.suspects) <= 5
            said = "Swapping stopped after" if finding.trials else "No run was left"
            assert said in sentence(finding.evidence)


def test_a_change_outside_python_code_proves_nothing(releases):
    text = "import pathlib\ndef loss(): return pathlib.Path(__file__).with_name('k').read_text()"
    good = {"__init__.py": text, "k": "1"}
    finding = releases(good, {"__init__.py": text, "k": "2"}).find()
    assert (finding.functions, finding.suspects, finding.trials) == ((), (), 0)
    assert "compiled code" in sentence(finding.evidence)
    finding = releases(good, {"__init__.py": text + ".strip()", "k": "2"}).find()
    assert (finding.functions, finding.suspects) == ((), ())
    assert "doesn't undo the change" in sentence(finding.evidence)


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [("crashed", "would not run"), ("other", "third result"), ("good", "nothing swapped")],
)
def test_a_runner_that_always_says_the_same_proves_nothing(releases, outcome, reason):
    pair = releases(*unranked(5, 2))
    finding = pair.find(runner=lambda patches: [Trial(outcome)] * len(patches))
    assert finding.functions == ()
    assert reason in sentence(finding.evidence)


def test_a_file_that_cannot_be_parsed_is_named(releases):
    pair = releases(*unranked(2, 1))
    (pair.bad.root / "toy/__init__.py").write_text("def (")
    assert "toy/__init__.py, which this Python can't parse" in sentence(pair.find().evidence)


def test_the_runners_errors_propagate(releases):
    pair = releases(*unranked(2, 1))
    with pytest.raises(ZeroDivisionError):
        pair.find(runner=lambda patches: 1 / 0)
