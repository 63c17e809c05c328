"""The keys of a check: what each takes, and the option of `run` that it stands for."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from lossbisect.errors import UsageError
from lossbisect.readers.text import as_displayed

# A description completes the error "`key` takes ...".
Text = Annotated[str, Field(pattern=r"^[^\x00]*$", description="text in quotes")]
Word = Annotated[
    str,
    Field(pattern=r"^[^\x00]+$", description="text in quotes that isn't empty"),
    BeforeValidator(lambda value: as_displayed(value).strip() if isinstance(value, str) else value),
]
Words = Annotated[
    list[Word],
    Field(description="text in quotes that isn't empty, or a list of such"),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]
Arguments = Annotated[list[Text], Field(description='a list, such as ["--steps", "3"]')]
Variables = Annotated[
    dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Text],
    Field(description='a table of variables, such as { NAME = "value" }'),
]
Switch = Annotated[bool, Field(strict=True, description="true or false, without quotes")]
# Numbers are read from their text, so that `true` isn't 1.
Count = Annotated[int, Field(ge=1, description="a whole number from 1 up"), BeforeValidator(str)]
Amount = Annotated[float, Field(ge=0, description="a number from 0 up"), BeforeValidator(str)]


class _Keys(BaseModel):
    """A key is named as `run`'s option is, and a field as in `Options`, which has the defaults."""

    model_config = ConfigDict(
        alias_generator=lambda field: field.replace("_", "-"),
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    name: Word = ""
    baseline: Word = ""
    follow: Word = ""
    package: Word = ""
    probe: Word = ""
    cmd: Text = ""
    arguments: Arguments = Field([], alias="args")
    repo: Word = ""
    requirements: Words = Field([], alias="with")
    requirement_files: Words = Field([], alias="with-file")
    build: Words = []
    variables: Variables = Field({}, alias="env")
    python: Word = ""
    base: Word = ""
    metrics: Words = Field([], alias="metric")
    rtol: Amount = 0
    atol: Amount = 0
    exact: Switch = False
    full: Switch = False
    explain: Switch = False
    advice: Switch = False
    deterministic: Switch = False
    allow_uploads: Switch = False
    symptom: Annotated[
        Literal["numbers", "failure", "time", "memory"],
        Field(description='"numbers", "failure", "time" or "memory"'),
    ] = "numbers"
    seeds: Count = 0
    threads: Count = 0
    gpus_per_run: Count = 0
    max_steps: Count = 0
    max_runs: Count = 0
    timeout: Amount = 0


_FIELDS = {str(field.alias): name for name, field in _Keys.model_fields.items()}
_NOT_OPTIONS = ("name", "baseline", "follow")
_OTHER_NAMES = {field: key for key, field in _FIELDS.items()}
_OTHER_NAMES |= {"command": "cmd", "script": "probe", "branch": "follow", "tolerance": "rtol"}


def refuse_unknown(given: Iterable[str], known: list[str], lead: str, more: str = "") -> None:
    for word in given:
        if word not in known:
            near = difflib.get_close_matches(_OTHER_NAMES.get(word, word.lower()), known, n=1)
            hint = f"Did you mean {near[0]}?" if near else more or f"There are: {', '.join(known)}."
            raise UsageError(f"{lead} {word!r}.", hint)


def read_values(table: dict[str, Any]) -> dict[str, Any]:
    """Only the keys that are given, since a stored digest covers just those."""
    refuse_unknown(table, list(_FIELDS), "There is no key")
    try:
        keys = _Keys.model_validate(table)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        wanted = _Keys.model_fields[_FIELDS[key]].description
        raise UsageError(f"`{key}` takes {wanted}.") from error
    return {key: getattr(keys, _FIELDS[key]) for key in table}


def as_fields(values: dict[str, Any]) -> dict[str, Any]:
    """Those values that `Options` takes, under its names."""
    return {_FIELDS[key]: value for key, value in values.items() if key not in _NOT_OPTIONS}


def command_line(values: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if key in ("explain", "advice"):
            yield from [f"--no-{key}"] * (not value)
        elif isinstance(value, bool):
            yield from [f"--{key}"] * value
        elif key not in (*_NOT_OPTIONS, "args"):
            if isinstance(value, dict):
                value = [f"{name}={text}" for name, text in sorted(value.items())]
            for item in value if isinstance(value, list) else [value]:
                yield from (f"--{key}", str(item))
    if values.get("args"):
        yield from ("--", *values["args"])
