"""What goes into a draft, and what never does."""

import ast
import functools
import json

import numpy
import pytest

from lossbisect_probes.draft import LIBRARIES, data, models
from lossbisect_probes.draft.script import Script
from lossbisect_probes.draft.values import Unwritable, Values
from lossbisect_probes.draft.words import Words
from lossbisect_probes.draft.writer import Writer
from lossbisect_probes.recorder.calls import with_hooks


class Tensor(numpy.ndarray):
    """As much of torch's as the made-up data reads."""


def tensor(rows):
    return numpy.array(rows).view(Tensor)


@pytest.fixture
def values(monkeypatch):
    """With `json` as the library, whose source has words such as "indent" and "utf-8"."""
    monkeypatch.setitem(LIBRARIES, "json", "json")
    script = Script()
    return script, Values(script, Words((json.__path__[0],)))


@pytest.mark.parametrize(
    ("name", "value", "written"),
    [
        ("encoding", "utf-8", '"utf-8"'),
        ("", "CUSTOMER-48213 was charged twice", '"name1"'),
        ("", "/srv/acme/chats.csv", "folder"),
        ("", "cuda:1", '"cpu"'),
        ("", 48213, "32768"),
        ("", 1234.56, "1024.0"),
        ("rate", 0.000123456, "0.000123"),
        ("seed", 19870412, "0"),
        ("eos_token_id", [50256, 7], "[0, 1]"),
        ("", [15496, 995], "data.tolist()"),
        ("", [[1.5, 2.5], [3.5, 4.5]], "data.tolist()"),
        ("suppress_tokens", [613, 829], "suppress_tokens.tolist()"),
        ("stop_token", 613, "0"),
        ("crop_size", [16, 16], "[16, 16]"),
        ("input_ids", [464, 3290], "input_ids.tolist()"),
        ("num_attention_heads", 3, "2"),
        ("vocab_size", 49152, "64"),
        ("", {"indent": 2, "acme_secret": 1}, '{"indent": 2}'),
    ],
)
def test_a_value_is_written_in_its_public_form(values, name, value, written):
    assert values[1].source(name, value) == written


@pytest.mark.parametrize(
    "value",
    [
        object(),
        b"text",
        [[1, 2], [3]],
        [["a"]],
        [{"indent": 41}],
        {"ann": 3},
        numpy.array(["text"]),
    ],
)
def test_what_is_not_listed_is_not_written(values, value):
    with pytest.raises(Unwritable):
        values[1].source("", value)


def test_arrays_are_made_up_and_private_keywords_are_left_out(values):
    script, writer = values
    salaries = numpy.full((5000, 3), 61250.5)
    assert writer.arguments([salaries], {"acme_rate": 2, "indent": 2}) == ["data", "indent=2"]
    assert [code.short for code in script.data] == ["data = np.random.randn(200, 3)"]


def test_a_batch_keeps_its_layout_and_none_of_its_tokens():
    ids = [[*range(500, 540), 2, *range(600, 659)], [*range(700, 740), 2, 801, *[2] * 58]]
    mask = [[1] * 100, [1] * 42 + [0] * 58]
    labels = [[-100] * 41 + row[41:] for row in ids]
    arrays = {"input_ids": tensor(ids), "attention_mask": tensor(mask), "labels": tensor(labels)}
    code = data.made_up(arrays, special={2: 0})
    assert "\n".join(one.short for one in code).splitlines() == [
        "input_ids = torch.randint(8, 64, (2, 14))",
        "input_ids[0, 6] = 0",
        "input_ids[1, 6] = 0",
        "input_ids[1, 8:] = 0",
        "attention_mask = torch.ones((2, 14), dtype=torch.int64)",
        "attention_mask[1, 8:] = 0",
        "labels = input_ids.clone()",
        "labels[:, :7] = -100",
    ]
    assert code[0].long.startswith("input_ids = torch.randint(8, 64, (2, 130))")


def test_a_tiny_configuration_keeps_grouped_heads_and_a_window_that_binds():
    class Config:
        def __init__(self):
            self.hidden_size, self.num_hidden_layers, self.pad_token_id = 4096, 3, 0

    given = {"num_attention_heads": 32, "num_key_value_heads": 8, "sliding_window": 4096}
    fields = models.tiny_fields(Config(), given | {"layer_types": ["a", "a", "b"]})
    assert (fields["num_key_value_heads"], fields["sliding_window"]) == (2, 8)
    assert fields["layer_types"] == ["a", "b"] and "hidden_size" in fields


def test_hooked_source_does_the_same_on_the_same_lines():
    source = """\ufeffclass Base:
    def word(self): return("é" + "a").upper().lower()
class Child(Base):
    def word(self):
        return super(
        ).word() + f"{len('ab')}"
result = Child().word(), sorted(locals())[0]
""".encode()
    seen = []
    names = {"_lossbisect_callee": lambda function: seen.append(function) or function}
    exec(with_hooks(source), names)
    assert names["result"] == ("éa2", "Base") and names["Child"] in seen
    assert ast.parse(with_hooks(source)).body[-1].lineno == 7
    assert with_hooks(b"print(") == b"print("


def test_a_method_that_its_object_has_wrapped_is_still_that_objects(values):
    writer, encoder = Writer(Words((json.__path__[0],))), json.JSONEncoder()
    writer.script.bind(encoder, "encoder")
    encoder.encode = functools.wraps(encoder.encode)(lambda value: "")
    assert writer.callee(encoder.encode).source == "encoder.encode"
