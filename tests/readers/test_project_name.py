"""A project's name, read from its build files without running them."""

import pytest

from lossbisect.errors import UsageError
from lossbisect.readers.pyproject import name_in


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("pyproject.toml", '[project]\nname = "My_Project"', "my-project"),
        ("pyproject.toml", '[project]\n[tool.poetry]\nname = "mine"', "mine"),
        ("setup.cfg", "[metadata]\nname = mine", "mine"),
        ("setup.py", 'setup(ext_modules=[Extension(name="kernel")], name="mine")', "mine"),
        ("setup.py", "setup(name=NAME)", "folder"),
        ("setup.py", "print 'old'", "folder"),
    ],
)
def test_the_name_is_the_declared_one_or_else_the_folders(tmp_path, file, text, name):
    (folder := tmp_path / "folder").mkdir()
    (folder / file).write_text(text)
    assert name_in(folder) == name


def test_a_broken_pyproject_is_an_error(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[project")
    with pytest.raises(UsageError, match="not valid TOML"):
        name_in(tmp_path)
