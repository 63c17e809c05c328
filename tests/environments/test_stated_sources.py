"""A package comes from the source that the user states, and never from a namesake elsewhere."""

import base64
import hashlib
import json
import subprocess
import sys
from datetime import date, timedelta

import pypi_simple
import pytest
from uv import find_uv_bin

from lossbisect.cache import Cache
from lossbisect.candidates.sources import read_sources
from lossbisect.commands.options import Options
from lossbisect.commands.session import open_session
from lossbisect.environments.build import Builder
from lossbisect.environments.files import install_as_described
from lossbisect.errors import Untestable, UsageError
from lossbisect.readers.environments import read_environment
from repos import write_sdist
from toys import TRAIN, ToyIndex, scaled

WHEEL = "toy-1.0-py3-none-any.whl"
WHOSE = "import toy, helper; print(toy.WHOSE, helper.WHOSE)"
POETRY = (
    "[[package]]\nname = 'toy'\nversion = '1.0'\nfiles = [{{file = '{wheel}', hash = '{hash}'}}]\n"
)
UV_LOCK = (
    "version = 1\nrequires-python = '>=3.9'\n[[package]]\nname = 'app'\nversion = '1'\n"
    "source = {{virtual = '.'}}\ndependencies = [{{name = 'toy'}}]\n"
    "[[package]]\nname = 'toy'\nversion = '1.0'\n"
)
UV_WHEELS = "wheels = [{{url = '{file}', hash = '{hash}'}}]\n"
PYLOCK = "lock-version = '1.0'\n[[packages]]\nname = 'toy'\nversion = '1.0'\n"
PYLOCK_WHEELS = "wheels = [{{url = '{file}', hashes = {{sha256 = '{digest}'}}}}]\n"
# These speak for toy alone, and the others for what it needs too.
FOR_TOY = {
    "address": "toy @ {file} --hash={hash}",
    "path": "{folder}/{wheel} --hash={hash}",
    "uv.lock": UV_LOCK + "source = {{registry = '{url}'}}\n" + UV_WHEELS,
    "uv.lock address": UV_LOCK + "source = {{url = '{file}'}}\n" + UV_WHEELS,
    "poetry.lock": POETRY + "source = {{type = 'legacy', url = '{url}'}}",
    "poetry.lock address": POETRY + "source = {{type = 'url', url = '{file}'}}",
    "pylock.toml": PYLOCK + "index = '{url}'\n" + PYLOCK_WHEELS,
    "pip lock": PYLOCK + PYLOCK_WHEELS,
}
FOR_ALL = {
    "index": "--index-url {url}\ntoy==1.0 --hash={hash}",
    "extra index": "--extra-index-url={url}\ntoy==1.0 --hash={hash}",
    "folder": "--no-index -f {folder}\ntoy==1.0 --hash={hash}",
    "conda": "dependencies:\n- pip:\n  - -i {url}\n  - toy==1.0 --hash={hash}",
}


@pytest.fixture
def private(index, tmp_path):
    """The company's index. The default one has namesakes of its packages, and newer ones."""
    company = ToyIndex(tmp_path / "private")
    for served, whose in ((company, "ours"), (index, "theirs")):
        served.release("helper", "1.0", f"WHOSE = {whose!r}")
        for minor, scale in enumerate((1.0, 2.0, 2.0) if served is company else (5.0,) * 4):
            served.release("toy", f"1.{minor}", f"WHOSE = {whose!r}\n{scaled(scale)}", ["helper"])
    yield company
    company.close()


@pytest.fixture
def described(private, chooser, project):
    def install(text, digest=None, url=private.url):
        digest = digest or hashlib.sha256((private.folder / WHEEL).read_bytes()).hexdigest()
        file = url.replace("/index", f"/files/{WHEEL}")
        facts = {"url": url, "file": file, "folder": private.folder, "wheel": WHEEL}
        (project / "env").write_text(text.format(hash=f"sha256:{digest}", digest=digest, **facts))
        return install_as_described(chooser(), read_environment(project / "env"), ()).environment

    return install


@pytest.mark.parametrize("form", FOR_TOY | FOR_ALL)
def test_a_package_comes_from_its_stated_source_with_its_stated_hash(described, printed, form):
    text = (FOR_TOY | FOR_ALL)[form]
    assert printed(described(text), WHOSE) == ("ours ours" if form in FOR_ALL else "ours theirs")
    with pytest.raises(UsageError, match="stated hash"):
        printed(described(text, digest="0" * 64), WHOSE)


def test_an_environment_from_one_source_never_serves_another(described, printed):
    texts = ("toy==1.0", "-i {url}\ntoy==1.0", "toy==1.0")
    seen = [printed(described(text), WHOSE) for text in texts]
    assert seen == ["theirs theirs", "ours ours", "theirs theirs"]


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url"])
def test_a_source_that_lacks_the_release_or_is_down_is_not_replaced(private, described, option):
    private.failing_with = 503
    with pytest.raises(UsageError, match="HTTP 503"):
        described(option + " {url}\ntoy==1.0")
    private.failing_with = None
    with pytest.raises(UsageError, match=r"toy 1\.3 is stated to come from"):
        described(option + " {url}\ntoy==1.3")


def test_an_index_of_builds_serves_its_other_packages_too(private, described, printed, project):
    (project / "cu121").symlink_to(private.folder)
    assert printed(described("-f cu121\ntoy==1.0"), WHOSE) == "ours ours"


def test_the_users_mirror_stands_in_for_the_public_index(described, printed, private, monkeypatch):
    monkeypatch.setattr(pypi_simple, "PYPI_SIMPLE_ENDPOINT", f"{private.url}/")
    for text in ("-i {url}\ntoy==1.0", UV_LOCK + "source = {{registry = '{url}'}}"):
        assert printed(described(text), WHOSE) == "theirs theirs"
    assert not private.logins


def test_a_folder_of_public_wheels_hides_no_other_release(index, project, monkeypatch):
    index.history([1.0, 2.0])
    wheel = (index.folder / WHEEL).read_bytes()
    index.projects["toy"][0]["hashes"] = {"sha256": hashlib.sha256(wheel).hexdigest()}
    (project / WHEEL).write_bytes(wheel)
    monkeypatch.setenv("PIP_FIND_LINKS", str(project))
    listed = Builder(Cache(), read_sources()).index.releases("toy")
    assert [release.version for release in listed] == ["1.0", "1.1"]


def test_one_version_from_two_sources_is_refused(index, private, project, bisect_toy):
    for name, served in (("old.txt", index), ("new.txt", private)):
        (project / name).write_text(f"-i {served.url}\ntoy==1.0")
    done = bisect_toy("old.txt", "new.txt")
    assert done.code == 2 and "stated to come from both" in done.stderr


UV_SOURCES = (
    "[tool.uv.sources]\ntoy = {{index = 'ours'}}\n"
    "[[tool.uv.index]]\nname = 'ours'\nurl = '{url}'\nexplicit = true\n"
)
HEADER = "".join(f"# {line}\n" for line in ("/// script", *UV_SOURCES.splitlines(), "///"))
CELL = {"cell_type": "code", "source": "%pip install toy -i {url}\n" + TRAIN}
SETTINGS = {
    "pyproject.toml": UV_SOURCES,
    "poetry/pyproject.toml": "[tool.poetry.dependencies]\ntoy = {{version = '*', source = 'o'}}\n"
    "[[tool.poetry.source]]\nname = 'o'\nurl = '{url}'\npriority = 'explicit'",
    "train.py": HEADER,
    "pip.conf": "[global]\nindex-url = {url}",
    "extra/pip.conf": "[install]\nextra_index_url = {url}",
    "train.ipynb": "",
}


@pytest.mark.parametrize("name", SETTINGS)
def test_releases_are_listed_at_the_source_that_settings_state(private, project, monkeypatch, name):
    file = project / name.rpartition("/")[2]
    notebook = json.dumps({"cells": [CELL]}).replace("{url}", private.url)
    file.write_text(SETTINGS[name].format(url=private.url) or notebook)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(project / "pip.conf"))
    probe = file.name if file.stem == "train" else "train.py"
    with open_session("run", Options(package="toy", probe=probe)) as session:
        assert session.reader.read("latest").version == "1.2"


def test_a_dependency_that_only_an_extra_index_has_is_found(private, described, printed):
    private.release("inner", "1.0", "WHOSE = 'ours'", ["helper"])
    write_sdist(private.folder, "outer", "1.0", {"src/outer/__init__.py": ""})
    private.add_file("outer", private.folder / "outer-1.0.tar.gz")
    private.release("top", "1.0", "", ["inner", "outer"])
    environment = described("--extra-index-url {url}\ntop==1.0")
    assert printed(environment, "import inner, outer, helper; print(helper.WHOSE)") == "ours"


def test_a_projects_source_takes_its_login_from_uvs_variables(
    private, project, bisect_toy, monkeypatch
):
    (project / "pyproject.toml").write_text(UV_SOURCES.format(url=private.url))
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "sesame")
    private.required_login = "Basic " + base64.b64encode(b"me:sesame").decode()
    assert bisect_toy("1.0", "1.2", "--no-explain").boundaries == [("1.0", "1.1")]


def test_pips_index_stands_in_for_the_public_one(private, monkeypatch, chooser, printed):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", private.url)
    assert read_sources().indexes == (private.url,)
    environment = chooser().for_requirements(["toy"], None).environment()
    assert printed(environment, WHOSE) == "ours ours"


@pytest.mark.parametrize("line", ["-i {url}\ntoy=={version}", "toy @ {files}/{wheel}"])
@pytest.mark.slow_after_the_first
def test_a_search_sends_a_login_and_shows_it_nowhere(
    private, project, bisect_toy, monkeypatch, line
):
    monkeypatch.setenv("LOGIN", "me:sesame")
    url = private.url.replace("://", "://${LOGIN}@")
    private.required_login = "Basic " + base64.b64encode(b"me:sesame").decode()
    for version in ("1.0", "1.2"):
        facts = {"files": url.replace("index", "files"), "wheel": WHEEL.replace("1.0", version)}
        (project / f"{version}.txt").write_text(line.format(url=url, version=version, **facts))
    done = bisect_toy("1.0.txt", "1.2.txt", "--no-explain")
    assert done.code == 0, done.stderr
    assert ("1.1" if "-i" in line else "toy-1.2") in done.answer["first_bad"]
    if "-i" in line:
        assert f'url = "{private.url}"' in (done.out / "repro" / "bad.py").read_text()
    written = [p for top in (done.out, Cache().root) for p in top.rglob("*") if p.is_file()]
    assert not [
        path for path in written if not path.is_symlink() and b"sesame" in path.read_bytes()
    ]
    assert "sesame" not in done.stdout + done.stderr


@pytest.fixture
def young(index, monkeypatch):
    """toy 1.2 and 1.3, and helper 2.0, are from yesterday. The user waits a week."""
    yesterday = date.today() - timedelta(days=1)
    index.release("helper", "1.0", "")
    index.release("helper", "2.0", "", day=yesterday)
    for minor, scale in enumerate((1.0, 2.0, 2.0, 3.0)):
        day = yesterday if minor > 1 else "2024-01-01"
        index.release("toy", f"1.{minor}", scaled(scale), ["helper"], day=day)
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "7 days")


def test_latest_and_the_advice_keep_to_a_waiting_period(young, bisect_toy):
    done = bisect_toy("1.0", "latest")
    assert done.boundaries == [("1.0", "1.1")]
    assert "waiting period" in done.stdout
    assert not [*done.out.glob("runs/1.[23]*")]


def test_only_the_named_release_skips_the_wait(young, project):
    with open_session("run", Options(package="toy", probe="train.py")) as session:
        chooser = session.catalog.chooser
        newest = session.reader.read("1.3")
        stack = chooser.for_release("toy", newest)
        assert stack.with_release("toy", newest).environment().versions["helper"] == "1.0"
        with pytest.raises(Untestable, match="too new for your waiting period"):
            stack.with_release("toy", chooser.index.release("toy", "1.2")).environment()


def test_a_package_can_be_exempt_from_the_wait(young, project, chooser, monkeypatch):
    (project / "uv.toml").write_text("exclude-newer-package = { helper = false }")
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    versions = chooser().for_requirements(["toy"], None).environment().versions
    assert (versions["toy"], versions["helper"]) == ("1.1", "2.0")


@pytest.mark.parametrize(
    ("variable", "text", "days"),
    [
        ("UV_EXCLUDE_NEWER", "1 week", 7),
        ("UV_EXCLUDE_NEWER", "2d 24h", 3),
        ("UV_EXCLUDE_NEWER", "PT48H", 2),
        ("PIP_UPLOADED_PRIOR_TO", "P3D", 3),
    ],
)
def test_a_waiting_period_is_read_as_uv_and_pip_write_it(index, monkeypatch, variable, text, days):
    monkeypatch.setenv(variable, text)
    assert read_sources().waiting.period == timedelta(days=days)


def held(*asked, **options):
    """The environment of a public package that needs nothing, with these given by --with."""
    options = {"probe": None if "cmd" in options else "train.py"} | options
    with open_session("run", Options(package="other", requirements=asked, **options)) as session:
        return session.catalog.chooser.for_requirements([], None).environment()


@pytest.fixture
def write(private, project):
    def call(name, text):
        file = private.url.replace("/index", f"/files/{WHEEL}")
        facts = {"url": private.url, "file": file, "folder": private.folder, "wheel": WHEEL}
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text.format(**facts))

    return call


def header(text):
    return "".join(f"# {line}\n" for line in ("/// script", *text.splitlines(), "///"))


NEARBY = {
    "requirements.txt": "--extra-index-url {url}\ntoy==1.1",
    "requirements/base.txt": "toy @ {file}",
    "environment.yml": "dependencies:\n- pip:\n  - -i {url}\n  - toy",
    "uv.lock": UV_LOCK + "source = {{registry = '{url}'}}",
    "uv.toml": "extra-index-url = ['{url}']",
    "direct/pyproject.toml": "[project]\ndependencies = ['toy @ {file}']",
    "group/pyproject.toml": "[dependency-groups]\ndev = ['toy @ {file}', {{include-group = 'x'}}]",
    "pdm/pyproject.toml": "[[tool.pdm.source]]\nname = 'ours'\nurl = '{url}'",
    "poetry/pyproject.toml": "[tool.poetry.dependencies]\ntoy = {{url = '{file}'}}",
    "wheel/pyproject.toml": "[tool.uv.sources]\ntoy = {{path = '{folder}/{wheel}'}}",
    "train.py": header("dependencies = ['toy @ {file}']"),
}


@pytest.mark.parametrize("name", NEARBY)
def test_a_file_beside_the_probe_states_the_source_of_what_is_asked_for(
    write, printed, monkeypatch, name
):
    monkeypatch.delenv("UV_NO_CONFIG")
    write(name if name.endswith(".txt") else name.rpartition("/")[2], NEARBY[name])
    assert printed(held("toy==1.0"), "import toy; print(toy.WHOSE)") == "ours"


@pytest.mark.parametrize("probe", [{"probe": "sub/train.py"}, {"cmd": "cd sub && python -m x"}])
def test_a_project_below_the_working_directory_counts(write, index, printed, monkeypatch, probe):
    monkeypatch.delenv("UV_NO_CONFIG")
    index.release("helper", "2.0", "WHOSE = 'young'", day=date.today() - timedelta(days=1))
    write("sub/train.py", "")
    write("sub/pyproject.toml", "[tool.uv]\nexclude-newer = '7 days'\n" + UV_SOURCES)
    assert printed(held("toy==1.0", **probe), WHOSE) == "ours theirs"


@pytest.mark.parametrize(
    ("name", "text", "asked"),
    [
        ("requirements.txt", "-e ./x", "toy"),
        ("pyproject.toml", "[tool.uv.sources]\nhelper = {{path = 'x'}}", "toy"),
        ("requirements.txt", "{folder}/helper-1.0-py3-none-any.whl", "toy"),
        ("requirements.txt", "toy @ {file}", "toy==1.1"),
    ],
)
def test_no_index_stands_in_for_a_folder_or_an_address(write, monkeypatch, name, text, asked):
    write("x/pyproject.toml", "[project]\nname = 'helper'\nversion = '1'")
    write(name, text)
    with pytest.raises(UsageError, match="which has no releases to choose from"):
        held(asked)
    monkeypatch.setenv("UV_NO_SOURCES", "1")
    assert "helper" in held(asked).versions


def test_only_a_file_that_may_state_a_source_has_to_be_readable(write):
    write("requirements.txt", "toy=1.0\ntoy 3")
    assert held("helper").versions["helper"] == "1.0"
    write("requirements.txt", "toy==1.0\ntoy==1.1\n-i {url}")
    with pytest.raises(UsageError, match="UV_NO_SOURCES"):
        held("helper")


def test_a_scripts_header_sets_a_period_and_the_error_names_it(young, project, monkeypatch):
    monkeypatch.delenv("UV_EXCLUDE_NEWER")
    (project / "train.py").write_text(header("[tool.uv]\nexclude-newer = '7 days'"))
    assert held("helper").versions["helper"] == "1.0"
    with pytest.raises(Untestable, match=r"helper 2\.0 is too new for your waiting period"):
        held("helper>=2")


def test_the_reproducer_installs_from_the_stated_source(write, bisect_toy):
    write("requirements.txt", "--extra-index-url {url}\ntoy")
    write("train.py", WHOSE + TRAIN.replace("{", "{{").replace("}", "}}"))
    done = bisect_toy("1.0", "1.1", "--no-explain")
    command = [find_uv_bin(), "run", "--python", sys.executable, done.out / "repro" / "bad.py"]
    assert "ours ours" in subprocess.run(command, capture_output=True, text=True).stdout


def test_a_key_in_a_wheels_address_reaches_no_output(private, project, bisect_toy):
    for version in ("1.0", "1.1"):
        file = private.url.replace("/index", f"/files/{WHEEL.replace('1.0', version)}")
        (project / f"requirements-{version}.txt").write_text(f"toy @ {file}?auth=sesame")
    done = bisect_toy("requirements-1.0.txt", "requirements-1.1.txt", "--no-explain")
    assert done.code == 0, done.stderr
    written = [f"{p} {p.read_bytes() if p.is_file() else ''}" for p in done.out.rglob("*")]
    assert not [text[:200] for text in (*written, done.stdout, done.stderr) if "sesame" in text]
