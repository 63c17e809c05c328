"""Builds that differ only in their local tag, such as +cu118."""

from lossbisect.environments.blends import Blends
from lossbisect.environments.files import install_as_described
from lossbisect.environments.pythons import own_python
from lossbisect.environments.stated import for_this_machine
from lossbisect.readers.environments import read_environment
from lossbisect.runs.machine import Gpu
from toys import write_wheel

BUILDS = ("cpu", "cu118", "cu128")


def torch_entry(tag):
    return f'name = "torch"\nversion = "2.7+{tag}"\nsource = {{ registry = "{tag}" }}\n'


def lock_with_extras():
    conflicts = ", ".join(f'{{ package = "app", extra = "{tag}" }}' for tag in BUILDS)
    extras = (f"{t} = [{{ {', '.join(torch_entry(t).splitlines())} }}]\n" for t in BUILDS)
    return (
        f'version = 1\nrequires-python = ">=3.9"\nconflicts = [[{conflicts}]]\n'
        '[[package]]\nname = "app"\nversion = "1"\nsource = { virtual = "." }\n'
        f"[package.optional-dependencies]\n{''.join(extras)}"
        + "".join(f"[[package]]\n{torch_entry(tag)}" for tag in BUILDS)
    )


def serve(folder, tag):
    (folder / tag / "torch").mkdir(parents=True)
    wheel = write_wheel(folder / tag / "torch", "torch", f"2.7+{tag}", f"BUILD = {tag!r}")
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')


def test_of_conflicting_extras_the_one_for_this_machine_is_taken(index, chooser, tmp_path):
    for tag in BUILDS:
        serve(tmp_path, tag)
    (tmp_path / "uv.lock").write_text(lock_with_extras())
    file = read_environment(tmp_path / "uv.lock")
    builds = chooser().index
    gpus = [None, Gpu("GPU-1", "T4", "470.82", "7.5"), Gpu("GPU-1", "T4", "580.65", "7.5")]
    for gpu, tag in zip(gpus, BUILDS, strict=True):
        taken = for_this_machine(file, own_python(), gpu, builds)
        assert taken.requirements == (f"torch==2.7+{tag}",)
        assert f"the extra {tag} is taken" in taken.notes[-1]


def test_a_build_comes_from_the_locks_index_or_is_said_to_be_left_out(index, chooser, tmp_path):
    index.release("torch", "2.7", "BUILD = 'plain'")
    index.release("setuptools", "1", "")
    serve(tmp_path, "cu118")
    choosing, sides = chooser(), []
    for tag in ("cu118", "cu128"):
        (tmp_path / "uv.lock").write_text(f"[[package]]\n{torch_entry(tag)}")
        sides.append(install_as_described(choosing, read_environment(tmp_path / "uv.lock"), ()))
    good, bad = sides
    assert [side.environment.versions["torch"] for side in sides] == ["2.7+cu118", "2.7"]
    assert ["left out of the comparison" in " ".join(s.notes) for s in sides] == [False, True]
    blends = Blends(good, bad)
    blended = [blends.stack(taken).environment().versions["torch"] for taken in ([], ["torch"])]
    assert blended == ["2.7+cu118", "2.7"]
    base = choosing.resolver.builder.build(good.environment).sites[1]
    assert (base / "torch" / "__init__.py").read_text() == "BUILD = 'cu118'"
