"""A user's pyproject.toml, with the types of the keys that are read from it checked."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import tomli
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from lossbisect.errors import UsageError
from lossbisect.readers.text import read_text

_MAX_BYTES = 1 << 20
_OLDER_NAME = re.compile(
    r"""(?ms)(?:^\[metadata\].*?^name *= *|setup\(.*?\bname *= *["'])([\w.-]+)"""
)
_EXPECTED = {
    "model_type": "it must be a table",
    "dict_type": "it must be a table",
    "list_type": "it must be a list",
    "string_type": "it must be a string",
    "bool_type": "it must be true or false",
}


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Package(_Table):
    name: str = ""
    scripts: dict[str, Any] = {}
    dependencies: list[Annotated[str, AfterValidator(Requirement)]] = []
    extras: dict[str, list[str]] = Field({}, alias="optional-dependencies")
    python: Annotated[str, AfterValidator(SpecifierSet)] = Field("", alias="requires-python")


class _Index(_Table):
    name: str = ""
    url: str = ""


class _Poetry(_Table):
    source: list[_Index] = []
    dependencies: dict[str, Any] = {}
    name: str = ""
    scripts: dict[str, Any] = {}


class _Source(_Table):
    path: str = ""
    index: str = ""
    git: str = ""
    url: str = ""
    marker: Annotated[str, AfterValidator(Marker)] = ""


class _Workspace(_Table):
    members: list[str] = []
    exclude: list[str] = []


class _Uv(_Table):
    package: bool = False
    index: list[_Index] = []
    sources: dict[str, _Source | list[_Source]] = {}
    workspace: _Workspace | None = None
    groups: list[str] | str = Field("", alias="default-groups")
    main: str = Field("", alias="index-url")
    further: list[str] = Field([], alias="extra-index-url")
    links: list[str] = Field([], alias="find-links")
    waits: dict[str, Any] = Field({}, alias="exclude-newer-package")


class _Tools(_Table):
    uv: _Uv | None = None
    poetry: _Poetry | None = None
    pdm: _Poetry | None = None  # Its sources have the same form.


class _File(_Table):
    project: _Package | None = None
    tool: _Tools | None = None
    groups: dict[str, list[Any]] = Field({}, alias="dependency-groups")


def read_pyproject(file: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    return parse_pyproject(read_text(file, _MAX_BYTES) if os.path.isfile(file) else "", file)


def name_in(folder: Path) -> str:
    """The name of the project there, as far as it shows without a build."""
    settings = read_pyproject(folder / "pyproject.toml")
    table = settings.get("project") or settings.get("tool", {}).get("poetry", {})
    files = filter(os.path.isfile, (folder / "setup.cfg", folder / "setup.py"))
    text = "".join(read_text(file, _MAX_BYTES) for file in files)
    older = _OLDER_NAME.search(text)
    return canonicalize_name(table.get("name") or (older[1] if older else folder.name))


def parse_pyproject(text: str, file: Path) -> dict[str, Any]:
    try:
        settings = tomli.loads(text)
        _File.model_validate(settings)
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.", "Correct it.") from error
    except ValidationError as error:
        first = error.errors()[0]
        # The rest are places in a list, and the names of a union's members.
        keys = (key for key in first["loc"] if isinstance(key, str))
        place = ".".join(key for key in keys if not key.startswith(("_", "list[")))
        why = _EXPECTED.get(first["type"], first["msg"].removeprefix("Value error, "))
        raise UsageError(
            f"{file}: {place} can't be {repr(first['input'])[:80]}: {why.splitlines()[0]}.",
            "Correct it.",
        ) from error
    return settings
