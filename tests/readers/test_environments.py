import json

import pytest
from packaging.requirements import Requirement

from lossbisect.errors import UsageError
from lossbisect.readers.environments import is_environment, read_environment

COMMIT = "ab" * 20


def locked(name, version="1", more="", source='registry = "https://a.test/index"'):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\nsource = {{ {source} }}\n{more}\n'


def uv_lock(project, *packages, head='requires-python = "==3.11.*"'):
    own = "" if project is None else locked("app", "1", project, 'editable = "."')
    return f"version = 1\n{head}\n{own}{''.join(packages)}"


# Each holds the same two packages. The value is the text and the Python that it names.
FORMS = {
    "freeze": ("$ pip freeze\nHuggingface_Hub==0.17.3\ntorch==2.1.2+cu121\n-e .\n", None),
    "hashes": ("huggingface-hub == 0.17.3 \\\n  --hash=sha256:00\ntorch==2.1.2  # via a\n", None),
    "pip list": ("Package Version\n------- ---\nhuggingface-hub 0.17.3\ntorch 2.1.2\n", None),
    "headless list": ("huggingface-hub   0.17.3\ntorch   2.1.2\n", None),
    "pip json": (
        '[{"name": "huggingface_hub", "version": "0.17.3"}, {"name": "torch", "version": "2.1.2"}]',
        None,
    ),
    "report": (
        "### System Info\n- Python version: 3.11.7\n- Huggingface_hub version: 0.17.3\n"
        "- PyTorch version (GPU?): 2.1.2+cu121 (True)\n- Jax version: not installed\n",
        "3.11",
    ),
    "conda export": (
        "name:\u00a0a\ndependencies:\n  - python=3.10.13=h955_0\n"
        "  - pytorch::pytorch=2.1.2=py3.10_0\n"
        "  - x264=1.2=h1_0\n  - libffi=3.4\n  - huggingface_hub=0.16.0=py_0\n"
        "  - pip:\n    - huggingface-hub==0.17.3\n",
        "3.10",
    ),
    "conda list": (
        "# Name  Version  Build  Channel\npython  3.10.13  h955_0\nzlib  1.2.13  h5e_0\n"
        "pytorch  2.1.2  py3.10_0  pytorch\nhuggingface-hub  0.17.3  pypi_0  pypi\n",
        "3.10",
    ),
    "conda list --export": ("pytorch=2.1.2=py3.10_0\nhuggingface-hub=0.17.3=pypi_0\n", None),
    "uv.lock": (
        uv_lock(
            """dependencies = [{ name = "torch" }, { name = "winonly", marker = "os_name == 'nt'" }]
[package.optional-dependencies]
plots = [{ name = "seaborn" }]
[package.dev-dependencies]
dev = [{ name = "huggingface-hub" }]
""",
            *(locked("winonly"), locked("seaborn")),
            *(locked("huggingface-hub", "0.17.3"), locked("torch", "2.1.2+cpu")),
        ),
        "3.11",
    ),
    "poetry.lock": (
        """[[package]]
name = "huggingface-hub"
version = "0.17.3"
[package.dependencies]
colorama = { version = "*", markers = "platform_system == 'Windows'" }
[[package]]
name = "colorama"
version = "0.4.6"
[[package]]
name = "torch"
version = "2.1.2"
[metadata]
python-versions = "^3.10"
""",
        None,
    ),
    "pylock.toml": (
        """lock-version = "1.0"
[[packages]]
name = "huggingface-hub"
version = "0.17.3"
[[packages]]
name = "torch"
version = "2.1.2"
[[packages]]
name = "pywin32"
version = "306"
wheels = [{ url = "https://a.test/pywin32-306-cp311-cp311-win32.whl" }]
""",
        None,
    ),
}


@pytest.fixture
def write(tmp_path):
    def write(text, name="env.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pins(write, form):
    text, python = FORMS[form]
    found = read_environment(write(text))
    assert sorted(found.requirements) == ["huggingface-hub==0.17.3", "torch==2.1.2"]
    assert found.python == python
    assert is_environment(write(text))


def test_notes_say_what_was_left_out_and_hold_no_login(write):
    text = "-i https://me:secret@a.test\ntorch==2.1.2+cu121\nmine @ file:///src/mine\n"
    found = read_environment(write(text))
    assert all(part in "\n".join(found.notes) for part in ("local path: mine",))
    assert found.builds == ("torch==2.1.2+cu121",)
    assert [stated.source.url for stated in found.sources] == ["https://a.test", "a local folder"]
    assert "secret" not in repr(found)


def test_includes_and_constraints_are_followed_once(write):
    write("-r ../env.txt\nnumpy>=1.20\n", "more/base.txt")
    write("numpy==1.26.4\nscipy==1.11.0\n", "limits.txt")
    found = read_environment(write("-r more/base.txt\n-c limits.txt\na<2; os_name == 'nt'\n"))
    assert found.requirements == ("numpy==1.26.4", 'a<2; os_name == "nt"')


@pytest.mark.parametrize(
    "text",
    [
        f"-e git+https://a.test/o/peft.git@{COMMIT}#egg=peft",
        f"git+https://a.test/o/peft.git@{COMMIT}",
        uv_lock(
            'dependencies = [{ name = "peft" }]',
            locked("peft", source=f'git = "https://a.test/o/peft.git?rev=main#{COMMIT}"'),
        ),
        '[[package]]\nname = "peft"\n[package.source]\ntype = "git"\n'
        f'url = "https://a.test/o/peft.git"\nresolved_reference = "{COMMIT}"',
    ],
)
def test_git_sources_keep_their_commit(write, text):
    (found,) = map(Requirement, read_environment(write(text)).requirements)
    assert (found.name, found.url) == ("peft", f"git+https://a.test/o/peft.git@{COMMIT}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "resolution-markers = [\"python_version < '3.11'\"]",
            "resolution-markers = [\"python_version >= '3.11'\"]",
        ),
        ("markers = \"python_version < '3.11'\"", "markers = \"python_version >= '3.11'\""),
        ('python-versions = ">=3.8"', 'python-versions = ">=3.11"'),
    ],
)
def test_a_forked_lock_gives_each_python_one_version(write, old, new):
    entry = '[[package]]\nname = "numpy"\nversion = "{}"\n{}\n'.format
    found = read_environment(write(entry("1.0", old) + entry("2.0", new)))
    for python, pin in (("3.10", "==1.0"), ("3.12", "==2.0")):
        parsed = map(Requirement, found.requirements)
        held = [r for r in parsed if r.marker.evaluate({"python_version": python})]
        assert [str(r.specifier) for r in held] == [pin]


def test_a_dependency_of_one_fork_is_held_to_that_forks_pythons(write):
    old = "python_full_version < '3.11'"
    lock = uv_lock(
        f'dependencies = [{{ name = "a", marker = "{old}" }}]',
        locked("a", more='dependencies = [{ name = "backport" }]'),
        locked("backport"),
        head='requires-python = ">=3.10"',
    )
    found = read_environment(write(lock))
    assert 'backport==1; python_full_version < "3.11"' in found.requirements


def test_what_only_another_platforms_package_needs_is_left_out_of_a_poetry_lock(write):
    text, _ = FORMS["poetry.lock"]
    more = '"0.4.6"\n[package.dependencies]\nb = "*"\n[[package]]\nname = "b"\nversion = "1"'
    found = read_environment(write(text.replace('"0.4.6"', more)))
    assert sorted(found.requirements) == ["huggingface-hub==0.17.3", "torch==2.1.2"]


@pytest.mark.parametrize(
    ("recorded", "setting", "wanted"),
    [
        ("", None, ["a==1"]),
        ("", '["Train"]', ["b==1"]),
        ("", '"all"', ["a==1", "b==1"]),
        ('default-groups = ["train"]\n', None, ["b==1"]),
    ],
)
def test_a_uv_lock_gives_its_default_groups_and_stays_untouched(write, recorded, setting, wanted):
    groups = '[package.dev-dependencies]\ndev = [{ name = "a" }]\ntrain = [{ name = "b" }]'
    lock = write(uv_lock(recorded + groups, locked("a"), locked("b")), "uv.lock")
    if setting:
        write(f"[tool.uv]\ndefault-groups = {setting}", "pyproject.toml")
    before = {path: path.read_bytes() for path in lock.parent.iterdir()}
    found = read_environment(lock)
    assert sorted(found.requirements) == wanted
    assert ("leaves it out: the group" in " ".join(found.notes)) == (len(wanted) == 1)
    assert {path: path.read_bytes() for path in lock.parent.iterdir()} == before


@pytest.mark.parametrize(
    ("manifest", "more"),
    [
        ('requirements = [{ name = "a" }]', ""),
        ('members = ["m"]', locked("m", "1", 'dependencies = [{ name = "a" }]', 'editable = "m"')),
    ],
)
def test_the_lock_of_a_script_or_of_a_bare_workspace_is_read(write, manifest, more):
    head = f'requires-python = ">=3.10"\n[manifest]\n{manifest}'
    lock = uv_lock(None, locked("a"), more, head=head)
    assert read_environment(write(lock)).requirements == ("a==1",)


def test_wheels_that_a_uv_lock_names_need_not_be_at_hand(write):
    wheel = f'wheels = [{{ filename = "b-2-py3-none-any.whl", hash = "sha256:{"0" * 64}" }}]'
    lock = uv_lock(
        'dependencies = [{ name = "a" }, { name = "b" }]',
        locked("a", "1", 'wheels = [{ path = "a-1-py3-none-any.whl" }]', 'registry = "wheels"'),
        locked("b", "2", wheel, 'path = "vendor/b-2-py3-none-any.whl"'),
    )
    vendored = (write(lock).parent / "vendor/b-2-py3-none-any.whl").as_uri()
    assert sorted(read_environment(write(lock)).requirements) == ["a==1", f"b @ {vendored}"]


def test_a_folder_is_read_from_its_metadata(write, tmp_path):
    site = "venv/lib/python3.12/site-packages"
    write("Name: Torch\nVersion: 2.1.2+cpu\n", f"{site}/torch-2.1.2.dist-info/METADATA")
    write("Name: mine\nVersion: 1\n", f"{site}/mine-1.dist-info/METADATA")
    write(json.dumps({"dir_info": {}}), f"{site}/mine-1.dist-info/direct_url.json")
    write("", f"{site}/broken-1.dist-info/RECORD")
    found = read_environment(tmp_path / "venv")
    assert (found.requirements, found.python, len(found.notes)) == (("torch==2.1.2",), "3.12", 2)
    assert found.builds == ("torch==2.1.2+cpu",)
    assert is_environment(tmp_path / "venv")
    assert not is_environment(tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("numpy==1.0\ntorch=2.1.2\n", "line 2: .* not a requirement"),
        ("torch==2.1.2\ntorch==2.2.0\n", "line 2: .* contradicts"),
        ("-r gone.txt\n", "line 1: .* doesn't exist"),
        ("[[package]]\nname = ", "not a lock file"),
        (uv_lock('dependencies = [{ name = "gone" }]'), "not a lock file.*gone"),
        ("dependencies:\n  - [a\n", "not valid YAML"),
        ("step 1 loss: 0.5\n", "names no package"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(write, text, cause):
    with pytest.raises(UsageError, match=cause):
        read_environment(write(text))


@pytest.mark.parametrize(
    "text",
    [
        "loss=0.5\n",
        "loss 0.5\n",
        "step,loss\n1,0.5\n",
        "torch version: 2.1.2\nloss: 0.5\n",
        "",
        "Using torch version: 2.1.2\naccuracy: 0.5\n",
    ],
)
def test_a_log_is_not_an_environment(write, text):
    assert not is_environment(write(text))


def test_a_conda_range_is_not_taken_for_a_build(tmp_path):
    path = tmp_path / "environment.yml"
    specs = (
        "numpy>=1.24,<=2.0",
        "scipy >=1.11",
        "pandas!=2.1.0",
        "pytorch~=2.1",
        "tqdm=4.66.1=py_0",
    )
    path.write_text("dependencies:\n" + "".join(f"  - {spec}\n" for spec in specs))
    assert set(read_environment(path).requirements) == {
        "numpy<=2.0,>=1.24", "scipy>=1.11", "pandas!=2.1.0", "torch~=2.1", "tqdm==4.66.1"
    }  # fmt: skip
