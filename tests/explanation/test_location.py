import json

from lossbisect.explanation.location import locate


def tensor(value, dtype="float32", size=4):
    return {"dtype": dtype, "shape": [size], "hash": hash(value), "projections": [value] * 4}


def output(name, given, made, module_class="Block"):
    fields = {"inputs": [given], "tensors": [made], "module_class": module_class}
    return {"what": "module output", "step": 1, "name": name, **fields}


def place(tmp_path, good, bad, rounding=False):
    for name, events in (("good", good), ("bad", bad)):
        (tmp_path / name).write_text("".join(json.dumps(event) + "\n" for event in events))
    return locate(tmp_path / "good", tmp_path / "bad", rounding).location


def test_a_real_change_is_placed_past_the_rounding_before_it(tmp_path):
    good = [output("a", tensor(1), tensor(2)), output("b", tensor(2), tensor(3))]
    bad = [output("a", tensor(1), tensor(2 + 1e-7)), output("b", tensor(2 + 1e-7), tensor(9))]
    assert place(tmp_path, good, bad).name == "b"
    assert place(tmp_path, good, bad, rounding=True).name == "a"


def test_a_renamed_module_is_still_paired(tmp_path):
    good = [output("old", tensor(1), tensor(2), "Eager")]
    assert place(tmp_path, good, [output("new", tensor(1), tensor(3), "Fused")]).name == "new"


def test_an_output_that_changed_both_shape_and_dtype_is_the_place(tmp_path):
    good = [output("rope", tensor(1), tensor(2, size=64)), output("up", tensor(1), tensor(3))]
    bad = [output("rope", tensor(1), tensor(5, "bfloat16")), output("up", tensor(1), tensor(4))]
    found = place(tmp_path, good, bad)
    assert (found.name, found.good_dtype, found.bad_dtype) == ("rope", "float32", "bfloat16")


def test_modules_that_agreed_before_the_place_are_known(tmp_path):
    first = output("a", tensor(1), tensor(2), "Norm")
    place(tmp_path, *([first, output("b", tensor(2), tensor(n))] for n in (3, 9)))
    assert locate(tmp_path / "good", tmp_path / "bad", False).agreeing == {"Norm"}
