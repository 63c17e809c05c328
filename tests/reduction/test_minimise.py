from lossbisect.reduction.minimise import minimised
from lossbisect.reduction.outputs import Output, brought_back, gaps
from lossbisect.reduction.parts import Part, parts_of, renumbered, with_argument, without

DRAFT = """import tempfile
import torch
from library import Config, Logger, Model
torch.manual_seed(0)
folder = tempfile.mkdtemp()
mask = torch.ones(4)
mask[2:] = 0
logger = Logger(folder)
config = Config(hidden_size=32, left=True, right=True, bias=False)
model = Model(config, logger=logger)
with torch.autocast('cpu'):
    output = model(mask=mask)
print('loss:', output)
"""


def test_only_what_the_change_needs_is_kept_in_three_rounds():
    rounds = []

    def show_change(scripts):
        """Either of two options will do, so each is spare alone."""
        rounds.append(scripts)
        return [("left" in one or "right" in one) and "mask[2:]" in one for one in scripts]

    assert minimised(DRAFT, show_change) == (
        "import torch\nfrom library import Config, Model\n\n"
        "torch.manual_seed(0)\nmask = torch.ones(4)\nmask[2:] = 0\n\n"
        "config = Config(hidden_size=32, left=True)\nmodel = Model(config)\n"
        'output = model(mask=mask)\nprint("loss:", output)\n'
    )
    assert len(rounds) <= 3


def test_sizes_and_the_first_seed_are_never_left_out():
    assert not {Part(3), Part(8, "hidden_size")} & set(parts_of(DRAFT))


def test_what_needs_a_statement_goes_with_it():
    assert "print" not in without(DRAFT, [Part(8)])
    assert "Model(config)" in without(DRAFT, [Part(7)])


def test_a_configuration_that_nothing_uses_leaves_no_trace():
    script = "config = TinyConfig()\nconfig2 = TinyConfig(bias=True)\nprint(Model(config2))"
    assert (
        renumbered(without(script, ())) == "config = TinyConfig(bias=True)\nprint(Model(config))\n"
    )


def test_an_argument_is_added_only_where_there_is_such_a_call():
    assert "Model(config, logger=logger, eager=True)" in with_argument(
        DRAFT, "Model", "eager", "True"
    )
    assert with_argument(DRAFT, "Trainer", "eager", "True") is None


def test_a_line_is_back_only_if_it_was_printed_and_little_of_its_gap_is_left():
    good = Output({1: "a: 1.0", 2: "b: [3, 4]", 3: "c: 1.0", 4: "d: nan", 5: "e: 2.0"})
    bad = Output({1: "a: 2.0", 2: "b: [3]", 3: "c: nan", 4: "d: nan", 5: "e: 4.0"})
    assert gaps(good, bad) == {1: 0.5, 2: 1.0, 3: 1.0, 5: 0.5}
    cured = Output({1: "a: 1.000001", 2: "b: [3, 5]", 3: "c: 1.0"})
    assert brought_back(good, cured, gaps(good, bad)).keys() == {1, 3}
