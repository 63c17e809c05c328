"""Which tests pytest ran. It exits 0 whether they passed or were skipped."""

from __future__ import annotations

from typing import Any

from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.recorder.journal import Journal


def watch(journal: Journal) -> None:
    def reported(original: Any, *args: Any, **kwargs: Any) -> Any:
        report = original(*args, **kwargs)
        if report.when == "call" or not report.passed:
            journal.write("test", name=report.nodeid, outcome=report.outcome)
        return report

    after_import("_pytest.runner", lambda runner: wrap(runner, "call_and_report", reported))
