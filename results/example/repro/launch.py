"""Starts the probe for good.py and bad.py, in the environment that uv made for them."""

from __future__ import annotations

import os
import re
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent


def launch(
    *,
    arguments: list[str],
    variables: dict[str, str],
    defaults: dict[str, str],
    script: str = "",
    command: str = "",
    folder: str = "probe",
    max_steps: int | None = None,
    stop_after: tuple[int, str] | None = None,
    show_costs: bool = False,
    deterministic: bool = False,
    protected: bool = False,
    allow_uploads: bool = False,
) -> None:
    """Exits as the probe does. `stop_after` is a count of printed lines, and their pattern."""
    environment = {**defaults, **os.environ, "PYTHONUNBUFFERED": "1"}
    for name, value in variables.items():
        environment[name] = os.path.expanduser(value)
    environment["REPRO_MAX_STEPS"] = str(max_steps or 0)
    environment["REPRO_DETERMINISTIC"] = "1" * deterministic
    for name, paths in (
        ("PYTHONPATH", [str(HERE / "hook"), str(HERE)]),
        ("PATH", [os.path.dirname(sys.executable)]),
    ):
        environment[name] = os.pathsep.join(filter(None, [*paths, environment.get(name)]))
    arguments = [os.path.expanduser(argument) for argument in (*arguments, *sys.argv[1:])]
    # With a scratch folder each, neither side can resume from the other's checkpoints.
    with tempfile.TemporaryDirectory() as scratch:
        program = ["sh", "-c", f"{command} {shlex.join(arguments)}"]
        if script:
            program = [sys.executable, str(HERE / script), *arguments]
        if protected:
            program, environment = _protect(
                program, environment, HERE / folder, Path(scratch), allow_uploads
            )
        stopped = Path(scratch, ".repro-stopped")
        environment["REPRO_STOPPED"] = str(stopped)
        began = time.monotonic()
        start = str(HERE / folder) if (HERE / folder).is_dir() else scratch
        status = _run(program, start, environment, stop_after)
        if show_costs:
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
            megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
            seconds = time.monotonic() - began
            print(f"[repro] {seconds:.2f} s; the largest process held {megabytes:.0f} MB")
        if protected:
            from lossbisect_probes.uploads import record

            for upload, _ in record.read(scratch, record.HELD_BACK):
                print(f"[repro] held back: {upload}")
        sys.exit(0 if stopped.exists() else status)


def _protect(
    program: list[str], environment: dict[str, str], home: Path, scratch: Path, allow_uploads: bool
) -> tuple[list[str], dict[str, str]]:
    """The program and its variables, under the protection that a search gives."""
    from lossbisect_probes import protection
    from lossbisect_probes.shield import downloads, ways
    from lossbisect_probes.shield.project import survey

    home.mkdir(exist_ok=True)
    project = survey(home, (), ())
    kind = os.environ.get("LOSSBISECT_ISOLATION") or "auto"
    way, obstacle = ways.choose(kind, project)
    if way == "none" and kind != "links":
        sys.exit(
            f"Nothing here can keep the script from changing your files: {obstacle or kind}.\n"
            f"To run it all the same: LOSSBISECT_ISOLATION=links uv run {shlex.quote(sys.argv[0])}"
        )
    shared = filter(os.path.isdir, os.environ.get("LOSSBISECT_SHARED", "").split(os.pathsep))
    found = downloads.find_downloads(environment, project)
    shield = ways.prepare(way, project, scratch.resolve(), [*found.folders(), *map(Path, shared)])
    for folder in shield.unprotected:
        print(f"[repro] the script can really write to {folder}", flush=True)
    (scratch / "tmp").mkdir()
    private = {"TMPDIR": scratch / "tmp", "HF_DATASETS_CACHE": scratch / "datasets"}
    environment = environment | {name: str(folder) for name, folder in private.items()}
    if program[0] == sys.executable and os.path.exists(shield.mirror + program[1]):
        program = [program[0], shield.mirror + program[1], *program[2:]]
    environment = protection.variables_for(shield, environment, allow_uploads, found.caches)
    return shield.launching(program), environment


def _run(
    program: list[str], folder: str, environment: dict[str, str], stop_after: tuple[int, str] | None
) -> int:
    if stop_after is None:
        return subprocess.call(program, cwd=folder, env=environment)
    left, pattern = stop_after
    with subprocess.Popen(
        program,
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                left -= bool(re.search(pattern, line))
                if not left:
                    return 0
            return process.wait()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
