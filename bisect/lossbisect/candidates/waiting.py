"""A waiting period for new uploads: uv's `exclude-newer`, and pip's `uploaded-prior-to`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from packaging.utils import canonicalize_name
from pydantic import TypeAdapter

from lossbisect.candidates import pip_settings
from lossbisect.candidates.uv_settings import Table, user_settings
from lossbisect.errors import UsageError

_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}
_PART = (
    r"(\d+(?:\.\d+)?) ?(w(?:ee)?k?s?|d(?:ays?)?|h(?:ou)?r?s?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Waiting:
    period: timedelta | None = None
    # From `exclude-newer-package`: a package's own period or last moment, or None for no wait.
    packages: tuple[tuple[str, timedelta | datetime | None], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.period or self.packages)

    def cutoff(self, package: str = "", day: datetime | None = None) -> datetime | None:
        """The last moment whose uploads may be taken, or `day` if that is earlier."""
        wait = dict(self.packages).get(package, self.period)
        moment = datetime.now(timezone.utc) - wait if isinstance(wait, timedelta) else wait
        return min(filter(None, (moment, day)), default=None)

    def arguments(
        self, day: datetime | None = None, dates: dict[str, datetime | None] | None = None
    ) -> list[str]:
        """uv's options for nothing later than `day`. `dates` are final, and None is no limit."""
        own = {name: self.cutoff(name, day) for name, _ in self.packages} | (dates or {})
        until = self.cutoff(day=day)
        return [
            *([f"--exclude-newer={until.isoformat()}"] if until else []),
            *(
                f"--exclude-newer-package={n}={d.isoformat() if d else 'false'}"
                for n, d in own.items()
            ),
        ]


def read_waiting(nearby: Iterable[Table] = ()) -> Waiting:
    """The longest period that is set. A fixed date chooses versions, and is left out."""
    settings = user_settings("exclude-newer", "exclude-newer-package", "index")
    tables = [*nearby, settings]
    general = (table.get("exclude-newer") for table in tables)
    by_index = (index.get("exclude-newer") for table in tables for index in table.get("index", ()))
    chosen = [text] if (text := os.environ.get("UV_EXCLUDE_NEWER")) else general
    waits = map(_wait, (*chosen, *by_index, pip_settings.value("uploaded-prior-to")))
    period = max((wait for wait in waits if isinstance(wait, timedelta)), default=None)
    given = (item for table in tables for item in table.get("exclude-newer-package", {}).items())
    own = {canonicalize_name(name): _wait(value) for name, value in given}.items()
    # Beside a period, a date lets one urgent release through.
    return Waiting(period, tuple((n, w) for n, w in own if period or isinstance(w, timedelta)))


def _wait(value: object) -> timedelta | datetime | None:
    text = str(value or "false").strip().lower().removesuffix(" ago").lstrip("+-")
    try:
        if text == "false":
            return None
        if _DATE.match(text):
            moment = TypeAdapter(datetime).validate_python(text.upper()).astimezone()
            return moment + timedelta(days=1) if _DATE.fullmatch(text) else moment
        if re.fullmatch(rf"(?:{_PART},? *)+", text):
            parts = re.findall(_PART, text)
            return timedelta(**{_UNITS[unit[0]]: float(count) for count, unit in parts})
        return TypeAdapter(timedelta).validate_python(text.upper())
    except (ValueError, OverflowError) as error:
        raise UsageError(
            f"The waiting period {value!r} in uv's or pip's settings can't be read.",
            'Write it as in exclude-newer = "7 days", or "P7D".',
        ) from error
