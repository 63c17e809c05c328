"""The uploads that a run tried, and what they mean for a run that then failed."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from lossbisect.runs.model import Failure, Run
from lossbisect_probes.uploads import record


def with_held_back(run: Run, scratch: Path, log: str, under_test: Collection[str]) -> Run:
    """A client that fails on a made-up reply is no fault of the release."""
    held = record.read(str(scratch), record.HELD_BACK)
    run = replace(run, held_back=tuple(dict.fromkeys(what for what, _ in held)))
    if not held or run.failure is None or run.failure.kind not in ("crash", "lasting"):
        return run
    hint = (
        f"lossbisect held back {', '.join(run.held_back)}, and made up the reply. If the script "
        "needs the real one, --allow-uploads lets every run send its requests."
    )
    packages = re.findall(r'File ".*/site-packages/(\w+)', log[-20_000:])
    clients = {client for _, client in held}.difference(under_test)
    if packages and packages[-1] in clients:
        return replace(run, failure=Failure("ours", run.failure.cause, hint))
    return replace(run, failure=replace(run.failure, hint=f"{run.failure.hint} {hint}".strip()))
