import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from uv import find_uv_bin

from lossbisect.cache import Cache
from lossbisect.environments.commits.layers import CommitLayers
from lossbisect.environments.installed import find_installed
from lossbisect.errors import Untestable
from repos import BACKEND, LAYOUTS, ToyRepo, build_wheel, project_files


@pytest.fixture
def builds():
    return []


@pytest.fixture
def layers(toy, clone, tmp_path, builds):
    def make(of=toy, folder="layers", build=build_wheel, package="toy"):
        def counted(source, out):
            builds.append(source)
            return build(source, out)

        return CommitLayers(clone(of.path), package, Cache(tmp_path / folder), "", counted)

    return make


def contents(layer):
    paths = filter(os.path.isfile, layer.folder.rglob("*"))
    return {str(path.relative_to(layer.folder)): path.read_bytes() for path in paths}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_commit_taken_from_git_equals_its_build(layout, layers, builds, tmp_path):
    toy = ToyRepo(tmp_path / layout, layout=layout, requires=["numpy>=1"])
    sibling = {f"libs/b/{name}": text for name, text in project_files("other", "1").items()}
    old = {toy.module(name): "A = 0" for name in ("old.py", "sub/__init__.py", "notes.txt")}
    first = toy.commit(old | sibling)
    new = {toy.module(name): "A = 1" for name in ("new.py", "sub/__init__.py", "more/__init__.py")}
    second = toy.commit(new | {toy.module("old.py"): None, "README.md": "Changed"})
    layers(toy).lay(first)
    later = layers(toy)
    layer = later.lay(second)
    assert len(builds) == 1
    assert contents(layer) == contents(layers(toy, "fresh").lay(second))
    assert (layer.requires, layer.subdirectory) == (("numpy>=1",), toy.project or None)
    assert later.repository_path("toy/sub/__init__.py") == toy.module("sub/__init__.py")
    assert later.repository_path("numpy/core.py") is None
    assert later.can_matter(["README.md", toy.module("any.py")])
    assert all(later.can_matter([path]) for path in toy.build_files("1"))
    assert not later.can_matter(["README.md", "docs/a.md", "tests/test_a.py", "libs/b/toy.json"])


def test_a_repository_with_sha_256_names_is_exported_too(toy, layers, builds, tmp_path):
    toy.git("init", "--quiet", "--object-format=sha256", str(tmp_path / "long"))
    other = ToyRepo(tmp_path / "long")
    second, laid = other.commit({"src/toy/a.py": "A = 1"}), layers(other)
    laid.lay(other.first)
    assert (len(second), contents(laid.lay(second))["toy/a.py"], len(builds)) == (64, b"A = 1", 1)


def test_uv_builds_a_layer_whose_script_runs(toy, layers):
    def with_uv(source, out):
        options = ["--wheel", "--offline", "--no-cache", "--python", sys.executable, "-o", out]
        subprocess.run([find_uv_bin(), "build", *options, source], check=True)
        return next(out.glob("*.whl"))

    folder = layers(build=with_uv).lay(toy.first).folder
    variables = {"PYTHONPATH": str(folder), "PATH": os.path.dirname(sys.executable)}
    assert subprocess.check_output([folder / "bin/toy"], env=variables) == b"toy\n"


EDIT = {"src/toy/cli.py": "main = print"}
UNVERSIONED = project_files("toy", "0.1.0")["pyproject.toml"].replace('version = "0.1.0"', "")
SUBPACKAGE = {"src/toy/sub/__init__.py": ""}
DOUBTS = {
    "a build file": ({}, project_files("toy", "0.2.0")),
    "requirements": ({}, {"requirements/base.txt": "numpy"}),
    "the file of the version": (
        {"pyproject.toml": UNVERSIONED, "src/toy/_version.py": "version = '0.1.0'"},
        {"src/toy/_version.py": "version = '0.2.0'"},
    ),
    "a version that no file states": ({"pyproject.toml": UNVERSIONED}, EDIT),
    "a new data file": ({}, {"src/toy/table.json": "{}"}),
    "a new top-level package": ({}, {"other/__init__.py": ""}),
    "a folder that is no package": (SUBPACKAGE, {"src/toy/loose/a.py": ""}),
    "a lost __init__.py": ({}, {"src/toy/__init__.py": None}),
    "changed bytes": ({"backend.py": BACKEND.replace("read_bytes()", "read_bytes() + b'#'")}, EDIT),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_commit_is_built_when_in_doubt(doubt, toy, layers, builds):
    commits = [toy.commit(files) for files in DOUBTS[doubt]]
    laid = layers()
    for commit in commits:
        laid.lay(commit)
    assert len(builds) == 2


def test_a_link_in_the_package_is_left_to_the_build(toy, layers):
    (toy.path / "src/toy/alias.py").symlink_to("cli.py")
    linked, laid = toy.commit(), layers()
    laid.lay(toy.first)
    assert contents(laid.lay(linked))["toy/alias.py"].startswith(b"def main")


def test_a_compiled_package_is_always_built_and_its_sources_matter(toy, layers, builds):
    def compiled(source, out):
        wheel = build_wheel(source, out)
        with zipfile.ZipFile(wheel, "a") as archive:
            archive.writestr("toy-0.1.0.data/platlib/_fast.abi3.so", "machine code")
        return wheel.rename(out / "toy-0.1.0-cp39-abi3-linux_x86_64.whl")

    second, laid = toy.commit({"csrc/kernel.c": ""}), layers(build=compiled)
    for commit in (toy.first, second):
        assert find_installed([laid.lay(commit).folder], "toy").modules == ("_fast", "toy")
    assert len(builds) == 2
    assert laid.can_matter(["csrc/kernel.c"])
    assert not laid.can_matter(["docs/a.md", ".github/workflows/ci.yml"])


def test_a_build_can_ask_git_for_its_version(toy, layers):
    asks = 'said = subprocess.getoutput("git describe")[1:].split("-g")[0]\n'
    asks += '    project["version"] = said.replace("-", ".post")\n    top,'
    backend = "import subprocess\n" + BACKEND.replace("top, source =", asks + " source =")
    commits = [toy.tag("v3.0", toy.commit({"backend.py": backend})), toy.commit()]
    for commit, version in zip(commits, ("3.0", "3.0.post1"), strict=True):
        assert f"toy-{version}.dist-info/METADATA" in contents(layers().lay(commit))


def test_a_commit_that_does_not_build_is_untestable_and_leaves_nothing(toy, layers, tmp_path):
    broken = toy.commit({"backend.py": "raise OSError('no compiler')"})
    bare = toy.commit({"pyproject.toml": None})
    with pytest.raises(Untestable, match="no compiler"):
        layers().lay(broken)
    with pytest.raises(Untestable, match=r"no pyproject\.toml"):
        layers().lay(bare)
    with pytest.raises(Untestable, match="It holds toy"):
        layers(package="other").lay(toy.first)
    assert not Cache(tmp_path / "layers").entries()


@pytest.mark.parametrize("stray", ["../outside.py", "second-1.0.dist-info/METADATA", None])
def test_a_broken_wheel_is_untestable(toy, layers, stray):
    def broken(source, out):
        wheel = build_wheel(source, out)
        with zipfile.ZipFile(wheel, "a" if stray else "w") as archive:
            archive.writestr(stray or "toy.py", "")
        return wheel

    with pytest.raises(Untestable, match="made a broken toy-"):
        layers(build=broken).lay(toy.first)


def test_threads_that_want_one_commit_build_it_once(toy, layers, builds):
    laid = layers()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(laid.lay, [toy.first] * 4))) == len(builds) == 1


def test_a_damaged_layer_is_made_again(toy, layers):
    second, laid = toy.commit({"src/toy/a.py": "A = 1"}), layers()
    laid.lay(toy.first)
    layer = laid.lay(second)
    whole = contents(layer)
    (layer.folder / "toy/cli.py").chmod(0o644)
    (layer.folder / "toy/cli.py").write_text("overwritten")
    (layer.folder / "toy/a.py").unlink()
    assert contents(laid.lay(second)) == whole
