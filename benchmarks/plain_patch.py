"""Check a fix.patch as a user would: with `patch -p1`, and the script run without lossbisect."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from lossbisect.storage import digest

_SHARED = re.compile(r"(torch|numpy|triton|sympy|mpmath|networkx)==|nvidia|cuda")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def _uv(*words: object) -> None:
    subprocess.run([find_uv_bin(), "--quiet", *map(str, words)], check=True)


def _numbers(output: str) -> list[float]:
    lines = (line for line in output.splitlines() if "runtime" not in line)
    return [float(word) for line in lines for word in _NUMBER.findall(line)]


def _gap(ours: list[float], theirs: list[float]) -> float:
    if len(ours) != len(theirs) or not ours:
        return float("inf")
    return max(abs(a - b) / max(abs(a), abs(b), 1e-30) for a, b in zip(ours, theirs, strict=True))


def check_patch(out: Path, command: list[str], work: Path) -> str:
    """`command` is the script and its arguments. `work` keeps torch from one case to the next."""
    outcome: dict[str, Any] = json.loads((out / "outcome.json").read_text())
    answer = outcome["result"]["changes"][outcome["result"]["answer"]]
    runs = {run["label"]: run for run in outcome["runs"]}
    good, bad = (runs[answer[side]]["packages"] for side in ("last_good", "first_bad"))
    shared = list(filter(_SHARED.match, bad))
    python = work / digest(shared) / "bin" / "python"
    if not python.exists():
        _uv("venv", "--python", sys.executable, python.parents[1])
        _uv("pip", "install", "--python", python, "--no-deps", *shared, "six")

    def install(packages: list[str], site: Path) -> None:
        own = [line for line in packages if line not in shared]
        _uv("pip", "install", "--python", python, "--no-deps", "--target", site, *own)

    def run(site: Path) -> list[float]:
        variables = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "", "PYTHONHASHSEED": "0"}
        done = subprocess.run(
            [python, *command], cwd=site.parent, env=os.environ | variables, capture_output=True
        )
        return _numbers(done.stdout.decode()) if done.returncode == 0 else []

    with tempfile.TemporaryDirectory(dir=work) as folder:
        old, new = Path(folder, "good"), Path(folder, "bad")
        install(good, old)
        install(bad, new)
        before, unpatched = run(old), run(new)
        # GNU patch writes a new file and renames it, so uv's cache is left alone.
        if subprocess.run(["patch", "-sp1", "-i", out / "fix.patch"], cwd=new).returncode:
            return "DOESN'T APPLY"
        whole, left = _gap(before, unpatched), _gap(before, run(new))
    if not whole:
        return "prints no difference"
    return "exact" if not left else f"within {left:.0e}" if left < whole / 100 else "FAILS"
