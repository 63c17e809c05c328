"""Time a search on a job that is slow to start, with the minimal script and with --no-reduce.

python benchmarks/slow_start.py [--wait SECONDS] [--good VERSION] [--bad VERSION] [OPTION ...]

The job is cases/llama_cls_pooling.py after a wait, which stands for loading its data. Each search
gets a copy in a folder of its own, so that neither finds a stored run. Other options go to
`lossbisect run`. The second search finds the environments built, so the steered one goes first.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASE = Path(__file__).parent / "cases" / "llama_cls_pooling.py"


def search(wait: float, options: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "job.py").write_text(f"import time\ntime.sleep({wait})\n{CASE.read_text()}")
        command = [sys.executable, "-m", "lossbisect", "run", "--json", "--probe", "job.py"]
        started = time.monotonic()
        done = subprocess.run([*command, *options], cwd=folder, stdout=subprocess.PIPE, check=True)
        seconds = time.monotonic() - started
    result = json.loads(done.stdout)
    answer = result["changes"][result["answer"]]
    functions = ", ".join(f"`{name.partition('::')[2]}`" for name in answer["functions"])
    cells = (
        "--no-reduce" if "--no-reduce" in options else "default",
        answer["first_bad"],
        functions,
        result["runs"] - result["reduced_runs"],
        result["reduced_runs"],
        round(seconds),
    )
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wait", type=float, default=30)
    parser.add_argument("--good", default="4.46.3")
    parser.add_argument("--bad", default="4.51.3")
    arguments, options = parser.parse_known_args()
    options += ["--good", arguments.good, "--bad", arguments.bad]
    print("| Search | First bad | Proved | Runs of the job | Runs of the script | Seconds |")
    print("|---" * 6 + "|")
    steered, plain = (search(arguments.wait, options + more) for more in ([], ["--no-reduce"]))
    print(f"\nWith the minimal script it is {plain / steered:.1f} times as fast.")
    return 0 if plain >= 2 * steered else 1


if __name__ == "__main__":
    sys.exit(main())
