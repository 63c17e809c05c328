"""Each kind of edit is found under its own name, by running real patches."""

import pytest

BASE = "class Base:\n    k = 1\n    def f(self): return 1\n"
CALL = "def loss(): return A().f()\n"
TWICE = "def twice(f): return lambda *a: 2 * f(*a)\n"

EDITS = {
    "method": ("A.f", "class A:\n    def f(self): return <1|2>\n" + CALL),
    "default argument": ("loss", "def loss(x=<1|2>): return x"),
    "decorator": ("loss", TWICE + "<|@twice\n>def loss(): return 1"),
    "body of a decorator": ("d", "def d(f): return lambda: <1|2> * f()\n@d\ndef loss(): return 1"),
    "constant": ("EPS", "EPS = <1|2>\ndef loss(): return EPS"),
    "constant behind a constant": ("A", "A = <1|2>\nB = A + 1\ndef loss(): return B"),
    "constant under an if": ("A", "if True:\n    A = <1|2>\ndef loss(): return A"),
    "constant beside non-ASCII text": ("A", "S = 'é→'; A = <1|2>\ndef loss(): return A"),
    "lambda": ("loss", "loss = lambda: <1|2>"),
    "table entry": ("T['a']", "T = {'a': 1}\n<|T['a'] = 2>\ndef loss(): return T['a']"),
    "removed statement": ("T.append(...)", "T = []\n<T.append(1)|>\ndef loss(): return len(T)"),
    "import": ("f", "from math import <floor|ceil> as f\ndef loss(): return f(1.5)"),
    "import that hides a builtin": (
        "pow",
        "<|from math import pow>\nloss = lambda: str(pow(2, 2))",
    ),
    "added override": ("A.f", BASE + "class A(Base):\n    <pass|def f(self): return 2>\n" + CALL),
    "removed override": ("A.f", BASE + "class A(Base):\n    <def f(self): return 2|pass>\n" + CALL),
    "added attribute": ("A.k", BASE + "class A(Base):\n    <pass|k = 2>\ndef loss(): return A.k"),
    "added special method": (
        "A.__bool__",
        "class A:\n    <pass|def __bool__(self): return False>\ndef loss(): return bool(A())",
    ),
    "base class": (
        "A",
        BASE + "class B:\n    def f(self): return 2\nclass A(<Base|B>):\n    pass\n" + CALL,
    ),
    "dataclass field": (
        "C.eps",
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n    eps: int = <1|2>\n"
        "def loss(): return C().eps",
    ),
    "property with a setter": (
        "A.x",
        "class A:\n    @property\n    def x(self): return <1|2>\n    @x.setter\n"
        "    def x(self, v): pass\ndef loss():\n    A().x = 0\n    return A().x",
    ),
    "function that became an import": (
        "floor",
        "<def floor(x): return 7|from math import floor>\ndef loss(): return floor(1.5)",
    ),
    "function that was indented": (
        "loss",
        "<def loss():\n    return len('''\n a''')|if True:\n    def loss():\n        return 0>",
    ),
}


def both(template):
    """The two texts of a template that holds one `<good|bad>`."""
    before, _, rest = template.partition("<")
    choice, _, after = rest.partition(">")
    return [before + text + after for text in choice.split("|")]


@pytest.mark.parametrize("edit", EDITS)
def test_the_edit_is_proved(releases, edit):
    name, template = EDITS[edit]
    assert releases(*both(template)).culprits() == {name}


def test_docstrings_annotations_and_code_that_never_ran_are_not_swapped(releases):
    pair = releases(
        "def unused(): return 1\ndef f(x):\n    y = x\n    return y\ndef loss(): return f(1)",
        "def unused(): return 2\ndef f(x: int) -> int:\n    'Doc.'\n    y: int = x  # Why.\n"
        "    return y\ndef loss(): return f(2)",
    )
    assert pair.find(budget=0).suspects == ("toy/__init__.py::loss",)


def test_removed_helpers_come_back_across_files_and_are_not_blamed(releases):
    good = {
        "__init__.py": """
            from . import kept
            from .gone.deep import Scale
            def loss(): return helper(Scale()) + kept.late()
            def helper(scale: Scale): return scale.by * TABLE["a"]
            TABLE = {}
            TABLE["a"] = 5
        """,
        "gone/__init__.py": "",
        "gone/deep.py": "from ..kept import THREE\nclass Scale:\n    by = THREE",
        "kept.py": "import math\nTHREE = math.floor(3.5)\ndef late(): return 1",
    }
    pair = releases(good, {"__init__.py": "def loss(): return 0", "kept.py": ""})
    assert pair.culprits() == {"loss"}
    assert "crashed" not in pair.outcomes


def test_a_removed_method_that_only_old_code_calls_is_not_blamed(releases):
    good = "class A:\n    def g(self): return 1\n    def f(self): return self.g()\n" + CALL
    assert releases(good, "class A:\n    def f(self): return 2\n" + CALL).culprits() == {"A.f"}


def test_an_old_override_that_old_code_calls_is_blamed_too(releases):
    good = "class A(Base):\n    def f(self): return 5\n    def g(self): return self.f() + 1\n"
    bad = "class A(Base):\n    def g(self): return self.f() + 2\n"
    call = "def loss(): return A().g()"
    assert releases(BASE + good + call, BASE + bad + call).culprits() == {"A.f", "A.g"}


def test_an_old_import_that_fails_here_does_not_break_the_mix(releases):
    good = "if False:\n    import not_installed\ndef loss(): return 1 or not_installed.x"
    assert releases(good, "def loss(): return 2").culprits() == {"loss"}


def test_a_function_that_moved_is_named_where_it_now_lives(releases):
    good = {
        "__init__.py": "from .a import f\ndef loss(): return f()",
        "a.py": "K = 3\ndef f():\n    from .one import ONE\n    return K + ONE",
        "one.py": "ONE = 1",
    }
    bad = {
        "__init__.py": "from .sub.b import f\ndef loss(): return f()",
        "sub/__init__.py": "",
        "sub/b.py": "def f(): return 0",
    }
    assert releases(good, bad).culprits() == {"toy/sub/b.py::f"}


def test_a_base_class_that_was_removed_comes_back_before_its_heir(releases):
    good = BASE + "class A(Base):\n    pass\n" + CALL
    bad = "class New:\n    def f(self): return 2\nclass A(New):\n    pass\n" + CALL
    assert releases(good, bad).culprits() == {"A"}


def test_every_name_that_a_swapped_statement_binds_is_listed(releases):
    assert releases(*both("A, B = 1, <2|3>\ndef loss(): return A + B")).culprits() == {"A", "B"}


def test_support_does_not_swap_a_constant_unlisted(releases):
    good = "B = 0\nA, B = 1, 2\ndef loss(): return A, B"
    finding = releases(good, "B = 3\ndef loss(): return 0, B").find()
    assert "toy/__init__.py::B" in finding.functions


def test_a_removed_override_of_another_librarys_method_is_blamed(releases):
    method = "    def count(self, x): return super().count(x) + 1\n"
    good = f"class A(list):\n{method}def loss(): return A().count(0)"
    bad = "class A(list):\n    pass\ndef loss(): return 5"
    assert releases(good, bad).culprits() == {"A.count", "loss"}


def test_a_name_that_was_imported_and_is_now_defined_here(releases):
    good = "from fractions import Fraction\ndef loss(): return float(Fraction(1, 2))"
    bad = """
        class Fraction:
            def __init__(self, value): self.value = value
        def loss(): return Fraction(0.7).value
    """
    assert releases(good, bad).culprits() == {"Fraction", "loss"}


CONDITIONAL_VALUES = {
    "the second branch": "if not ON:\n    from absent import V\n    K = V\nelse:\n    K = 1",
    "the first branch": "if ON:\n    import math\n    K = 1\nelse:\n    K = 5",
    "an import": "try:\n    from . import one\n    K = 1\nexcept ImportError:\n    K = 5",
    "a raise": "try:\n    import math\n    raise KeyError\n    K = 5\nexcept KeyError:\n    K = 1",
    "a name left unbound": "K = 1\ntry:\n    U = {}[0]\nexcept KeyError:\n    ON = 0",
}


@pytest.mark.parametrize("block", CONDITIONAL_VALUES.values(), ids=CONDITIONAL_VALUES)
def test_a_removed_value_comes_back_under_its_conditions(releases, block):
    good = {"__init__.py": f"ON = 1\n{block}\ndef loss(): return K or U", "one.py": ""}
    pair = releases(good, {"__init__.py": "def loss(): return 2", "one.py": ""})
    assert (pair.culprits(), "crashed" in pair.outcomes) == ({"loss"}, False)


def test_a_removed_value_does_not_bring_its_neighbours_effects(releases):
    good = "T = []\nif True:\n    import math\n    K = 1\n    T.append(1)\nloss = lambda: (K, *T)"
    assert releases(good, "T = []\nloss = lambda: (2, *T)").culprits() == {"loss", "T.append(...)"}
