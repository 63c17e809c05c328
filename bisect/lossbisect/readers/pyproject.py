"""A user's pyproject.toml, with the types of the keys that are read from it checked."""

import ast
import configparser
import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import tomli
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from lossbisect.errors import UsageError
from lossbisect.readers.python import parse
from lossbisect.readers.text import read_text

BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_MAX_BYTES = 1 << 20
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
    read_pyproject(folder / "pyproject.toml")  # A broken one is an error, and not a lack of a name.
    files = filter(os.path.isfile, (folder / name for name in BUILD_FILES))
    texts = {file.name: read_text(file, _MAX_BYTES) for file in files}
    return declared_name(texts) or canonicalize_name(folder.name)


def declared_name(texts: Mapping[str, str]) -> str | None:
    """The name that a project's build files spell out. `texts` has them by their file names."""
    names: list[object] = []
    with contextlib.suppress(tomli.TOMLDecodeError):
        match tomli.loads(texts.get("pyproject.toml", "")):
            case {"project": {"name": name}} | {"tool": {"poetry": {"name": name}}}:
                names.append(name)
    with contextlib.suppress(configparser.Error):
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(texts.get("setup.cfg", ""))
        names.append(parser.get("metadata", "name"))
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(parse(texts.get("setup.py", ""))):
            if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup":
                given = (one.value for one in node.keywords if one.arg == "name")
                names += [value.value for value in given if isinstance(value, ast.Constant)]
    return next((canonicalize_name(name) for name in names if isinstance(name, str)), None)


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
