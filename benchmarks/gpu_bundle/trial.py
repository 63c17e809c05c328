"""One check's calls of lossbisect, in a copy of the project of its own."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import lossbisect


class Failed(Exception):
    """What a check saw in place of what it expects."""


class Trial:
    def __init__(self, work: Path, name: str, deadline: float | None) -> None:
        self.work = work
        self.deadline = deadline
        self.project = work / "projects" / name
        # A folder that runs really write to.
        self.shared = work / "shared" / name
        self.results = work / "results" / name
        self.log: list[str] = []
        self.runs = 0
        # The kinds of device that the tensors were on.
        self.devices: set[str] = set()
        shutil.copytree(Path(__file__).parent / "project", self.project)
        for folder in (self.shared, self.results):
            folder.mkdir(parents=True)

    def call(self, line: str, *codes: int) -> lossbisect.Outcome:
        """Run a command of lossbisect's, which must exit with one of `codes`."""
        out = self.results / str(len(self.log) + 1)
        command, *words = shlex.split(line)
        words = [command, "--base", sys.executable, "--out", str(out), *words]
        with subprocess.Popen(
            [
                sys.executable,
                f"-Xpycache_prefix={self.work / 'bytecode'}",
                "-m",
                "lossbisect",
                *words,
            ],
            cwd=self.project,
            env=self._variables(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                said, _ = process.communicate(timeout=self.deadline and self.deadline - time.time())
            except subprocess.TimeoutExpired:
                process.terminate()  # It writes what it knows, and exits 130.
                said = f"{process.communicate()[0]}\nThe bundle's time ran out."
        self.log.append(f"$ lossbisect {shlex.join(words)}\n{said}")
        last = said.strip().rpartition("\n")[2]
        if not (out / "result.json").exists():
            raise Failed(f"exit {process.returncode}: {last[:150]}")
        outcome = lossbisect.load_outcome(out)
        self.runs += outcome.result.runs
        self.devices.add(outcome.result.system["device"].split()[0])
        if process.returncode not in codes:
            raise Failed(f"exit {process.returncode}: {outcome.result.message[:150]}")
        return outcome

    def _variables(self) -> dict[str, str]:
        """Nothing of the user's is read or written, and nothing is asked of a network."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("UV_", "PIP_"))
        }
        return kept | {
            "UV_NO_CONFIG": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "UV_OFFLINE": "1",
            "UV_FIND_LINKS": str(self.work / "wheels"),
            "UV_CACHE_DIR": str(self.work / "uv"),
            "LOSSBISECT_CACHE_DIR": str(self.work / "cache"),
            "LOSSBISECT_SHARED": str(self.shared),
            "HF_HUB_OFFLINE": "1",
            "HF_HOME": str(self.work / "hub"),
            "MPLCONFIGDIR": str(self.work / "matplotlib"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
