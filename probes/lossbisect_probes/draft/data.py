"""Made-up data in place of the job's: random numbers of the same type.

Of a batch of tokens it keeps the layout alone: where its special tokens, its padding and its
ignored labels are. No other value is read out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Optional

from lossbisect_probes.draft.sizes import FIRST_ORDINARY_TOKEN, VOCABULARY

BATCH_ROWS = 4
_TABLE_ROWS = 200
_IGNORED_LABEL = -100
_SHORT_WIDTH, _LONGEST_STRETCH = 24, 1024
_MOST_CLASSES = 16
_MOST_SLICES = 10

# For each row and column: the number that has to be there, or None where any token will do.
Marks = list[list[Optional[int]]]


class Code(NamedTuple):
    """Some lines, as the draft with short inputs has them, and as the one with long inputs does."""

    short: str
    long: str


def is_array(value: Any) -> bool:
    library = type(value).__module__.partition(".")[0]
    return library in ("torch", "numpy") and type(value).__name__ in ("Tensor", "ndarray")


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_tokens(array: Any) -> bool:
    whole_numbers = dtype_of(array).startswith(("int", "bool"))
    return type(array).__name__ == "Tensor" and array.ndim == 2 and whole_numbers


def made_up(
    arrays: Mapping[str, Any], special: Mapping[int, int], rows: int = BATCH_ROWS
) -> list[Code]:
    """The lines that define one call's arrays, by name. `special` renumbers the special tokens."""
    if not any(is_tokens(array) or array.ndim > 2 for array in arrays.values()):
        rows = _TABLE_ROWS
    tokens = {name: array[:rows].tolist() for name, array in arrays.items() if is_tokens(array)}
    marks = {name: _marks(name, values, special) for name, values in tokens.items()}
    code = []
    for name, array in arrays.items():
        if name not in tokens:
            line = f"{name} = {_random(array, rows)}"
            code.append(Code(line, line))
            continue
        alike = [other for other in tokens if arrays[other].shape == array.shape]
        copied = (o for o in alike[: alike.index(name)] if _is_copy(tokens[name], tokens[o]))
        original = None if _is_mask(name) else next(copied, None)
        forms = (
            _tokens(name, dtype_of(array), original, marks[name], columns)
            for columns in _columns([marks[other] for other in alike])
        )
        code.append(Code(*map("\n".join, forms)))
    return code


def _random(array: Any, rows: int) -> str:
    shape = (min(len(array), rows), *array.shape[1:]) if array.ndim else ()
    dtype, in_torch = dtype_of(array), type(array).__name__ == "Tensor"
    low, high = array.min().item(), array.max().item()
    if "float" in dtype:
        draw = "rand" if 0 <= low <= high <= 1 else "randn"
        arguments, usual = ", ".join(map(str, shape)) or "()", "float32" if in_torch else "float64"
    else:
        classes = 256 if dtype == "uint8" else min(max(int(high) + 1, 2), _MOST_CLASSES)
        draw, arguments, usual = "randint", f"0, {classes}, {shape}", "int64"
    if in_torch:
        return f"torch.{draw}({arguments})" + f".to(torch.{dtype})" * (dtype != usual)
    return f"np.random.{draw}({arguments})" + f'.astype("{dtype}")' * (dtype != usual)


def _is_mask(name: str) -> bool:
    return "mask" in name or "type_ids" in name


def _marks(name: str, values: list[list[int]], special: Mapping[int, int]) -> Marks:
    kept = {0: 0} if _is_mask(name) else {**special, _IGNORED_LABEL: _IGNORED_LABEL}
    return [[kept.get(value) for value in row] for row in values]


def _is_copy(values: list[list[int]], original: list[list[int]]) -> bool:
    """As labels are of the inputs, but for those that are ignored."""
    pairs = (pair for rows in zip(values, original) for pair in zip(*rows))
    return all(ours in (theirs, _IGNORED_LABEL) for ours, theirs in pairs)


def _columns(tensors: Sequence[Marks]) -> tuple[list[int], list[int]]:
    """The job's column behind each of a short batch's, and behind each of a long batch's.

    A stretch of columns that are marked alike changes its width, so no text's length is kept.
    """
    columns = list(zip(*(row for marks in tensors for row in marks)))
    short: list[int] = []
    long: list[int] = []
    stretches = [list(same) for _, same in groupby(range(len(columns)), columns.__getitem__)]
    for stretch in stretches:
        short += stretch[: max(2, _SHORT_WIDTH // len(stretches))]
        long += stretch[:1] * min(1 << (len(stretch) - 1).bit_length(), _LONGEST_STRETCH)
    return short, long if len(long) > 2 * len(short) else short


def _tokens(
    name: str, dtype: str, original: str | None, marks: Marks, columns: list[int]
) -> list[str]:
    shape, typed = (len(marks), len(columns)), f", dtype=torch.{dtype}"
    marks = [[row[column] for column in columns] for row in marks]
    if original:
        start = f"{original}.clone()"
        marks = [[mark if mark == _IGNORED_LABEL else None for mark in row] for row in marks]
    elif _is_mask(name) or dtype == "bool":
        start = f"torch.ones({shape}{typed})"
    else:
        typed *= dtype != "int64"
        start = f"torch.randint({FIRST_ORDINARY_TOKEN}, {VOCABULARY}, {shape}{typed})"
    slices = [f"{name}[{place}] = {mark}" for place, mark in _slices(marks)]
    return [f"{name} = {start}", *slices[:_MOST_SLICES]]


def _slices(marks: Marks) -> Iterator[tuple[str, int]]:
    """Each marked stretch, as a subscript and its value."""
    rows = {":": marks[0]} if all(row == marks[0] for row in marks) else dict(enumerate(marks))
    for number, row in rows.items():
        for mark, same in groupby(range(len(row)), row.__getitem__):
            stretch = list(same)
            first, end = stretch[0], stretch[-1] + 1
            span = first if len(stretch) == 1 else f"{first or ''}:{end if end < len(row) else ''}"
            if mark is not None:
                yield f"{number}, {span}", mark
