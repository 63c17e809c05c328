"""From a failure and two releases' source to the edited script. Nothing is run."""

from pathlib import Path

import pytest

from lossbisect.explanation.edits.guesses import guesses
from lossbisect.explanation.edits.library import Library
from lossbisect.explanation.edits.rewriting import Edit, tidied
from lossbisect.explanation.edits.stops import find_stop
from lossbisect.runs.tracebacks import Origin

FILE = Path("train.py")
REFUSED = "{}() got an unexpected keyword argument '{}'"
NO_IMPORT = "cannot import name 'Old' from 'toy' (toy/__init__.py)"
BODY = "(x):\n    total = x * 2\n    return total + offset(x)\n"


def edited(script, message, old, new, printed="", line=None):
    """The script as each guess would leave it, the likeliest first."""
    what = "AttributeError" if "removed" in message else "Error"
    at = [(FILE, line or script.count("\n"))]
    stop = find_stop(Origin(what, message).missing, at, {FILE: script})
    files = [{"toy/__init__.py": side} if isinstance(side, str) else side for side in (old, new)]
    found = guesses(stop, *map(Library, files), printed)
    texts = ("".join(tidied(script, edit.applied_to(script))) for edit in found)
    return [text for text in texts if text != script]


CASES = {
    "an argument in the same place": (
        "toy.fit(1, lr=2)\n",
        REFUSED.format("fit", "lr"),
        "def fit(x, lr=0.1, y=1): pass",
        "def fit(x, rate=0.1, y=1, z=2): pass",
        ["toy.fit(1, rate=2)\n", "toy.fit(1)\n"],
    ),
    "an argument that a decorator renames": (
        "toy.Run(a=1)\n",
        REFUSED.format("Run.__init__", "a"),
        "class Run:\n  @deprecate_kwarg('a', new_name='b')\n  def __init__(self, c=1, b=2): pass",
        "class Run:\n  def __init__(self, c=1, b=2): pass",
        ["toy.Run(b=1)\n", "toy.Run()\n"],
    ),
    "an inherited field whose help names its successor": (
        "toy.Sub(part=0.1, n=1)\n",
        REFUSED.format("Sub.__init__", "part"),
        "class A:\n  part: int = field(help='Deprecated. Use `steps`.')\n  steps: int = 0\n"
        "class Sub(A): pass",
        "class A:\n  steps: int = 0\nclass Sub(A): pass",
        ["toy.Sub(steps=0.1, n=1)\n", "toy.Sub(n=1)\n"],
    ),
    "a switch that became a choice": (
        "toy.A(grouped=True)\n",
        REFUSED.format("A.__init__", "grouped"),
        "class A:\n  grouped: bool = False",
        "class A:\n  x: int = 1\n  order: str = field(choices=['random', 'grouped'])",
        ['toy.A(order="grouped")\n', "toy.A()\n"],
    ),
    "an unrelated new argument is not tried": (
        "toy.A(overwrite=True)\n",
        REFUSED.format("A.__init__", "overwrite"),
        "class A:\n  overwrite: bool = field(help='Clear the folder')\n  x: int = 1",
        "class A:\n  jit: bool = field(help='Save on a signal')\n  x: int = 1\n  y: int = 2",
        ["toy.A()\n"],
    ),
    "an argument that another call on the line has too": (
        "Run(Pad(tok=t), tok=t)\n",
        REFUSED.format("Run.__init__", "tok"),
        "class Run:\n  def __init__(self, pad, tok=None): pass",
        "class Run:\n  def __init__(self, pad, prep=None): pass",
        ["Run(Pad(tok=t), prep=t)\n", "Run(Pad(tok=t))\n"],
    ),
    "an argument that the object still reads": (
        "net = toy.load(1, pad=t.id)\n",
        REFUSED.format("Net.__init__", "pad"),
        "",
        "class Net:\n  def forward(self): return self.config.pad",
        ["net = toy.load(1)\nnet.config.pad = t.id\n", "net = toy.load(1)\n"],
    ),
    "a key of a dictionary": (
        "given = {'lr': 2, 'y': 1}\ntoy.fit(**given)\n",
        REFUSED.format("fit", "lr"),
        "def fit(lr=1, y=1): pass",
        "def fit(rate=1, y=1): pass",
        ["given = {'rate': 2, 'y': 1}\ntoy.fit(**given)\n", "given = {'y': 1}\ntoy.fit(**given)\n"],
    ),
    "an import that moved": (
        "from toy import A, Old\nOld()\n",
        NO_IMPORT,
        "class Old: pass",
        {"toy/__init__.py": "", "toy/extra/__init__.py": "", "toy/extra/x.py": "class Old: pass"},
        ["from toy import A\nfrom toy.extra.x import Old\nOld()\n"],
    ),
    "an import that another package has": (
        "from toy import Old\nOld()\n",
        NO_IMPORT,
        "class Old:\n  def __init__(self): warn('This is deprecated. Use other.optim.Old instead')",
        "",
        ["from other.optim import Old\nOld()\n"],
    ),
    "an import that is renamed, or else unused": (
        "from toy import Old\n",
        NO_IMPORT,
        "class New: pass\nOld = New",
        "class New: pass",
        ["from toy import New as Old\n", ""],
    ),
    "a module that moved": (
        "from toy.old import f\n",
        "No module named 'toy.old'",
        {"toy/old.py": "def f(): pass"},
        {"toy/more/new.py": "def f(): pass"},
        ["from toy.more.new import f\n"],
    ),
    "a function with the same body": (
        "y = toy.old(1)\n",
        "module 'toy' has no attribute 'old'",
        f"def old{BODY}",
        f"def other(): pass\ndef fresh{BODY}",
        ["y = toy.fresh(1)\n"],
    ),
    "a function that moved": (
        "import toy\ny = toy.f(1)\n",
        "module toy has no attribute f",
        "def f(): pass",
        {"toy/__init__.py": "", "toy/tools.py": "def f(): pass"},
        ["import toy\nimport toy.tools\ny = toy.tools.f(1)\n"],
    ),
    "an attribute of an object": (
        "self.tok = other.tok or run.tok\n",
        "'Run' object has no attribute 'tok'",
        "class Run:\n  def __init__(self): self.prep = 1\n  @property\n"
        "  def tok(self): return self.prep",
        "class Run:\n  def __init__(self): self.prep = 1",
        ["self.tok = other.tok or run.prep\n"],
    ),
    "a method that is gone": (
        "if x:\n    run.tidy(\n        1)\n",
        "'Run' object has no attribute 'tidy'",
        "class Run:\n  def tidy(self): pass",
        "class Run: pass",
        ["if x:\n    pass\n"],
    ),
    "a parameter that the library now passes": (
        "class Mine(toy.Run):\n    def loss(self, x=1): pass\nMine().go()\n",
        REFUSED.format("Mine.loss", "count"),
        "",
        "",
        ["class Mine(toy.Run):\n    def loss(self, x=1, count=None): pass\nMine().go()\n"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_two_releases_say_what_the_edit_is(case):
    script, message, old, new, expected = CASES[case]
    line = 1 if "import name" in message else 2 if "tidy" in message else None
    assert edited(script, message, old, new, line=line) == expected


def test_a_warning_that_was_printed_names_the_successor():
    releases = "def fit(a=1, b=2, c=3): pass", "def fit(b=2, c=3): pass"
    printed = "toy.py:3: FutureWarning: a is deprecated, use c instead"
    first, _ = edited("toy.fit(a=1)\n", REFUSED.format("fit", "a"), *releases, printed)
    assert first == "toy.fit(c=1)\n"


def test_a_name_that_only_the_library_uses_is_no_stop_of_the_users():
    missing = Origin("AttributeError", "'Cache' object has no attribute 'seen'").missing
    assert find_stop(missing, [(FILE, 1)], {FILE: "toy.fit(1)\n"}) is None


def test_a_key_that_the_script_reads_too_is_left_alone():
    script = "given = dict(lr=2)\ntoy.fit(**given)\nprint(given.get('lr', 1))\n"
    missing = Origin("TypeError", REFUSED.format("fit", "lr")).missing
    assert find_stop(missing, [(FILE, 2)], {FILE: script}) is None


def test_a_method_that_the_script_overrides_is_left_alone():
    script = "class Mine(toy.Net):\n    def step(self): pass\nnet.step()\n"
    missing = Origin("AttributeError", "'Net' object has no attribute 'step'").missing
    assert find_stop(missing, [(FILE, 3)], {FILE: script}) is None


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_an_edit_keeps_the_lines_in_place_and_the_patch_drops_the_blank_one(ending):
    script = "\ufefff(\n    'é', old=(1 +\n      2),\n    gone=1,\n    x=2,\n)".replace(
        "\n", ending
    )
    once = Edit(FILE, 2, "argument", "old", within="f").applied_to(script)
    twice = Edit(FILE, 4, "argument", "gone", within="f").applied_to(once)
    assert twice.count(ending) == script.count(ending)
    assert "".join(tidied(script, twice)) == "\ufefff(\n    'é',\n    x=2,\n)".replace("\n", ending)
