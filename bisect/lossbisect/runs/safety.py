"""What the runs of a command could reach beyond themselves, as the result tells it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from lossbisect.errors import Inconclusive
from lossbisect.quoting import quoted
from lossbisect.result import Result
from lossbisect.runs.model import Run

_MOST_NAMED = 6


def with_safety(result: Result, runs: Collection[Run]) -> Result:
    """Add the shield, the folders that stayed open, the uploads and the files that runs shared."""
    shields = sorted({run.isolation for run in runs} - {""})
    unprotected = sorted({folder for run in runs for folder in run.unprotected})
    held_back = dict.fromkeys(upload for run in runs for upload in run.held_back)
    left_over = sorted({path for run in runs for path in run.left_over})
    facts = {"isolation": ", ".join(shields), "unprotected": ", ".join(unprotected)}
    notes = []
    if held_back:
        notes.append(
            "These uploads were held back, and the script was told that they succeeded: "
            f"{_listed(held_back)}. --allow-uploads lets them through, from every run."
        )
    if unprotected and "links" not in shields:
        notes.append(
            f"Runs could really write to {_listed(unprotected)}, which can't be protected here."
        )
    if left_over and result.status in ("no-change", "same"):
        result = replace(
            result,
            status="inconclusive",
            next_step="",
            exit_code=Inconclusive.exit_code,
            message=f"No definite answer. The runs agree, but they read {_listed(left_over)}, "
            "which was written during a search, so one release's numbers may come from another's. "
            "If that is a download, it is in place now: run the same command without its folder "
            "in LOSSBISECT_SHARED. Otherwise have the script make it anew in each run.",
        )
    elif left_over:
        notes.append(
            f"The runs read {_listed(left_over)}, which was written during a search. They all had "
            "the same, so a change in how a release would make it isn't covered."
        )
    system = result.system | {name: value for name, value in facts.items() if value}
    return replace(result, system=system, notes=(*result.notes, *notes))


def _listed(names: Iterable[str]) -> str:
    shown = list(map(quoted, names))
    more = f" and {len(shown) - _MOST_NAMED} more" if len(shown) > _MOST_NAMED else ""
    return ", ".join(shown[:_MOST_NAMED]) + more
