"""Whether two runs held their values in the same dtypes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lossbisect.quoting import quoted

EPSILON = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2**-23, "float64": 2**-52}


@dataclass(frozen=True)
class DtypeChange:
    subject: str
    good: str
    bad: str

    def __str__(self) -> str:
        good, bad = (side.replace(",", " and ") for side in (self.good, self.bad))
        return f"{self.subject} went from {good} to {bad}"


def _narrowest(joined: Iterable[str]) -> str:
    seen = {dtype for text in joined for dtype in text.split(",")}
    return next((dtype for dtype in EPSILON if dtype in seen), "float32")


def narrowest(dtypes: Mapping[str, str]) -> str:
    return _narrowest(dtypes.values())


def is_low_precision(dtypes: Mapping[str, str]) -> bool:
    return narrowest(dtypes) in ("bfloat16", "float16")


def module_change(good: Mapping[str, str], bad: Mapping[str, str]) -> DtypeChange | None:
    """The first among modules known to both by path or, for those that moved, by class."""
    for name in sorted((name for name in good if name in bad), key=lambda n: n.startswith("<c")):
        if good[name] != bad[name]:
            special = {"<weights>": "the weights", "<loss>": "the loss"}
            module = name.removeprefix("<class ").removesuffix(">")
            return DtypeChange(
                special.get(name, f"the output of {quoted(module)}"), good[name], bad[name]
            )
    if good and bad and narrowest(good) != narrowest(bad):
        return DtypeChange("the narrowest dtype in use", narrowest(good), narrowest(bad))
    return None


def operation_change(
    good: Mapping[str, Mapping[str, str]], bad: Mapping[str, Mapping[str, str]]
) -> DtypeChange | None:
    """A change inside a module, which a cast at its end would hide."""
    for module in (module for module in good if module in bad):
        for operation in (name for name in good[module] if name in bad[module]):
            before, after = (_narrowest([side[module][operation]]) for side in (good, bad))
            if before != after:
                return DtypeChange(f"{quoted(operation)} in {quoted(module)}", before, after)
        before, after = (_narrowest(side[module].values()) for side in (good, bad))
        if before != after:
            return DtypeChange(f"the arithmetic in {quoted(module)}", before, after)
    return None
