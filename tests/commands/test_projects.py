"""Starting from a repository as people have it: a package, a lock file, a date, a notebook."""

import json
import subprocess

import pytest

from lossbisect.cli.main import execute
from lossbisect.commands.nightly.config import read_config
from toys import TRAIN, scaled

BACKEND = """
import json, pathlib, zipfile

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    name, needs = json.loads(pathlib.Path("about.json").read_text())
    pathlib.Path("left-by-the-build").touch()
    info = f"{name}-0.3.dist-info/"
    files = {
        f"{name}.pth": str(pathlib.Path("src").resolve()),
        info + "METADATA": f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 0.3\\n"
        + "".join(f"Requires-Dist: {one}\\n" for one in needs),
        info + "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        info + "entry_points.txt": f"[console_scripts]\\n{name}-train = {name}:main\\n",
        info + "RECORD": "",
    }
    with zipfile.ZipFile(f"{wheel_directory}/{name}-0.3-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{name}-0.3-py3-none-any.whl"
"""
MINE = """
import importlib.metadata, importlib.resources, toy
assert importlib.metadata.version("mine") == "0.3"
def main():
    print("loss:", toy.loss(1) * float((importlib.resources.files("mine") / "k.txt").read_text()))
"""


def package(folder, name, needs, source, more=""):
    (folder / "src" / name).mkdir(parents=True)
    (folder / "src" / name / "__init__.py").write_text(source)
    (folder / "backend.py").write_text(BACKEND)
    (folder / "about.json").write_text(json.dumps([name, needs]))
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "0.3"\ndependencies = {json.dumps(needs)}\n'
        f'[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n{more}'
    )


def git(*words):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *identity, *words], text=True)


@pytest.fixture
def repository(index, project):
    """toy changes in 1.2, which came out in March. The last commit upgrades it from 1.0 to 1.3."""
    for minor, scale in enumerate([1.0, 1.0, 2.0, 2.0]):
        index.release("toy", f"1.{minor}", scaled(scale), day=f"2024-0{minor + 1}-10")
    package(project, "mine", ["toy>=1.0"], MINE)
    (project / "src/mine/k.txt").write_text("3")
    git("init", "-q")
    for version in ("1.0", "1.3"):
        (project / "pins.txt").write_text(f"toy=={version}\n-e .\n")
        git("add", ".")
        git("commit", "-qm", version)


@pytest.mark.parametrize(
    "ends", [("HEAD~1:pins.txt", "pins.txt"), ("2024-01-20", "date:2024-04-10"), ("1.0", "1.3")]
)
@pytest.mark.slow_after_the_first
def test_the_first_attempt_works_and_leaves_the_tree_clean(repository, capsys, ends):
    words = ["run", "--good", ends[0], "--bad", ends[1], "--cmd", "mine-train", "--json"]
    assert execute([*words, *["--package=toy"] * (ends[0] == "1.0")]) == 0
    (change,) = json.loads(capsys.readouterr().out)["changes"]
    assert (change["first_bad"], change["functions"]) == ("1.2", ["toy/__init__.py::loss"])
    assert git("status", "--porcelain") == ""


def test_an_edit_to_the_project_is_noticed(repository, project, bisect_toy):
    words = ("1.0", "1.1", "--cmd", "python -c 'import mine; mine.main()'")
    assert ",loss,2.307692" in (bisect_toy(*words).out / "divergence.csv").read_text()
    (project / "src/mine/__init__.py").write_text(MINE.replace("toy.loss(1)", "0.5"))
    assert ",loss,1.5," in (bisect_toy(*words).out / "divergence.csv").read_text()


def test_a_workspace_member_is_installed_with_what_it_needs(index, project, bisect_toy):
    index.history([1.0, 2.0])
    index.release("extra", "1.0", "")
    package(project / "libs/part", "part", ["extra"], "import extra")
    workspace = (
        '[tool.uv.workspace]\nmembers = ["libs/*"]\n[tool.uv.sources]\npart.workspace = true'
    )
    package(project, "mine", ["part"], "import part", workspace)
    (project / "train.py").write_text(f"import mine{TRAIN}")
    assert bisect_toy("1.0", "1.1", "--no-explain").code == 0


@pytest.mark.parametrize(
    ("good", "said"),
    [
        ("HEAD~1:absent.txt", "There is no absent.txt at HEAD~1"),
        ("HEAD~9:pins.txt", "can't read 'HEAD~9'"),
        ("2024-13-01", "not a date"),
        ("HEAD:pins.txt", "come to the same environment"),
    ],
)
def test_an_end_that_is_of_no_use_is_refused_with_the_cause(repository, bisect_toy, good, said):
    done = bisect_toy(good, "pins.txt")
    assert (done.code, said in done.stderr) == (2, True)


def test_a_notebook_runs_from_its_folder_and_installs_nothing_itself(index, project, bisect_toy):
    index.history([1.0, 1.0, 2.0])
    index.release("extra", "1.0", "")
    (project / "work").mkdir()
    (project / "work/beside.py").touch()
    sources = ["%pip install toy==1.0 extra", "%%time\nimport beside, extra", TRAIN]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    (project / "work/book.ipynb").write_text(json.dumps({"cells": cells}))
    done = bisect_toy("1.0", "1.2", "--no-explain", "--probe", "work/book.ipynb")
    assert done.boundaries == [("1.1", "1.2")]
    assert "toy.loss(step)" in (done.out / "repro/probe/book.py").read_text()


def test_a_well_known_missing_import_is_added_and_any_other_is_named(index, project, bisect_toy):
    index.history([1.0, 2.0])
    index.release("pillow", "1.0", {"PIL/__init__.py": ""})
    (project / "train.py").write_text(f"__import__('PIL'){TRAIN}")
    done = bisect_toy("1.0", "1.1", "--no-explain")
    assert (done.code, "Added pillow" in done.stdout) == (0, True)
    (project / "train.py").write_text(f"import stranger{TRAIN}")
    done = bisect_toy("1.0", "1.1")
    assert (done.code, "stranger is missing" in done.stderr) == (5, True)


def test_the_package_whose_code_runs_is_tried_first(index, project, cli):
    names = ["toy", *(f"part{number:02}" for number in range(20))]
    for scale in (1.0, 2.0):
        for name in names:
            index.release(name, str(scale), scaled(scale))
        (project / f"{scale}.txt").write_text("".join(f"{name}=={scale}\n" for name in names))
    done = cli("run", "--good=1.0.txt", "--bad=2.0.txt", "--probe=train.py", "--no-explain")
    assert (done.answer["packages"], done.stderr.count("good with the bad")) == (["toy"], 1)
    assert "more runs are likely" in done.stderr


def test_nightly_init_follows_the_locked_version(project, cli):
    (project / "requirements.txt").write_text("transformers==4.57.3\ntorch==2.13.0\n")
    assert cli("nightly", "init").code == 0
    (check,) = read_config().checks
    assert (check.baseline, check.options.probe) == ("release:4.57.3", "train.py")
    assert list(check.options.requirements) == ["torch==2.13.0"]


def test_the_output_folder_does_not_outdate_the_runs_of_a_script_that_lists_the_project(
    index, project, bisect_toy
):
    index.history([1.0, 1.0, 1.0, 2.0])
    (project / "train.py").write_text(f"import os\nos.listdir(){TRAIN}")
    assert [bisect_toy("1.0", "1.3", "--no-explain").result["runs"] for _ in "12"] == [4, 2]


def test_a_release_takes_the_other_ends_packages_though_they_are_younger(index, project, cli):
    for version, day in (("1.0", "2024-01-10"), ("2.0", "2024-06-10")):
        index.release("toy", version, scaled(1.0), day=day)
        index.release("part", version, "", day=day)
    (project / "pins.txt").write_text("toy==2.0\npart==2.0\n")
    words = ("--package=toy", "--good=1.0", "--bad=pins.txt", "--probe=train.py", "--dry-run")
    assert "Held: all but toy" in cli("run", *words).stdout.replace("  - ", "").splitlines()
