"""How often a search on time or memory accuses identical releases, or misses a slowdown.

python benchmarks/false_alarms.py [--row slower|time|memory] [--searches 100] [--load 1]

The probe computes for 0.1 s and waits for 0.4 s, as for a GPU or a disk. A slow release takes 1.3
times as long over both. The searches run side by side, and beside `--load` processes that are busy
by fits and starts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import lossbisect

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from toys import write_wheel

RELEASES = 4
ROWS = {
    "slower": ("Time, 1.3 times slower", "time", range(1, RELEASES)),
    "time": ("Time, identical releases", "time", [RELEASES]),
    "memory": ("Memory, identical releases", "memory", [RELEASES]),
}
LIBRARY = """
import time

def work():
    held = b"x" * 20_000_000
    until = {factor} * max(time.process_time(), 0.1)
    while time.process_time() < until:
        pass
    time.sleep({factor} * 0.4)
"""
LOAD = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0, 2)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0, 4))
"""


def search(task: tuple[str, int, Path]) -> tuple[str, int]:
    """Package `slowN` is slow from release 1.N on. There is no release 1.4."""
    symptom, first_slow, folder = task
    options = lossbisect.Options(
        package=f"lossbisect-slow{first_slow}",
        cmd=f"python -c 'import slow; slow.work()' {os.getpid()}",
        symptom=symptom,
        explain=False,
        folder=folder,
    )
    result = lossbisect.run("1.0", f"1.{RELEASES - 1}", options).result
    if result.status != "found":
        return ("no change" if result.status == "no-change" else "no answer"), result.runs
    right = [change.first_bad for change in result.changes] == [f"1.{first_slow}"]
    return ("found" if right else "accused"), result.runs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", dest="rows", action="append", choices=ROWS)
    parser.add_argument("--searches", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--load", type=int, default=1)
    arguments = parser.parse_args()
    load = [subprocess.Popen([sys.executable, "-c", LOAD]) for _ in range(arguments.load)]
    accused = 0
    try:
        with tempfile.TemporaryDirectory() as root, ProcessPoolExecutor(arguments.at_once) as pool:
            wheels, folder = Path(root, "wheels"), Path(root, "project")
            wheels.mkdir()
            folder.mkdir()
            os.environ.update(UV_FIND_LINKS=str(wheels), LOSSBISECT_CACHE_DIR=f"{root}/cache")
            os.environ.update(UV_OFFLINE="1", UV_CACHE_DIR=f"{root}/uv")
            for first in range(1, RELEASES + 1):
                for minor in range(RELEASES):
                    source = {"slow.py": LIBRARY.format(factor=1.3 if minor >= first else 1)}
                    write_wheel(wheels, f"lossbisect-slow{first}", f"1.{minor}", source)
            print(
                "| Searches | Found | Wrongly accused | No change | No answer | Runs each | Load |"
            )
            print("|---|---|---|---|---|---|---|")
            for name, symptom, firsts in (ROWS[row] for row in arguments.rows or ROWS):
                count = arguments.searches
                tasks = [(symptom, firsts[n % len(firsts)], folder) for n in range(count)]
                answers, runs = zip(*pool.map(search, tasks), strict=True)
                seen = Counter(answers)
                cells = [seen[key] for key in ("found", "accused", "no change", "no answer")]
                cells += [round(sum(runs) / count), round(os.getloadavg()[1])]
                print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)
                accused += seen["accused"]
    finally:
        for process in load:
            process.kill()
    return 1 if accused else 0


if __name__ == "__main__":
    sys.exit(main())
