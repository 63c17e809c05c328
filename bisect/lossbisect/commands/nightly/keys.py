"""The keys of a check: what each takes, and the option of `run` that it stands for."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from lossbisect.commands.options import FLAGS, Options
from lossbisect.errors import UsageError
from lossbisect.readers.text import as_displayed
from lossbisect.symptoms import SYMPTOMS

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
_NAMES = tuple(symptom.name for symptom in SYMPTOMS)
Symptom = Annotated[
    str, Field(pattern=f"^({'|'.join(_NAMES)})$", description=" or ".join(f'"{n}"' for n in _NAMES))
]
# What a key takes follows from the type of its option, but for these.
_SPECIAL = {"cmd": Text, "symptom": Symptom}
_BY_TYPE: dict[Any, Any] = {
    bool: Switch,
    **dict.fromkeys((str, str | None), Word),
    **dict.fromkeys((int, int | None), Count),
    float | None: Amount,
    **dict.fromkeys((Sequence[str], Sequence[Path]), Words),
    Mapping[str, str]: Variables,
}
# Each key's field in `Options`, and what it takes.
_KEYS: dict[str, tuple[str, Any]] = {
    **{key: (key, Word) for key in ("name", "baseline", "follow")},
    "args": ("arguments", Arguments),
    **{
        key: (field, _SPECIAL.get(key) or _BY_TYPE[kind])
        for field, (key, kind, flag) in FLAGS.items()
        if flag.in_checks
    },
}
_FIELDS = {key: field for key, (field, _) in _KEYS.items()}
_READING = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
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
    values = {}
    for key, value in table.items():
        takes = _KEYS[key][1]
        try:
            values[key] = TypeAdapter(takes, config=_READING).validate_python(value)
        except ValidationError as error:
            wanted = FieldInfo.from_annotation(takes).description
            raise UsageError(f"`{key}` takes {wanted}.") from error
    return values


def as_fields(values: dict[str, Any]) -> dict[str, Any]:
    """Those values that `Options` takes, under its names."""
    return {_FIELDS[key]: value for key, value in values.items() if key not in _NOT_OPTIONS}


def command_line(values: dict[str, Any]) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, bool):
            if value != getattr(Options, _FIELDS[key]):  # The default needs no word.
                yield f"--{key}" if value else f"--no-{key}"
        elif key not in (*_NOT_OPTIONS, "args"):
            if isinstance(value, dict):
                value = [f"{name}={text}" for name, text in sorted(value.items())]
            for item in value if isinstance(value, list) else [value]:
                yield from (f"--{key}", str(item))
    if values.get("args"):
        yield from ("--", *values["args"])
