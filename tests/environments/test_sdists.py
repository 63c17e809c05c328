"""Dependencies that have an sdist and no wheel."""

import pytest

from lossbisect.environments.files import install_as_described
from lossbisect.errors import Untestable, UsageError
from lossbisect.readers.environments import read_environment
from repos import write_sdist
from toys import write_wheel

BROKEN = {"backend.py": "raise OSError('no compiler')"}
WITH_TORCH = {
    "pyproject.toml": "[build-system]\nrequires = ['torch']\n"
    "build-backend = 'backend'\nbackend-path = ['.']"
}


@pytest.fixture
def publish(index):
    """An sdist, and if the project is `compiled`, a wheel for another platform."""

    def add(name, version, files=(), compiled=False):
        files = {f"src/{name}/__init__.py": f"VERSION = '{version}'", **dict(files)}
        index.add_file(name, write_sdist(index.folder, name, version, files))
        if compiled:
            wheel = write_wheel(index.folder, name, version, "")
            foreign = wheel.with_name(wheel.name.replace("py3-none-any", "cp39-cp39-win_amd64"))
            index.add_file(name, wheel.rename(foreign))

    index.release("toy", "1.0", "")
    index.release("config", "0.1", "")
    index.release("config", "1.0", "", ["parser==2.*"])
    return add


@pytest.mark.parametrize(
    ("wanted", "wheels"), [("config", ()), ("config==1.0", ()), ("parser<3", ("1.0", "3.0"))]
)
def test_pure_source_is_built_rather_than_avoided(index, publish, chooser, printed, wanted, wheels):
    publish("parser", "2.0")
    for version in wheels:
        index.release("parser", version, "")
    choosing = chooser(wanted)
    release = choosing.index.release("toy", "1.0")
    stack = choosing.for_release("toy", release)
    environment = stack.with_release("toy", release).environment()
    assert stack.notes == ()
    assert printed(environment, "import parser; print(parser.VERSION)") == "2.0"


def test_a_dependency_that_one_release_adds_is_not_held_back(index, publish, chooser):
    publish("parser", "2.0")
    index.release("toy", "0.9", "", ["config"])
    choosing = chooser()
    old, new = choosing.index.releases("toy")
    environment = choosing.for_release("toy", new).with_release("toy", old).environment()
    assert environment.requirements == ("config==1.0", "parser==2.0", "toy==0.9")


@pytest.mark.parametrize("how", [{"compiled": True}, {"files": BROKEN}])
def test_source_that_is_avoided_is_named(publish, chooser, printed, how):
    publish("parser", "2.0", **how)
    held = chooser("config").for_requirements((), None).describe()
    assert held.endswith("config 0.1 (parser 2.0 is avoided, as it needs --build parser)")
    with pytest.raises(Untestable, match="--build parser"):
        printed(chooser("config==1.0").for_requirements((), None).environment(), "")


def test_a_compiled_package_that_is_asked_for_is_no_relic(index, publish, chooser):
    index.release("parser", "0.1", "")
    publish("parser", "1.0", compiled=True)
    publish("parser", "2.0")
    with pytest.raises(UsageError, match=r"parser 2\.0 has no wheel(.|\n)*--build parser"):
        chooser("parser").for_requirements((), None)


def test_an_environment_file_keeps_the_source_that_builds(index, project, publish, chooser):
    index.release("torch", "3.1", "")
    publish("parser", "2.0")
    publish("broken", "2.0", BROKEN)
    publish("fused", "2.0", WITH_TORCH)
    publish("native", "1.0", compiled=True)
    publish("native", "2.0")
    names = ("parser", "broken", "fused", "native")
    (project / "frozen.txt").write_text("".join(f"{name}==2.0\n" for name in names))
    described = install_as_described(chooser(), read_environment(project / "frozen.txt"), ())
    assert described.environment.requirements == ("parser==2.0",)
    assert [name for name in names if f"--build {name}" in " ".join(described.notes)] == [
        *names[1:]
    ]
