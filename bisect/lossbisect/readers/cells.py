"""Numbers as spreadsheets write them: decimal commas, grouped digits, percentages."""

import re
from collections.abc import Iterable

from lossbisect.errors import UsageError

_NUMBER = re.compile(
    r"([-+]?)(?:(\d{1,3}(?:[,. ']\d{3}){1,5}(?:[.,]\d{1,60})?|\d{1,60}(?:[.,]\d{0,60})?"
    r"|[.,]\d{1,60})(e[-+]?\d{1,3})? ?%?|nan|inf|infinity)",
    re.IGNORECASE | re.ASCII,
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_BLANKS = frozenset({"", "-", "--", "no log", "n/a", "#n/a", "na", "null", "none", "<na>", "..."})
_PLAIN = str.maketrans("\u2212\u2013\u2014\u00a0\u202f\u2009\u2019", "---   '")
_WRAPPED = re.compile(r"(?:tensor|np\.float\d\d)\(([^,()]{1,70})(?:,.{0,100})?\)")


def clean(cell: str) -> str:
    cell = (cell if cell.isascii() else cell.translate(_PLAIN)).strip(" \t*`\"'\u200b")
    wrapped = _WRAPPED.fullmatch(cell)
    return wrapped[1] if wrapped else cell


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANKS


def _digits(cell: str) -> str:
    match = _NUMBER.fullmatch(cell)
    return (match and match[2]) or ""


def _decimal_mark(digits: str) -> str | None:
    """The mark that these digits prove to be the decimal one, if any."""
    marks = [character for character in digits if character in ".,"]
    if not marks or _EITHER.fullmatch(digits):
        return None
    if marks.count(marks[-1]) > 1:
        return "." if marks[-1] == "," else ","
    return marks[-1]


class CellReader:
    """Reads `1,234` as the table's other numbers show that it is meant."""

    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        self._marks = {_decimal_mark(_digits(cell)) for cell in cells} - {None}
        self._delimiter = delimiter

    def number(self, cell: str, place: str) -> str:
        """The cell as `float` reads it, with its digits kept."""
        match = _NUMBER.fullmatch(cell)
        if not match or not match[2]:
            return cell
        digits = match[2]
        mark = _decimal_mark(digits)
        if mark is None and _EITHER.fullmatch(digits):
            mark = self._usual_mark(cell, place, digits[-4])
        whole, point, fraction = digits.rpartition(mark or ".")
        if not point:
            whole, fraction = fraction, ""
        text = re.sub(r"\D", "", whole) + (point and ".") + re.sub(r"\D", "", fraction)
        return match[1] + text + (match[3] or "")

    def count(self, cell: str, place: str) -> int | None:
        """A step or a rank; None for an empty cell."""
        if is_blank(cell):
            return None
        text = cell.partition("/")[0].strip()
        if _EITHER.fullmatch(text) and not text.endswith("000"):
            text = text[:-4] + text[-3:]
        value = float(self.number(text, place)) if is_number(text) else -1.0
        if not (0 <= value < 1e15 and value.is_integer()):
            raise UsageError(
                f"{place}: {cell[:40]!r} is not a whole number, as a step must be.",
                "Correct it, or delete the row.",
            )
        return int(value)

    def _usual_mark(self, cell: str, place: str, written: str) -> str | None:
        if len(self._marks) == 1:
            return next(iter(self._marks))
        if not self._marks and (written == "." or self._delimiter == ";"):
            return written
        raise UsageError(
            f"{place}: the {written!r} in {cell} could mark decimals or thousands.",
            "Save the numbers with decimal points and no thousands separators.",
        )
