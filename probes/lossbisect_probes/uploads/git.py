"""A `git` for the front of a run's PATH, which pushes nothing. Old hub clients upload with git."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from lossbisect_probes.uploads import record

_OPTIONS_WITH_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_NO_PUSHING = "url.held-back-by-lossbisect://.pushInsteadOf"
_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from lossbisect_probes.uploads.git import main; main(*sys.argv[2:])"
)


def folder_in(scratch: str) -> str:
    return os.path.join(scratch, "bin")


def install(scratch: str, path: str | None) -> None:
    import shlex
    import shutil

    if real := shutil.which("git", path=path):
        probes = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        command = shlex.join([sys.executable, "-ISBc", _START, probes, scratch, real])
        os.mkdir(folder_in(scratch))
        program = os.path.join(folder_in(scratch), "git")
        with open(program, "wb") as file:
            file.write(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
        os.chmod(program, 0o755)


def no_pushing(variables: Mapping[str, str]) -> dict[str, str]:
    """Settings under which a git that is started by its full path has nowhere to push to."""
    if _NO_PUSHING in variables.values():
        return {}
    count = int(variables.get("GIT_CONFIG_COUNT") or 0)
    setting = {f"GIT_CONFIG_KEY_{count}": _NO_PUSHING, f"GIT_CONFIG_VALUE_{count}": ""}
    return {**setting, "GIT_CONFIG_COUNT": str(count + 1)}


def main(scratch: str, git: str, *arguments: str) -> None:
    pairs = zip(("", *arguments), arguments)
    words = (word for before, word in pairs if before not in _OPTIONS_WITH_A_VALUE)
    verb, *rest = [word for word in words if not word.startswith("-") and word != "lfs"] or [""]
    if verb == "push":
        record.add(scratch, record.HELD_BACK, ["git push", ""])
        return
    made_up = tuple(f"/{name}" for name in record.read(scratch, record.MADE_UP_REPOSITORIES))
    if verb == "clone" and rest and rest[0].removesuffix(".git").endswith(made_up):
        empty = _empty_repository(git, os.path.join(scratch, "empty", os.path.basename(rest[0])))
        arguments = ("clone", empty, *rest[1:])
    os.execv(git, [git, *arguments])


def _empty_repository(git: str, folder: str) -> str:
    import subprocess

    author = ("-c", "user.name=lossbisect", "-c", "user.email=", "-c", "commit.gpgsign=false")
    subprocess.run([git, "-c", "init.defaultBranch=main", "init", "-q", folder], check=True)
    subprocess.run([git, "-C", folder, *author, "commit", "--allow-empty", "-qmStart"], check=True)
    return folder
