"""Time a search on a job that is slow to start, with the minimal script and with --no-reduce.

python benchmarks/slow_start.py [CASE] [--wait SECONDS] [--out DIR]

The job is one of the scoreboard's cases after a wait, which stands for loading its data. Each
search gets a copy in a folder of its own, so that neither finds a stored run. The second search
finds the environments built, so the steered one goes first.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from scoreboard import CASES, bisect


def search(case: dict[str, Any], wait: float, out: Path, options: list[str]) -> float:
    name = "no-reduce" if options else "default"
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder) / "job.py"
        job.write_text(f"import time\ntime.sleep({wait})\n{(CASES / case['script']).read_text()}")
        started = time.monotonic()
        result = bisect(case | {"script": str(job)}, out.resolve() / name, options)
        seconds = time.monotonic() - started
    answer, reduced = result["changes"][result["answer"]], result["reduced_runs"]
    functions = ", ".join(f"`{one.partition('::')[2]}`" for one in answer["functions"])
    cells = name, answer["first_bad"], functions, result["runs"] - reduced, reduced, round(seconds)
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return seconds


def main() -> int:
    cases = {case["name"]: case for case in json.loads((CASES / "cases.json").read_text())}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", default="sklearn_kmeans", choices=cases)
    parser.add_argument("--wait", type=float, default=30)
    parser.add_argument("--out", type=Path, default=Path("results/slow_start"))
    arguments = parser.parse_args()
    print("| Search | First bad | Proved | Runs of the job | Runs of the script | Seconds |")
    print("|---" * 6 + "|")
    steered, plain = (
        search(cases[arguments.case], arguments.wait, arguments.out, options)
        for options in ([], ["--no-reduce"])
    )
    print(f"\nWith the minimal script it is {plain / steered:.1f} times as fast.")
    return 0 if plain >= 2 * steered else 1


if __name__ == "__main__":
    sys.exit(main())
