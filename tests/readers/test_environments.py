import json

import pytest
from packaging.requirements import Requirement

from lossbisect.errors import UsageError
from lossbisect.readers.environments import is_environment, read_environment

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
        """version = 1
requires-python = "==3.11.*"
[[package]]
name = "app"
version = "0.1"
source = { editable = "." }
dependencies = [{ name = "torch" }, { name = "winonly", marker = "os_name == 'nt'" }]
[package.optional-dependencies]
hub = [{ name = "huggingface-hub" }]
[[package]]
name = "winonly"
version = "1.0"
[[package]]
name = "huggingface-hub"
version = "0.17.3"
[[package]]
name = "torch"
version = "2.1.2+cpu"
""",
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
    notes = "\n".join(read_environment(write(text)).notes)
    assert all(part in notes for part in ("-i", "+cu121", "local path: mine"))
    assert "secret" not in notes


def test_includes_and_constraints_are_followed_once(write):
    write("-r ../env.txt\nnumpy>=1.20\n", "more/base.txt")
    write("numpy==1.26.4\nscipy==1.11.0\n", "limits.txt")
    found = read_environment(write("-r more/base.txt\n-c limits.txt\na<2; os_name == 'nt'\n"))
    assert found.requirements == ("numpy==1.26.4", 'a<2; os_name == "nt"')


@pytest.mark.parametrize(
    "text",
    [
        "-e git+https://a.test/o/peft.git@abc#egg=peft",
        "git+https://a.test/o/peft.git@abc",
        '[[package]]\nname = "peft"\nsource = { git = "https://a.test/o/peft.git?rev=main#abc" }',
        '[[package]]\nname = "peft"\n[package.source]\ntype = "git"\n'
        'url = "https://a.test/o/peft.git"\nresolved_reference = "abc"',
    ],
)
def test_git_sources_keep_their_commit(write, text):
    (found,) = map(Requirement, read_environment(write(text)).requirements)
    assert (found.name, found.url) == ("peft", "git+https://a.test/o/peft.git@abc")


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
    lock = """requires-python = ">=3.10"
[[package]]
name = "a"
version = "1"
resolution-markers = ["python_version < '3.11'"]
dependencies = [{ name = "backport" }]
[[package]]
name = "a"
version = "2"
resolution-markers = ["python_version >= '3.11'"]
[[package]]
name = "backport"
version = "1"
"""
    assert 'backport==1; python_version == "3.10"' in read_environment(write(lock)).requirements


def test_a_folder_is_read_from_its_metadata(write, tmp_path):
    site = "venv/lib/python3.12/site-packages"
    write("Name: Torch\nVersion: 2.1.2+cpu\n", f"{site}/torch-2.1.2.dist-info/METADATA")
    write("Name: mine\nVersion: 1\n", f"{site}/mine-1.dist-info/METADATA")
    write(json.dumps({"dir_info": {}}), f"{site}/mine-1.dist-info/direct_url.json")
    write("", f"{site}/broken-1.dist-info/RECORD")
    found = read_environment(tmp_path / "venv")
    assert (found.requirements, found.python, len(found.notes)) == (("torch==2.1.2",), "3.12", 3)
    assert is_environment(tmp_path / "venv")
    assert not is_environment(tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("numpy==1.0\ntorch=2.1.2\n", "line 2: .* not a requirement"),
        ("torch==2.1.2\ntorch==2.2.0\n", "line 2: .* contradicts"),
        ("-r gone.txt\n", "line 1: .* doesn't exist"),
        ("[[package]]\nname = ", "not a lock file"),
        ("dependencies:\n  - [a\n", "not valid YAML"),
        ("step 1 loss: 0.5\n", "names no package"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(write, text, cause):
    with pytest.raises(UsageError, match=cause):
        read_environment(write(text))


@pytest.mark.parametrize(
    "text",
    ["loss=0.5\n", "loss 0.5\n", "step,loss\n1,0.5\n", "torch version: 2.1.2\nloss: 0.5\n", ""],
)
def test_a_log_is_not_an_environment(write, text):
    assert not is_environment(write(text))
