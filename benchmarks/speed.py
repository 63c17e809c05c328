"""Time lossbisect beside the loops that a user could script, on one machine in one go.

python benchmarks/speed.py [--steps 10 200 2000] [--peft CLONE] [--no-recording]

uv's cache is warmed first, and lossbisect's starts empty each time. From 1,000 steps on, lossbisect
also explains the change. The loop at 2,000 steps takes about 25 minutes on two cores.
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
from pathlib import Path
from statistics import median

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


def ours(cache: Path, *words: object, explain: bool = False) -> tuple[float, dict[str, str]]:
    depth = "--no-advice" if explain else "--no-explain"
    command = (sys.executable, "-m", "lossbisect", "run", depth, "--json")
    held = [f"--with={pin}" for pin in PINS]
    out = cache.with_suffix(".out")
    seconds, output = timed(*command, *held, "--out", out, *words, LOSSBISECT_CACHE_DIR=str(cache))
    result = json.loads(output)
    return seconds, result["changes"][result["answer"]]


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
        seconds, answer = ours(cache, *words, steps, explain=explain)
        theirs, found = loop(releases, steps, scratch)
        assert found == answer["first_bad"]
        assert answer["functions"] or not explain
        covered = f", explained over {answer['steps_compared']}" if explain else ""
        ratio = theirs / seconds
        yield f"{steps} steps{covered} | {seconds:.1f} s | {theirs:.0f} s | {ratio:.1f} times"
        if steps == counts[0] and not explain:
            yield f"The same command again | {ours(cache, *words, steps)[0]:.1f} s | |"
    sizes = [int(call("du", "-sk", env).split()[0]) for env in cache.glob("environments/env-*")]
    yield f"Disk for each further release | {max(sizes) / 1024:.0f} MB at most | |"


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
    return f"Recording, one step | {watched:.1f} ms | {plain:.1f} ms | {cost}"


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
    seconds, answer = ours(
        scratch / "commits", *words, "--probe", script, *(f"--with={h}" for h in held)
    )
    assert f"{answer['commit']} is the first bad commit" in found
    return f"A commit in peft | {seconds:.1f} s | {theirs:.0f} s | {theirs / seconds:.1f} times"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="*", default=[10, 200, 2000])
    parser.add_argument("--peft", type=Path, help="a clone of huggingface/peft")
    parser.add_argument("--no-recording", action="store_true", help="leave out the recorder's cost")
    arguments = parser.parse_args()
    print("| Work | lossbisect | The plain way | Ratio |\n|---|---|---|---|")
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
    print(f"| `--help` | {quickest:.2f} s | | |")


if __name__ == "__main__":
    main()
