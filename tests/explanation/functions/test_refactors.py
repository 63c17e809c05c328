"""Causes that lie behind code which was moved, renamed or rewritten."""

from dataclasses import replace

import pytest

from lossbisect.explanation.functions.contract import Hint
from lossbisect.report.sentences import sentence


def test_a_function_that_moved_and_was_renamed_is_named_and_its_caller_is_not(releases):
    good = {
        "__init__.py": "from .core import loss",
        "core.py": "def _scale(k): return k\ndef loss(): return _scale(3) / 7",
    }
    bad = {
        "__init__.py": "from .losses import compute_loss as loss",
        "losses.py": "from .utils import rescale\ndef compute_loss(): return rescale(3) / 7",
        "utils.py": "def rescale(k): return 2 * k",
    }
    proof = releases(good, bad).find()
    assert (proof.functions, proof.proved_by) == (("toy/utils.py::rescale",), "old code")


def test_a_renamed_class_is_followed_through_its_alias(releases):
    good = "class Old:\n    def f(self): return 1 + isinstance(self, Old)\n"
    bad = "class New:\n    def f(self): return 5 + isinstance(self, New)\nOld = New\n"
    call = "def loss(): return Old().f()"
    assert releases(good + call, bad + call).culprits() == {"New.f"}


def test_old_code_that_names_a_renamed_class_is_given_the_new_one(releases):
    good = "class Old:\n    def f(self): return 1\ndef loss(): return Old().f()"
    bad = "class New:\n    def f(self): return 1\ndef loss(): return New().f() + 1"
    pair = releases(good, bad)
    assert (pair.culprits(), "crashed" in pair.outcomes) == ({"loss"}, False)


def test_old_code_is_given_a_name_that_is_now_imported_only_for_typing(releases):
    good = "from fractions import Fraction\ndef loss(): return Fraction(1, 2)"
    bad = "import typing\nif typing.TYPE_CHECKING:\n    from fractions import Fraction\n"
    pair = releases(good, bad + "def loss(): return 2")
    assert (pair.culprits(), "crashed" in pair.outcomes) == ({"loss"}, False)


# Stands for another package, whose version for one release won't serve the other's code.
ONLY_ON = "assert (pathlib.Path(__file__).parent / '{}').exists()"


def rewritten(releases, good, bad, new_runs_in_the_old=False):
    check = "pass" if new_runs_in_the_old else ONLY_ON.format("new")
    start = "import pathlib\ndef loss(x=None):\n    "
    return releases(
        {"__init__.py": f"{start}{ONLY_ON.format('old')}\n    {good}", "old": ""},
        {"__init__.py": f"{start}{check}\n    {bad}", "new": ""},
    )


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("return x", "if x is None:\n        x = 'auto'\n    return x"),
        ("def one(): return 1\n    x = one()\n    return x", "return x"),
        ("if x is None:\n        x = 1\n    return x", "if x == 0:\n        x = 1\n    return x"),
        ("x = 1\n    y = 2\n    return x, y", "x = 3\n    y = 4\n    return x, y"),
    ],
    ids=["added", "removed with its helper", "condition", "two together"],
)
def test_a_statement_is_restored_where_its_function_will_not_run(releases, good, bad):
    proof = rewritten(releases, good, bad).find()
    assert (proof.functions, proof.proved_by) == (("toy/__init__.py::loss",), "old lines")
    assert "some lines of `loss`" in sentence(proof.evidence)
    assert ("pathlib" in proof.diff, bool(proof.patch)) == (False, True)


def test_a_statement_is_preferred_to_many_definitions_that_only_run_together(releases):
    chain = """
        def a(ARG): return b(ARG=ARG)
        def b(ARG): return c(ARG=ARG)
        def c(ARG):
            scale = N
            return scale * ARG
        def loss(): return a(ARG=3)
    """
    good, bad = (chain.replace("ARG", arg).replace("N", n) for arg, n in ("x1", "y2"))
    proof = releases(good, bad).find()
    assert (proof.functions, proof.proved_by) == (("toy/__init__.py::c",), "old lines")


def test_an_old_statement_is_given_a_parameter_that_was_renamed(releases):
    # As the user's script does once it is edited, the caller suits its own release.
    caller = "import pathlib\nNAME = pathlib.Path(__file__).with_name('k').read_text()\n"
    caller += "def loss(): return fit(**{NAME: 2})\n"
    pair = releases(
        {"__init__.py": caller + "def fit(lr):\n    return 1.0 * lr", "k": "lr"},
        {"__init__.py": caller + "def fit(rate):\n    return 1.4 * rate", "k": "rate"},
    )
    assert pair.culprits() == {"fit"}


def test_new_code_is_tried_in_the_good_release_where_no_old_line_fits(releases):
    good = "y = pathlib.Path(__file__).with_name('old').stat().st_size\n    return y"
    pair = rewritten(releases, good, "return 2", new_runs_in_the_old=True)
    proof = pair.find()
    assert (proof.functions, proof.proved_by) == (("toy/__init__.py::loss",), "new code")
    assert ("+    return 2" in proof.diff, proof.patch) == (True, {})
    unproved = pair.find(both_ways=False)
    assert (unproved.functions, unproved.suspects) == ((), ("toy/__init__.py::loss",))
    assert "compiled" not in sentence(unproved.evidence)


def test_a_side_effect_of_a_new_module_is_proved_by_whole_files(releases):
    core = {"core.py": "OPTIONS = {'eps': 3}\ndef loss(): return OPTIONS['eps']"}
    start = "from .core import loss\n"
    added = {
        "__init__.py": start + "from . import _compat",
        "_compat.py": "from .core import OPTIONS\nOPTIONS['eps'] = 4",
    }
    proof = releases(core | {"__init__.py": start}, core | added).find()
    assert (proof.functions, proof.proved_by) == (("toy/__init__.py::__init__.py",), "old lines")
    assert "+from . import _compat" in proof.diff


def test_the_order_of_fields_is_proved_by_whole_files(releases):
    text = "import typing\nclass C(typing.NamedTuple):\n    {}: int\n    {}: int\n"
    text += "def loss(): return C(1, 2).a"
    assert releases(text.format("a", "b"), text.format("b", "a")).culprits() <= {"C.a", "C.b"}


def test_python_code_is_not_ruled_out_while_a_package_hides_an_old_module(releases):
    start = {"__init__.py": "from .core import loss"}
    code = "import os\ndef loss(): return os.path.basename(__file__)"
    proof = releases(start | {"core.py": code}, start | {"core/__init__.py": code}).find()
    assert "left open" in sentence(proof.evidence)


def test_suspects_are_nearest_to_the_result_first_and_show_no_docstring(releases):
    text = "".join(f"def {name}():\n    'DOC'\n    return N\n" for name in "bca")
    text += "def loss(): return b(), c(), a()"
    good, bad = (text.replace("N", n).replace("DOC", f"Doc {n}.") for n in "12")
    proof = releases(good, bad).find(budget=0)
    assert [name[-1] for name in proof.suspects] == ["a", "c", "b"]
    assert "Doc" not in proof.diff


def test_code_after_a_model_whose_outputs_agree_comes_before_the_models_own(releases):
    text = "def model(): return 0.5 * 3 ** POWER\ndef after(x): return x if 'WORD' < 'b' else -x\n"
    text += "def loss(): return after(model())"
    sides = (("1", "a"), ("1.0 / 1", "c"))
    pair = releases(*(text.replace("POWER", n).replace("WORD", word) for n, word in sides))
    assert pair.find(budget=0).suspects[0] == "toy/__init__.py::model"
    pair.good, pair.bad = (replace(s, called_for_same_output=3) for s in (pair.good, pair.bad))
    assert pair.find(budget=0).suspects[0] == "toy/__init__.py::after"


def test_a_removed_statement_brings_the_one_that_binds_what_it_rebinds(releases):
    pair = rewritten(releases, "y = [1]\n    y = y * 2\n    x = len(y)\n    return x", "return x")
    assert "-    y = [1]" in pair.find().diff


def test_the_code_that_sets_a_hinted_name_comes_first(releases):
    text = "def f():\n    kind = N\n    return kind\ndef g(): return 0.5 * N * 0\n"
    text += "def loss(): return f() + g()"
    proof = releases(text.replace("N", "1"), text.replace("N", "2")).find(Hint(name="kind"))
    assert (proof.functions, proof.trials) == (("toy/__init__.py::f",), 2)


def test_a_check_that_gave_the_same_answer_on_both_sides_comes_last(releases):
    text = "def model(): return 'WORD'\ndef has_torch(): return 0.5 * N > 0\n"
    text += "def loss(): return (model(), has_torch())"
    pair = releases(*(text.replace("N >", f"{n} >").replace("WORD", n) for n in "12"))
    assert pair.find(budget=0).suspects[0] == "toy/__init__.py::has_torch"
    answers = [("toy/__init__.py", 2, "has_torch", True)]
    pair.good, pair.bad = (replace(side, answers=answers) for side in (pair.good, pair.bad))
    assert pair.find(budget=0).suspects[0] == "toy/__init__.py::model"


def test_an_old_constructor_is_given_only_the_line_that_asks_for_a_new_attribute(releases):
    text = """
        class Config:
            def __init__(self, {options}):
                {settings}
        class Stack:
            def __init__(self{shared}): pass
        class Model:
            def __init__(self, config):
                self.config, self.stack = config, Stack({given})
                {parallel}
            def forward(self, x):
                {uses_parallel}
                if self.config.{flag}:
                    x = x * 0.5
                return x
        def loss(): return Model(Config(tied=False)).forward(3)
    """
    good = text.format(
        options="**options",
        settings="self.tied = options['tied'] * 1.0",
        shared=", shared",
        given="1",
        parallel="self.parallel = False",
        uses_parallel="x = x + self.parallel",
        flag="tied",
    )
    settings = "self.scaled = options.get('tied') is not False; self.tied = True"
    unused = dict.fromkeys(("shared", "given", "parallel", "uses_parallel"), "")
    bad = text.format(options="tied, **options", settings=settings, flag="scaled", **unused)
    proof = releases(good, bad).find(Hint(class_name="Config"))
    names = {name.partition("::")[2] for name in proof.functions}
    assert (names, proof.proved_by) == ({"Config.__init__", "Model.forward"}, "old lines")


def test_a_changed_default_is_named_before_a_line_that_overwrites_its_effect(releases):
    good = """
        def build(ARG):
            if ARG is None:
                return 0
            scales = [0.5 * 2.0]
            return sum(scales)
        def load(ARG): return build(ARG=ARG)
        def choose(ARG):
            return load(ARG=ARG)
        def loss(): return choose(ARG=1)
    """
    bad = good.replace("scales = [0.5 * 2.0]", "pass").replace(
        "if ARG is None:", "while ARG: scales = [ARG]; break\n            if ARG is None:"
    )
    bad = bad.replace("return load(", "if ARG == 1: ARG = 2\n            return load(")
    proof = releases(good.replace("ARG", "x"), bad.replace("ARG", "y")).find()
    assert proof.functions == ("toy/__init__.py::choose",)
