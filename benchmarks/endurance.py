"""Kills at random moments, many invocations on one cache, and growth with the size of the input.

python benchmarks/endurance.py [kills] [crowd] [growth]

It uses the tests' tiny wheels and local index, so it needs neither torch nor the network.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from toys import TRAIN, ToyIndex

PROGRAM = [sys.executable, "-m", "lossbisect"]
MOUNTS = Path("/proc/self/mountinfo")
MARK = "ENDURANCE_FOLDER"
FIRST_BAD = "1.11"


def start(folder: Path, cache: str, *words: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*PROGRAM, *words],
        cwd=folder / "project",
        env=os.environ | {"LOSSBISECT_CACHE_DIR": str(folder / cache), MARK: str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def search(folder: Path, cache: str, out: str, last: int, *more: str) -> subprocess.Popen[str]:
    words = ["run", "--package=toy", "--probe=train.py", "--good=1.0", f"--bad=1.{last}", "--json"]
    return start(folder, cache, *words, f"--out={folder / out}", *more)


def answer(process: subprocess.Popen[str]) -> tuple[str, ...]:
    result: dict[str, Any] = json.loads(process.communicate()[0])
    return tuple(f"{c['first_bad']} {c['functions']}" for c in result["changes"]) or (
        result["message"],
    )


def contents(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def leftovers(folder: Path) -> set[str]:
    """Processes and mounts that belong to an invocation under `folder`."""
    found = {line for line in MOUNTS.read_text().splitlines() if str(folder) in line}
    for process in psutil.process_iter(["cmdline", "environ"]):
        command = " ".join(process.info["cmdline"] or ())
        if str(folder) in command or (process.info["environ"] or {}).get(MARK) == str(folder):
            found.add(f"{process.pid}: {command}")
    return found


def kills(folder: Path, count: int = 200) -> None:
    started, project = time.monotonic(), contents(folder / "project")
    expected = answer(search(folder, "reference", "reference-out", 15))
    assert expected[0].startswith(FIRST_BAD), expected
    whole = time.monotonic() - started
    chance, wrong, lost, done, rounds = random.Random(0), 0, 0, 0, 0
    left: set[str] = set()
    while done < count:
        rounds += 1
        cache, out = f"cache{rounds}", folder / f"out{rounds}"
        out.mkdir()
        (out / "notes.txt").write_text("mine")
        for _ in range(5):  # Each is killed in turn, on what the one before left behind.
            process = search(folder, cache, out.name, 15)
            time.sleep(chance.uniform(0.05, whole * 0.6))
            done += process.poll() is None
            process.send_signal(chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
            process.communicate()
        wrong += answer(search(folder, cache, out.name, 15)) != expected
        lost += (out / "notes.txt").read_text() != "mine" or contents(folder / "project") != project
        left |= leftovers(folder)
    print(f"{done} kills in {rounds} searches: {wrong} wrong, {lost} with a file lost or changed")
    print(f"Mounts and processes left: {sorted(left) or 'none'}")


def crowd(folder: Path, count: int = 16) -> None:
    processes = [search(folder, "shared", f"crowd{n}", 15) for n in range(count)]
    prunes = 0
    while any(process.poll() is None for process in processes):
        start(folder, "shared", "cache", "prune", "--max-size=0").communicate()
        prunes += 1
    print(f"{count} at once beside {prunes} prunes answered: {set(map(answer, processes))}")
    print(f"Mounts and processes left: {sorted(leftovers(folder)) or 'none'}")


def growth(folder: Path) -> None:
    def measure(label: str, process: subprocess.Popen[str]) -> None:
        started = time.monotonic()
        assert process.stdout
        status = json.loads(process.stdout.read())["status"]
        usage = os.wait4(process.pid, 0)[2]
        print(f"{label}: {status}, {time.monotonic() - started:.1f} s, {usage.ru_maxrss >> 10} MB")

    for candidates in (150, 1500):
        process = search(folder, f"wide{candidates}", "wide", candidates - 1, "--no-explain")
        measure(f"{candidates} candidates", process)
    for steps in (10_000, 100_000):
        (folder / "project" / "train.py").write_text(TRAIN.replace("6)", f"{steps + 1})"))
        measure(
            f"{steps} steps", search(folder, f"long{steps}", f"long-out{steps}", 15, "--no-explain")
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        index = ToyIndex(folder / "wheels")
        index.history([1.0] * 11 + [2.0] * 1489)
        (folder / "project").mkdir()
        (folder / "project" / "train.py").write_text(f"{TRAIN}\nopen('last.pt', 'w').close()\n")
        (folder / "project" / "last.pt").write_text("a checkpoint that each run overwrites")
        os.environ.update(UV_DEFAULT_INDEX=index.url, UV_CACHE_DIR=str(folder / "uv"))
        for part in (kills, crowd, growth):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part(folder)
        index.close()


if __name__ == "__main__":
    main()
