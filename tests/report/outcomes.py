"""Made-up outcomes for the report's tests."""

import math

from lossbisect.result import (
    Change,
    Commit,
    Curve,
    GradientRow,
    Location,
    Outcome,
    ProbeRecord,
    Result,
    RunRecord,
    Table,
    TimelineEntry,
)
from lossbisect.trace import Series, Trace

DIFF = (
    "--- a/toy/init.py\n+++ b/toy/init.py\n@@ -1,2 +1,2 @@\n def init():\n-    draw()\n+    pass\n"
)


def curve(good, bad, metric="loss", tolerance=1e-4):
    diverged = tuple(
        a is None or b is None or not abs(a - b) <= tolerance
        for a, b in zip(good, bad, strict=True)
    )
    steps = tuple(range(1, len(good) + 1))
    return Curve(metric, steps, tuple(good), tuple(bad), (tolerance,) * len(good), diverged)


def found(steps=10, first=3, **result):
    good = [1 / math.sqrt(step) + 0.03 * math.sin(step) + 0.1 for step in range(1, steps + 1)]
    bad = [value * 1.2 if step >= first else value for step, value in enumerate(good, 1)]
    losses = curve(good, bad)
    change = Change(
        ("toy",), "1.1", "1.2", moved_with=("helper",), metric="loss", first_step=first,
        steps_compared=steps, margin=2200.0, kind="rng", commit="ab12" * 10,
        functions=("toy/init.py::init",), diff=DIFF,
        evidence=("With the random streams aligned, `loss` is identical.",),
        location=Location("initial weights", name="head.weight"),
        commit_details=Commit("ab12" * 10, "Skip init", "2024-01-02", 7, "https://example.org/pull/7"),
    )  # fmt: skip
    runs = tuple(
        RunRecord(
            f"toy-{version}", version, "3.11.9", (f"toy=={version}", "torch==2.1.2"),
            log="started\n", trace=Trace((Series("loss", losses.steps, values),)),
        )
        for version, values in (("1.1", losses.good), ("1.2", losses.bad))
    )  # fmt: skip
    fields = {
        "command": "run",
        "status": "found",
        "message": "The first bad release is toy 1.2; restoring `init` restores the old losses.",
        "runs": 4,
        "answer": 0,
        "changes": (change,),
        "timeline": (TimelineEntry("1.1", "tested", "A"), TimelineEntry("1.2", "tested", "B")),
        "notes": ("Held torch 2.1.2 for every candidate.",),
        "invocation": ("run", "--package", "toy", "--good", "1.1", "--bad", "1.2"),
        "system": {"platform": "Linux-x86_64", "device": "cpu", "threads": "2"},
    }
    return Outcome(
        Result(**fields | result),
        (Table("1.1", "1.2", (losses,), 0, good_run="toy-1.1", bad_run="toy-1.2"),),
        runs=runs,
        probe=ProbeRecord("train.py", "script", {"train.py": "print('loss 1.0')\n"}),
    )


def scanned(releases=30):
    third = releases // 3
    timeline = tuple(
        TimelineEntry(f"1.{n}", "untestable", cause="ImportError: no module named old")
        if n in (3, 4)
        else TimelineEntry(
            f"1.{n}",
            "not run" if n % third in (2, 6) else "tested",
            "B" if third <= n < 2 * third else "A",
            yanked=n == third,
        )
        for n in range(releases)
    )
    breaks, mends = f"1.{third}", f"1.{2 * third}"
    changes = (
        Change(("toy",), f"1.{third - 1}", breaks, kind="precision", undone_in=mends),
        Change(("toy",), f"1.{2 * third - 1}", mends, undoes=breaks, suspects=("toy/a.py::f",)),
    )
    return found(command="scan", message="Two changes.", timeline=timeline, changes=changes)


def gradients(layers=6):
    """The error enters two layers from the top."""
    return tuple(
        GradientRow(
            "attention=sdpa", None, f"layers.{layers - 1 - order}.weight", 0.9,
            0.1 * order if order >= 2 else 1e-7, 0.5, 0.1, None, order >= 2, order,
        )
        for order in range(layers)
    )  # fmt: skip
