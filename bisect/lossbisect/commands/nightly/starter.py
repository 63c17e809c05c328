"""A first check for the project in a folder: its own probe, and its locked version as baseline."""

from __future__ import annotations

import json
from pathlib import Path

from lossbisect.environments.project import settings_of
from lossbisect.environments.resolve import exact_version, name_of
from lossbisect.readers.environments import read_environment

_LOCKS = ("uv.lock", "poetry.lock", "pylock.toml", "requirements.txt")
_FOLLOWED = ("transformers", "diffusers", "lightning", "pytorch-lightning", "timm", "torch")


def check_for(folder: Path) -> str | None:
    """The lines under [[checks]]. None if no lock file there pins a package worth following."""
    lock = next((folder / name for name in _LOCKS if (folder / name).is_file()), None)
    requirements = read_environment(lock).requirements if lock else ()
    pins = {name_of(text): version for text in requirements if (version := exact_version(text))}
    package = next((name for name in _FOLLOWED if name in pins), None)
    if lock is None or package is None:
        return None
    held = [f"torch=={pins['torch']}"] if "torch" in pins and package != "torch" else []
    return (
        f'name = "{package}"\npackage = "{package}"\n'
        f'# The version in {lock.name}.\nbaseline = "{pins[package]}"\n'
        '# "latest", "pre-releases", or a branch of `repo`.\nfollow = "latest"\n'
        f"{_probe(folder)}\nwith = {json.dumps(held)}\nmax-steps = 50\n"
    )


def _probe(folder: Path) -> str:
    commands = [
        n for n in settings_of(folder).get("project", {}).get("scripts", ()) if "train" in n
    ]
    scripts = sorted([*folder.glob("*train*.py"), *folder.glob("scripts/*train*.py")])
    if commands:
        return f"cmd = {json.dumps(commands[0], ensure_ascii=False)}"
    if scripts:
        return f"probe = {json.dumps(str(scripts[0].relative_to(folder)), ensure_ascii=False)}"
    return '# No training script was found. Name yours here.\nprobe = "reward-model"'
