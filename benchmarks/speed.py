"""Time lossbisect beside the loops that a user could script, on one machine in one go.

python benchmarks/speed.py [--steps 10 200 2000] [--peft CLONE] [--no-recording]

uv's cache is warmed first, and lossbisect's starts empty each time. From 1,000 steps on, lossbisect
also explains the change. The loop at 2,000 steps takes about 25 minutes on two cores.
The table goes to stdout, and each search's progress, with the second of each line, to stderr.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from packaging.version import Version
from uv import find_uv_bin

from lossbisect.cache import Cache
from lossbisect.candidates.index import Index
from lossbisect.candidates.sources import read_sources

CASES = Path(__file__).parent.resolve() / "cases"
PINS = ["torch==2.1.2", "numpy==1.26.4"]
GOOD, BEFORE_BAD, BAD = "4.30.1", "4.41.1", "4.41.2"
UV = find_uv_bin()
EXPLAINED_FROM = 1000


def call(*command: object, cwd: Path = CASES, **variables: str) -> str:
    words = [str(word) for word in command]
    env = os.environ | variables
    return subprocess.run(
        words, cwd=cwd, env=env, check=True, capture_output=True, text=True
    ).stdout


def timed(*command: object, cwd: Path = CASES, **variables: str) -> tuple[float, str]:
    started = time.monotonic()
    output = call(*command, cwd=cwd, **variables)
    return time.monotonic() - started, output


def virtualenv(folder: Path, *requirements: str) -> Path:
    call(UV, "venv", "--clear", "--python", sys.executable, folder)
    call(UV, "pip", "install", "--python", folder, *PINS, *requirements)
    return folder / "bin" / "python"


def loop(releases: Sequence[str], steps: int, scratch: Path) -> tuple[float, str]:
    """Binary search on the printed losses, with a fresh virtualenv for each release."""

    def losses(index: int) -> str:
        python = virtualenv(scratch / "loop", f"transformers=={releases[index]}")
        return call(python, "pythia_reward.py", "--steps", steps)

    started = time.monotonic()
    low, high = 0, len(releases) - 1
    good = losses(low)
    assert losses(high) != good
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if losses(middle) == good else (low, middle)
    return time.monotonic() - started, releases[high]


@dataclass(frozen=True)
class Timing:
    # Seconds until a line that starts "First bad release", and until the command had ended.
    shown: float
    finished: float
    answer: dict[str, Any]


def ours(cache: Path, *words: object, explain: bool = False) -> Timing:
    depth = "--no-advice" if explain else "--no-explain"
    out = cache.with_suffix(".out")
    held = [f"--with={pin}" for pin in PINS]
    command = [sys.executable, "-m", "lossbisect", "run", depth, *held, "--out", out, *words]
    # uv reads none of pip's settings, so the plain way doesn't look at the sources they name.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env |= {"PIP_CONFIG_FILE": os.devnull, "LOSSBISECT_CACHE_DIR": str(cache)}
    started = time.monotonic()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(list(map(str, command)), cwd=CASES, env=env, text=True, **streams) as run:
        lines = [(time.monotonic() - started, line) for line in run.stdout]
    finished = time.monotonic() - started
    profile = "".join(f"{seconds:7.1f} {line}" for seconds, line in lines)
    assert run.returncode == 0, profile
    print(profile, file=sys.stderr)
    shown = next(seconds for seconds, line in lines if line.startswith("First bad "))
    result = json.loads((out / "result.json").read_text())
    return Timing(shown, finished, result["changes"][result["answer"]])


def row(work: str, timing: Timing, theirs: float) -> str:
    ours = (f"{s:.1f} s, {theirs / s:.1f} times" for s in (timing.shown, timing.finished))
    return " | ".join([work, *ours, f"{theirs:.0f} s"])


def releases_rows(counts: Sequence[int], scratch: Path) -> Iterator[str]:
    listed = Index(read_sources(), Cache(scratch / "listing")).releases("transformers")
    releases = [r.version for r in listed if Version(GOOD) <= r.number <= Version(BAD)]
    words = ("--good", GOOD, "--bad", BAD, "--probe", "pythia_reward.py", "--", "--steps")
    # Untimed, to warm the caches of uv and the model for both contestants.
    for release in releases:
        call(
            UV, "pip", "install", "--target", scratch / "warm", f"transformers=={release}", PINS[1]
        )
    call(virtualenv(scratch / "loop", f"transformers=={BAD}"), "pythia_reward.py", "--steps", 1)
    for steps in counts:
        cache, explain = scratch / f"cache{steps}", steps >= EXPLAINED_FROM
        timing = ours(cache, *words, steps, explain=explain)
        theirs, found = loop(releases, steps, scratch)
        assert found == timing.answer["first_bad"]
        assert timing.answer["functions"] or not explain
        covered = f", explained over {timing.answer['steps_compared']}" if explain else ""
        yield row(f"{steps} steps{covered}", timing, theirs)
        if steps == counts[0] and not explain:
            again = ours(cache, *words, steps)
            yield f"The same command again | {again.shown:.1f} s | {again.finished:.1f} s |"
    sizes = [int(call("du", "-sk", env).split()[0]) for env in cache.glob("environments/env-*")]
    yield f"Disk for each further release | | {max(sizes) / 1024:.0f} MB at most |"


def recording_row(scratch: Path) -> str:
    """A step with the recorder and without: the median of 20 pairs of processes, and their range.

    Each process keeps a pace of its own, some percent from the next one's, so one pair won't do.
    """
    python = virtualenv(scratch / "loop", f"transformers=={BAD}")
    times = scratch / "shared" / "times"
    times.parent.mkdir()
    command = (sys.executable, "-m", "lossbisect", "compare", BEFORE_BAD, BAD, "--jobs=1", "--full")
    held = [f"--with={pin}" for pin in PINS]
    probe = ("--probe", CASES.parent / "lockstep.py", "--", "pythia_reward.py", 30, python, times)
    folders = {"LOSSBISECT_CACHE_DIR": scratch / "recording", "LOSSBISECT_SHARED": times.parent}
    variables = {name: str(folder) for name, folder in folders.items()}
    for turn in range(10):
        more = ("--out", scratch / "compared", f"--env=TURN={turn}")
        call(*command, *held, *more, *probe, cwd=CASES, **variables)
    runs = [json.loads(line) for line in times.read_text().splitlines()]
    watched, plain = (1000 * median(pair[side] for run in runs for pair in run) for side in (0, 1))
    costs = sorted(median(recorded / alone - 1 for recorded, alone in run) for run in runs)
    cost = f"{median(costs):+.1%}, from {costs[0]:+.1%} to {costs[-1]:+.1%}"
    return f"Recording, one step | | {watched:.1f} ms, {cost} | {plain:.1f} ms"


def commits_row(clone: Path, scratch: Path) -> str:
    held = ("transformers==4.38.2", "accelerate==0.30.1")
    script = CASES / "peft_linear_merge.py"
    words = ("--package", "peft", "--repo", clone, "--good", "git:v0.6.2", "--bad", "git:v0.7.0")
    virtualenv(scratch / "loop", *held, "peft==0.6.2", "setuptools")
    started = time.monotonic()
    tree = scratch / "peft"
    call("git", "clone", "--quiet", "--branch", "v0.6.2", clone, tree)
    python = virtualenv(scratch / "loop", *held)
    install = [
        UV,
        "pip",
        "install",
        "--quiet",
        "--python",
        str(python),
        "--reinstall-package=peft",
        ".",
    ]
    call(*install, cwd=tree)
    (scratch / "good.txt").write_text(call(python, script))
    test = (
        f"rm -rf build; {shlex.join(install)} || exit 125; {python} {script} | cmp -s - ../good.txt"
    )
    call("git", "bisect", "start", "v0.7.0", "v0.6.2", cwd=tree)
    found = call("git", "bisect", "run", "sh", "-c", test, cwd=tree)
    theirs = time.monotonic() - started
    timing = ours(scratch / "commits", *words, "--probe", script, *(f"--with={h}" for h in held))
    assert f"{timing.answer['commit']} is the first bad commit" in found
    return row("A commit in peft", timing, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="*", default=[10, 200, 2000])
    parser.add_argument("--peft", type=Path, help="a clone of huggingface/peft")
    parser.add_argument("--no-recording", action="store_true", help="leave out the recorder's cost")
    arguments = parser.parse_args()
    print("| Work | Release shown | Command finished | The plain way |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if arguments.steps:
            for row in releases_rows(arguments.steps, scratch):
                print(f"| {row} |", flush=True)
        if arguments.peft:
            print(f"| {commits_row(arguments.peft.resolve(), scratch)} |", flush=True)
        if not arguments.no_recording:
            print(f"| {recording_row(scratch)} |", flush=True)
    quickest = min(timed(sys.executable, "-m", "lossbisect", "--help")[0] for _ in range(5))
    print(f"| `--help` | | {quickest:.2f} s | |")


if __name__ == "__main__":
    main()
