"""Whether two runs held their values in the same dtypes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lossbisect.quoting import quoted

# From the narrowest. No tensor is held in tf32, but a GPU may multiply float32 ones in it.
EPSILON = {
    "bfloat16": 2**-7,
    "float16": 2**-10,
    "tf32": 2**-10,
    "float32": 2**-23,
    "float64": 2**-52,
}
# Module class or function to operation to dtype to how often. "held" lists all that any was given.
Operations = Mapping[str, Mapping[str, Mapping[str, int]]]
_HELD = "held"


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


def operation_change(good: Operations, bad: Operations) -> DtypeChange | None:
    """A change inside a module or a function, which a cast at its end would hide.

    Work must have moved from one dtype to another. To add or drop an operation is no such change.
    """
    for module in (module for module in good if module in bad):
        sides = good[module], bad[module]
        before, after = ({n: c for n, c in side.items() if n != _HELD} for side in sides)
        for name in (name for name in before if name in after):
            if moved := _moved(before[name], after[name]):
                return DtypeChange(f"{quoted(name)} in {quoted(module)}", *moved)
        totals = [sum(map(Counter, side.values()), Counter[str]()) for side in (before, after)]
        held = [side.get(_HELD, {}) for side in sides]
        least = [_narrowest(dtypes) for dtypes in held]
        if bool(before) != bool(after):
            # A module that only casts a ready-made value has it from the wider dtype.
            widest = [min(dtypes, key=lambda d: EPSILON.get(d, 1)) for dtypes in held]
            least = [_narrowest(t) if t else w for t, w in zip(totals, widest, strict=True)]
        if moved := _moved(*totals) or (least if least[0] != least[1] else None):
            return DtypeChange(f"the arithmetic in {quoted(module)}", *moved)
    least = [_narrowest(d for one in side.values() for d in one[_HELD]) for side in (good, bad)]
    changed = good and bad and least[0] != least[1]
    return DtypeChange("the narrowest dtype in use", *least) if changed else None


def _moved(before: Mapping[str, int], after: Mapping[str, int]) -> list[str] | None:
    fewer = [dtype for dtype, count in before.items() if after.get(dtype, 0) < count]
    more = [dtype for dtype, count in after.items() if before.get(dtype, 0) < count]
    return [_narrowest(fewer), _narrowest(more)] if fewer and more else None
