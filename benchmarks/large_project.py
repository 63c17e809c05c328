"""What a project of 100,000 files and 20 GB adds to a run under overlay isolation.

python benchmarks/large_project.py [--files N] [--gigabytes N] [--rounds N]

The same search over a toy package runs in an empty project and in the large one, by turns, each
time with an empty cache. The large files are sparse, so they take no room.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from toys import TRAIN, ToyIndex

SEARCH = "run --package toy --good 1.0 --bad 1.3 --probe train.py --no-explain --jobs 1 --json"
SHARDS = 20


def fill(project: Path, files: int, gigabytes: int) -> None:
    for number in range(files - SHARDS):
        folder = project / "data" / f"{number // 1000:03}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").touch()
    (project / "checkpoints").mkdir()
    for number in range(SHARDS):
        with (project / "checkpoints" / f"shard-{number}.pt").open("wb") as file:
            file.truncate(gigabytes * 10**9 // SHARDS)


def search(project: Path, index: ToyIndex) -> tuple[float, int]:
    """The command's seconds, and its runs."""
    with tempfile.TemporaryDirectory(dir=project.parent) as scratch:
        variables = {name: text for name, text in os.environ.items() if not name.startswith("UV_")}
        variables |= {"UV_DEFAULT_INDEX": index.url, "UV_NO_CONFIG": "1"}
        variables |= {"UV_CACHE_DIR": f"{scratch}/uv", "LOSSBISECT_CACHE_DIR": f"{scratch}/cache"}
        variables |= {"LOSSBISECT_ISOLATION": "overlay"}
        command = [sys.executable, "-m", "lossbisect", *SEARCH.split(), "--out", f"{scratch}/out"]
        started = time.monotonic()
        done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
        seconds = time.monotonic() - started
    if done.returncode:
        sys.exit(
            f"The search in the {project.name} project exited {done.returncode}:\n{done.stderr}"
        )
    result = json.loads(done.stdout)
    found = result["system"]["isolation"], result["changes"][result["answer"]]["first_bad"]
    if found != ("overlay", "1.2"):
        sys.exit(f"Expected overlay and 1.2 in the {project.name} project, and got {found}.")
    return seconds, result["runs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--gigabytes", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.files < SHARDS or arguments.gigabytes < 0 or arguments.rounds < 1:
        parser.error(f"--files starts at {SHARDS}, --gigabytes at 0 and --rounds at 1")
    with (
        tempfile.TemporaryDirectory(prefix="large-project-") as work,
        contextlib.closing(ToyIndex(Path(work, "wheels"))) as index,
    ):
        index.history([1.0, 1.0, 2.0, 2.0])
        empty, large = Path(work, "empty"), Path(work, "large")
        for project in (empty, large):
            project.mkdir()
            (project / "train.py").write_text(TRAIN)
        fill(large, arguments.files, arguments.gigabytes)
        rounds = [(search(empty, index), search(large, index)) for _ in range(arguments.rounds)]
    print("| Project | Runs | Median seconds | Least | Most |\n|---|---|---|---|---|")
    names = "Empty", f"{arguments.files:,} files, {arguments.gigabytes} GB"
    medians = []
    for name, searches in zip(names, zip(*rounds, strict=True), strict=True):
        seconds, runs = [one[0] for one in searches], searches[0][1]
        medians.append(statistics.median(seconds))
        print(f"| {name} | {runs} | {medians[-1]:.2f} | {min(seconds):.2f} | {max(seconds):.2f} |")
    added = medians[1] - medians[0]
    print(
        f"\nThe large project adds {added:.2f} s to the command, or {added / runs:.2f} s to a run."
    )


if __name__ == "__main__":
    main()
