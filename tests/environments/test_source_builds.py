"""Building sdists and commits: with what, and what is said when it fails."""

import zipfile

import pytest

from lossbisect.errors import Untestable
from repos import BACKEND, ToyRepo, project_files, write_sdist


def build_files(code, requires=()):
    """A build that first runs `code`, which sets the `VALUE` that the package will hold."""
    system = f"requires = {list(requires)}\nbuild-backend = 'backend'\nbackend-path = ['.']"
    write = "open('src/toy/__init__.py', 'w').write(f'VALUE = {VALUE!r}')"
    return {
        "pyproject.toml": f"[build-system]\n{system}\n",
        "backend.py": f"{code}\n{write}\n{BACKEND}",
        "src/toy/__init__.py": "",
    }


@pytest.fixture
def build_commit(chooser, project):
    """Builds a commit of November 2023 beside the held packages, and gives its module's text."""

    def build(files, *held):
        toy = ToyRepo(project / "toy")
        toy.commit(files)
        choosing = chooser(*held)
        environment = choosing.for_requirements((), None).environment()
        wheel = choosing.resolver.builder.build_wheel(environment, toy.path, project / "dist")
        with zipfile.ZipFile(wheel) as archive:
            return archive.read("toy/__init__.py").decode()

    return build


def test_a_failed_build_is_told_by_its_own_last_words(build_commit):
    code = "import atexit\natexit.register(print, 'chatter\\n' * 500)\n"
    code += "raise OSError('CUDA_HOME is not set')"
    with pytest.raises(Untestable, match=r"Failed to build .*CUDA_HOME is not set"):
        build_commit(build_files(code))


def test_a_commit_that_imports_torch_is_built_against_the_held_one(index, build_commit):
    index.release("setuptools", "1.0", "")
    for version in ("3.1", "3.2"):
        index.release("torch", version, f"VALUE = {version}")
    assert build_commit(build_files("from torch import VALUE"), "torch==3.1") == "VALUE = 3.1"


@pytest.mark.parametrize("table", ["", "pip."])
@pytest.mark.slow_after_the_first
def test_match_runtime_builds_against_the_held_version(
    index, project, chooser, printed, monkeypatch, table
):
    (project / "uv.toml").write_text(
        f"[{table}extra-build-dependencies]\n"
        "toy = ['tool', { requirement = 'Engine', match-runtime = true }]"
    )
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    index.release("tool", "1.0", "")
    files = build_files("import tool\nfrom engine import VALUE")
    files["pyproject.toml"] += "[project]\nname = 'toy'\nversion = '1.0'"
    index.add_file("toy", write_sdist(index.folder, "toy", "1.0", files))
    versions = ("1.0", "2.0")
    for version in versions:
        index.release("engine", version, f"VALUE = {version}")
    for version in versions:
        stack = chooser(f"engine=={version}").for_requirements(["toy"], None)
        assert printed(stack.environment(), "import toy; print(toy.VALUE)") == version


@pytest.fixture
def setuptools(index):
    """The one of 2023 has `pkg_resources`, and today's has lost it."""
    old = {"setuptools/__init__.py": "", "pkg_resources.py": "VALUE = 2023"}
    index.release("setuptools", "68", old, day="2023-06-01")
    index.release("setuptools", "82", "VALUE = 2026", day="2026-02-01")
    index.release("torch", "3.1", "", day="2026-03-01")
    for name in ("ninja", "packaging", "psutil", "wheel"):
        index.release(name, "1.0", "", day="2023-01-01")


@pytest.mark.parametrize(
    ("code", "held", "value"),
    [
        ("from pkg_resources import VALUE", (), 2023),
        ("import torch\nfrom pkg_resources import VALUE", ("torch==3.1",), 2023),
        ("from setuptools import VALUE", (), 2026),
    ],
)
def test_a_commit_is_built_with_the_tools_of_its_day_or_else_todays(
    setuptools, build_commit, code, held, value
):
    assert build_commit(build_files(code, ["setuptools"]), *held) == f"VALUE = {value}"


@pytest.mark.parametrize("held", [(), ("torch==3.1",)])
def test_an_old_sdist_is_built_with_the_tools_of_its_day_on_a_new_stack(
    index, setuptools, chooser, printed, held
):
    files = build_files("from pkg_resources import VALUE", ["setuptools"])
    files["toy.json"] = project_files("toy", "1.0", requires=["helper"])["toy.json"]
    index.add_file("toy", write_sdist(index.folder, "toy", "1.0", files), day="2023-09-01")
    index.release("toy", "2.0", "", day="2026-03-01")
    index.release("helper", "1.0", "")
    choosing = chooser(*held)
    old, new = choosing.index.releases("toy")
    environment = choosing.for_release("toy", new).with_release("toy", old).environment()
    assert printed(environment, "import toy, helper; print(toy.VALUE)") == "2023"
