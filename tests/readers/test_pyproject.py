import re

import pytest

from lossbisect.environments.project import declared_in, local_packages
from lossbisect.errors import UsageError


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[project]\ndependencies = "torch"', "project.dependencies can't be 'torch'"),
        ('[project.dependencies]\ntorch = ">=2"', "it must be a list"),
        ('[project]\ndependencies = ["torch 2"]', "project.dependencies can't be 'torch 2'"),
        ("[project]\nname = 3", "project.name can't be 3"),
        ("[project]\nrequires-python = 3.11", "requires-python can't be 3.11: it must be a string"),
        ('[project]\nrequires-python = "3.11"', "requires-python can't be '3.11'"),
        ("[[tool.uv]]", "tool.uv can't be [{}]: it must be a table"),
        ('[tool.uv.workspace]\nmembers = "libs/*"', "tool.uv.workspace.members can't be 'libs/*'"),
        ("[tool.uv.sources]\npart.path = 3", "tool.uv.sources.part.path can't be 3"),
        ("[project", "is not valid TOML"),
    ],
)
def test_a_wrong_value_is_refused_with_its_key(tmp_path, text, said):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(UsageError, match=re.escape(said)):
        declared_in(tmp_path)


@pytest.mark.parametrize(
    "table",
    [
        '[tool.uv.workspace]\nmembers = [".", "./libs/*/"]\nexclude = ["libs/template"]',
        '[tool.uv.sources]\npart = [{index = "other"}, {path = "libs/part"}]',
    ],
)
def test_a_local_package_is_not_asked_of_the_index(tmp_path, table):
    (tmp_path / "libs/part").mkdir(parents=True)
    (tmp_path / "libs/part/pyproject.toml").write_text('[project]\nname = "part"')
    (tmp_path / "libs/template").mkdir()
    (tmp_path / "libs/template/pyproject.toml").write_text("name = {{ name }}")
    own = '[project]\nname = "mine"\ndependencies = ["part", "toy"]'
    (tmp_path / "pyproject.toml").write_text(f"{own}\n{table}")
    assert local_packages(tmp_path) == {"part": tmp_path / "libs/part"}
    assert declared_in(tmp_path).requirements == ("toy",)
