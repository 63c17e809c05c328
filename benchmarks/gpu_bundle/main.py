"""Run the checks over this Python, and print their table. run.sh starts it.

main.py OUT_DIR UNPACKED STARTED

GPU_BUNDLE_CHECKS=NAME,NAME runs only those.
"""

import os
import shutil
import sys
import time
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from checks import ALONE, TOGETHER, Check
from trial import Failed, Trial

from lossbisect.runs.machine import this_machine, usable_cores

# On a GPU. Whatever still runs then is ended, so that the table comes within eight minutes.
SECONDS = 460


@dataclass(frozen=True)
class Row:
    check: str
    passed: bool
    device: str
    runs: int
    seconds: float
    seen: str

    def cells(self) -> tuple[str, ...]:
        verdict = "pass" if self.passed else "FAIL"
        return self.check, verdict, self.device, str(self.runs), f"{self.seconds:.0f}", self.seen


def attempt(check: Check, trial: Trial, kind: str) -> Row:
    """`kind` is that of the device that every run should be on."""
    started = time.time()
    try:
        passed, seen = True, check(trial)
    except Failed as failure:
        passed, seen = False, str(failure)
    except Exception as error:
        trial.log.append(traceback.format_exc())
        passed, seen = False, repr(error)
    if passed and trial.devices != {kind}:
        passed, seen = False, f"not on {kind} alone; {seen}"
    device = "+".join(sorted(trial.devices)) or "none"
    row = Row(check.__name__, passed, device, trial.runs, time.time() - started, seen)
    print(*row.cells()[:2], file=sys.stderr)
    return row


def table(rows: list[Row]) -> str:
    lines = [("Check", "Result", "Device", "Runs", "Seconds", "Seen"), *map(Row.cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def plant(unpacked: Path) -> None:
    """Two releases of a package that only tells machine.py which of them it is."""
    for release, new in (("1.0", False), ("1.1", True)):
        folder = unpacked / f"planted-{release}"
        info = folder / f"{folder.name}.dist-info"
        info.mkdir(parents=True)
        (folder / "planted.py").write_text(f"NEW = {new}\n")
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: planted\nVersion: {release}\n"
        )
        (info / "WHEEL").write_text(
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        (info / "RECORD").write_text("planted.py,,\n")


def make_wheels(unpacked: Path) -> None:
    for folder in list(unpacked.iterdir()):
        with zipfile.ZipFile(f"{folder}-py3-none-any.whl", "w") as wheel:
            for file in folder.rglob("*"):
                if file.is_file():
                    wheel.write(file, file.relative_to(folder))
        shutil.rmtree(folder)


def main(out: Path, work: Path, started: float) -> int:
    checks = {check.__name__: check for check in (*ALONE, *TOGETHER)}
    names = os.environ.get("GPU_BUNDLE_CHECKS", ",".join(checks)).split(",")
    if not checks.keys() >= set(names):
        sys.exit(f"GPU_BUNDLE_CHECKS takes {', '.join(checks)}.")
    out.mkdir(parents=True, exist_ok=True)
    plant(work / "wheels")
    make_wheels(work / "wheels")
    machine = this_machine()
    on_gpu = machine.device.startswith("cuda")
    kind, deadline = ("cuda", started + SECONDS) if on_gpu else ("cpu", None)
    trials = {checks[name]: Trial(work, name, deadline) for name in names}
    rows = [attempt(check, trials[check], kind) for check in ALONE if check in trials]
    # A run is mostly start-up on one core, and a tiny model leaves the GPU nearly idle.
    with ThreadPoolExecutor(len(usable_cores())) as pool:
        rest = [check for check in TOGETHER if check in trials]
        rows += pool.map(lambda check: attempt(check, trials[check], kind), rest)

    failed = sum(not row.passed for row in rows)
    held = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    where = f"with {machine.device}" if on_gpu else "on the CPU, since no GPU was found"
    ending = f"{len(rows) - failed} of {len(rows)} passed in {time.time() - started:.0f} s"
    text = f"{table(rows)}\n\n{ending}, over {held}, {where}.\n"
    print(text, end="")
    (out / "table.txt").write_text(text)
    (out / "log.txt").write_text("\n".join(part for t in trials.values() for part in t.log))
    shutil.make_archive(str(out / "results"), "gztar", work / "results")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]), float(sys.argv[3])))
