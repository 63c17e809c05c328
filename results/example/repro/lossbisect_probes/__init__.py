"""All that runs inside an environment under test: the recorder and the built-in probes."""

from __future__ import annotations

import sys
from typing import Any


def log(metric: str, value: Any, step: int | None = None) -> None:
    """Have lossbisect compare `value`: a number, or a small tensor, array or list of them.

    Without `step`, the values of each metric are numbered from 1. Outside a lossbisect run this
    does nothing.
    """
    journal = getattr(sys.modules.get("lossbisect_probes.recorder"), "journal_in_use", None)
    if journal is not None:
        journal.log(metric, value, step)
