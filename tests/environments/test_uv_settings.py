"""uv's settings say where packages come from, and never which version is installed."""

import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from lossbisect.cache import Cache
from lossbisect.candidates.index import Index
from lossbisect.candidates.sources import read_sources
from lossbisect.environments import pythons
from lossbisect.environments.uv import uv
from lossbisect.errors import UsageError
from toys import ToyIndex, write_wheel

PROJECT = "[project]\nname = 'mine'\nversion = '1'\n"
USER = "user/uv/uv.toml"


@pytest.fixture
def configure(index, project, monkeypatch):
    """Writes files and sets variables. No machine-wide or personal file is seen."""
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(project / "system"))

    def call(files, **variables):
        for name, text in {"system/uv/uv.toml": "", **files}.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return call


def compiling(project, requirement):
    (project / "wanted.in").write_text(requirement)
    wanted = str(project / "wanted.in")
    return "pip", "compile", wanted, "--python", sys.executable, "--no-header", "--no-annotate"


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({"pyproject.toml": PROJECT + "[tool.uv]\noverride-dependencies = ['toy==1.0']"}, {}),
        ({"forced.txt": "toy==1.0"}, {"UV_OVERRIDE": "forced.txt"}),
        ({"forced.txt": "toy==1.0"}, {"UV_CONSTRAINT": "forced.txt"}),
        ({}, {"UV_EXCLUDE_NEWER": "2020-01-01", "UV_REQUIRE_HASHES": "1", "UV_VENV_SEED": "1"}),
        ({"uv.toml": "required-version = '==0.1'\n[pip]\ngenerate-hashes = true"}, {}),
    ],
)
@pytest.mark.slow_after_the_first
def test_each_candidate_is_the_release_it_is_named_for(
    index, configure, bisect_toy, files, variables
):
    index.history([1.0, 2.0])
    configure(files, **variables)
    done = bisect_toy("1.0", "1.1", "--no-explain")
    assert (done.code, done.boundaries) == (0, [("1.0", "1.1")])


@pytest.mark.parametrize(
    ("settings", "variables"),
    [
        ("constraint-dependencies = ['helper<2']", {}),
        ("exclude-dependencies = ['helper']", {}),
        ("resolution = 'lowest'", {}),
        ("[tool.uv.pip]\nno-deps = true", {}),
        ("", {"UV_RESOLUTION": "lowest"}),
        ("", {"UV_PRERELEASE": "allow"}),
        ("", {"UV_EXCLUDE": "left-out.txt"}),
    ],
)
def test_no_setting_moves_a_dependency(index, project, configure, settings, variables):
    index.release("toy", "1.0", "", ["helper"])
    for version in ("1.0", "2.0", "3.0rc1"):
        index.release("helper", version, "")
    files = {"pyproject.toml": f"{PROJECT}[tool.uv]\n{settings}", "left-out.txt": "helper"}
    configure(files, **variables)
    assert uv(*compiling(project, "toy")).split() == ["helper==2.0", "toy==1.0"]


@pytest.mark.parametrize(
    ("settings", "variables"), [("link-mode = 'symlink'", {}), ("", {"UV_LINK_MODE": "symlink"})]
)
def test_an_install_outlives_the_cache_of_uv(index, project, configure, settings, variables):
    index.history([1.0])
    configure({"uv.toml": settings}, **variables)
    uv("pip", "install", "--python", sys.executable, "--target", project / "site", "toy")
    uv("cache", "clean")
    assert (project / "site/toy/__init__.py").exists()


# In each, the winner has toy 2.0 and the loser toy 3.0.
@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({"uv.toml": "extra-index-url = ['LOSER']", USER: "[[index]]\nurl = 'WINNER'"}, {}),
        ({"uv.toml": "extra-index-url = ['WINNER']\n[pip]\nextra-index-url = []"}, {}),
        ({"uv.toml": "index-url = 'LOSER'", USER: "[pip]\nindex-url = 'WINNER'"}, {}),
        ({"uv.toml": "index-url = 'LOSER'", USER: "[[index]]\nurl='WINNER'\ndefault=true"}, {}),
        ({"uv.toml": "[[index]]\nname = 'n'\nurl = 'LOSER'"}, {"UV_DEFAULT_INDEX": "n=WINNER"}),
        ({"uv.toml": "[[index]]\nurl = 'folder'\nformat = 'flat'"}, {"UV_INDEX_URL": "LOSER"}),
        ({"uv.toml": "[pip]\nno-index = true", USER: "find-links = ['../../folder']"}, {}),
        (
            {
                "uv.toml": "index-url = 'LOSER'",
                "other/uv.toml": "index-url = 'WINNER'",
                "other/pyproject.toml": PROJECT,
            },
            {"UV_PROJECT": "other"},
        ),
        (
            {
                "pyproject.toml": "[tool.uv]\nindex-url = 'WINNER'\nworkspace.members = ['h*']",
                "here/pyproject.toml": PROJECT + "[tool.uv]\nindex-url = 'LOSER'",
            },
            {"UV_PROJECT": "here"},
        ),
    ],
)
def test_releases_are_listed_and_installed_from_where_uv_alone_would_look(
    index, project, configure, monkeypatch, request, files, variables
):
    loser = ToyIndex(project / "loser")
    request.addfinalizer(loser.close)
    loser.release("toy", "3.0", "")
    index.release("toy", "2.0", "")
    (project / "folder").mkdir()
    write_wheel(project / "folder", "toy", "2.0", "")

    def filled(texts):
        urls = {name: text.replace("WINNER", index.url) for name, text in texts.items()}
        return {name: text.replace("LOSER", loser.url) for name, text in urls.items()}

    monkeypatch.delenv("UV_DEFAULT_INDEX")
    configure(filled({**files, "system/uv/uv.toml": "index-url = 'LOSER'"}), **filled(variables))
    command = compiling(project, "toy")
    alone = subprocess.run([find_uv_bin(), *command], capture_output=True, text=True)
    assert alone.stdout.split() == uv(*command).split() == ["toy==2.0"], alone.stderr
    listed = Index(read_sources(), Cache(project / "cache")).fetch("toy")
    assert [release.version for release in listed] == ["2.0"]


def test_an_explicit_default_index_leaves_no_default(configure, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    configure({"uv.toml": "[[index]]\nname = 'n'\nurl = 'x'\ndefault = true\nexplicit = true"})
    assert read_sources().indexes == ()


@pytest.mark.parametrize(
    "setting", ["[pip]\ntorch-backend = 'cpu'", "index-strategy = 'unsafe-best-match'"]
)
def test_a_setting_that_gives_other_files_gives_other_cache_keys(index, configure, setting):
    configure({}, UV_INDEX=f"{index.url}/extra")
    before = read_sources().identity
    configure({"uv.toml": setting})
    assert read_sources().identity != before


@pytest.mark.parametrize(
    ("files", "variables", "said"),
    [
        ({}, {"UV_CONFIG_FILE": "absent.toml"}, "absent.toml"),
        ({"uv.toml": "index = 'a'"}, {}, "`index` in"),
        ({"uv.toml": "[[index]]\nname = 'a'"}, {}, "`index` in"),
        ({"uv.toml": "[pip]\nfind-links = 'a'"}, {}, "`find-links` in"),
    ],
)
def test_settings_that_cannot_be_used_are_refused(configure, files, variables, said):
    configure(files, **variables)
    with pytest.raises(UsageError, match=said):
        read_sources()


def test_a_downloaded_python_is_found_under_a_python_preference(index, monkeypatch):
    own = pythons.own_python()
    monkeypatch.setenv("UV_PYTHON_PREFERENCE", "system")
    monkeypatch.setenv("PATH", os.path.dirname(own.path))
    monkeypatch.setattr(pythons, "own_python", lambda: pythons.Python("", "3.0.0"))
    monkeypatch.setattr(pythons, "installed_pythons", tuple)
    monkeypatch.setattr(pythons, "uv", lambda *words: "" if "install" in words else uv(*words))
    assert pythons.find_python(own.version).version == own.version
