"""Which two runs stand for the result, and what they ran on."""

from __future__ import annotations

import re

from packaging.utils import canonicalize_name

from lossbisect.quoting import quoted
from lossbisect.report.columns import ranked_tables
from lossbisect.result import Outcome, RunRecord

# The lines of `transformers env`, in its order and spelling.
_FORM_NAMES = {
    "huggingface-hub": "Huggingface_hub",
    "safetensors": "Safetensors",
    "accelerate": "Accelerate",
    "deepspeed": "DeepSpeed",
    "torch": "PyTorch",
}


def two_sides(outcome: Outcome) -> tuple[RunRecord, RunRecord] | None:
    """The good and the bad run of the headline change, or else of the first pair that has them."""
    runs = {run.name: run for run in outcome.runs}
    for table in ranked_tables(outcome):
        if table.good_run in runs and table.bad_run in runs:
            return runs[table.good_run], runs[table.bad_run]
    return None


def system_information(outcome: Outcome) -> list[tuple[str, str]]:
    """What transformers' issue form asks for. Names may hold `code` marks."""
    sides = two_sides(outcome) or ()
    versions = [_versions(run) for run in sides]
    accused = [name for change in outcome.result.changes for name in change.packages]
    leading: dict[str, None] = dict.fromkeys(
        canonicalize_name(name) for name in (*accused[:10], "transformers")
    )

    def package(name: str) -> str:
        found = any(name in side for side in versions)
        return _both([side.get(name, "not installed") for side in versions]) if found else ""

    system = dict(outcome.result.system)
    lines = [
        *((f"{quoted(name)} version", package(name)) for name in leading),
        ("Platform", system.pop("platform", "")),
        ("Python version", _both([run.python for run in sides])),
        *((f"{title} version", package(n)) for n, title in _FORM_NAMES.items() if n not in leading),
        *((name if name == "lossbisect" else name.capitalize(), v) for name, v in system.items()),
        *((f"Model {quoted(name)}", at) for run in sides for name, at in run.models.items()),
    ]
    return [(name, value) for name, value in dict.fromkeys(lines) if value]


def _both(values: list[str]) -> str:
    return f"{values[0]} (good), {values[1]} (bad)" if len(set(values)) > 1 else "".join(values[:1])


def _versions(run: RunRecord) -> dict[str, str]:
    parts = (re.split(r"\s*(?:==|@)\s*", line, maxsplit=1) for line in run.packages)
    return {canonicalize_name(part[0]): part[-1] for part in parts}
