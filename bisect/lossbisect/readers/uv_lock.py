"""What `uv sync` would install from a uv.lock, as uv itself works it out."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from lossbisect.readers.pins import Pins
from lossbisect.readers.pyproject import read_pyproject

# An "extra" or a "group", and its name.
Choice = tuple[str, str]
# Not as pylock.toml, for which uv would open each wheel that the lock has no hash of.
_EXPORT = "export --frozen --offline --no-cache --no-config --no-hashes --no-header --no-annotate"


def project_in(lock: dict[str, Any]) -> dict[str, Any] | None:
    """The entry of a uv.lock's own project. A script or a bare workspace has only a manifest."""
    here = ({"editable": "."}, {"virtual": "."})
    own = (entry for entry in lock.get("package", ()) if entry.get("source") in here)
    return next(own, lock.get("manifest"))


def torch_choices(lock: dict[str, Any], path: Path, project: dict[str, Any]) -> list[Choice]:
    """The conflicting extras and groups that ask for torch, unless one of them is a default."""
    tables = {"extra": "optional-dependencies", "group": "dev-dependencies"}
    items = (item for conflict in lock.get("conflicts", ()) for item in conflict)
    own = [item for item in items if item.get("package") == project.get("name")]
    choices = dict.fromkeys((kind, item[kind]) for item in own for kind in tables if kind in item)
    found = [
        (kind, name)
        for kind, name in choices
        if any(need["name"] == "torch" for need in project.get(tables[kind], {}).get(name, ()))
    ]
    return [] if any(("group", name) in found for name in _groups(path, project)[1]) else found


def _groups(path: Path, project: dict[str, Any]) -> tuple[list[str], list[str]]:
    """All of them, and the default ones."""
    groups = list(project.get("dev-dependencies") or project.get("dependency-groups") or ())
    defaults = project.get("default-groups", _default_groups(path.with_name("pyproject.toml")))
    return groups, groups if defaults == "all" else list(map(canonicalize_name, defaults))


def export(
    text: str, path: Path, project: dict[str, Any], pins: Pins, choice: Choice | None = None
) -> list[str]:
    """The lock may have come alone, so uv gets a copy, and a project that stands in for its own."""
    groups, wanted = _groups(path, project)
    wanted = [*wanted, *(name for name in groups if ("group", name) == choice)]
    extras = list(project.get("optional-dependencies", ()))
    left_out = [f"the extra {name}" for name in extras if ("extra", name) != choice]
    for subject in left_out + [f"the group {name}" for name in groups if name not in wanted]:
        pins.note("Left out, as a plain `uv sync` leaves it out", subject)
    lines = ["[dependency-groups]", *(f"{json.dumps(name)} = []" for name in {*groups, *wanted})]
    lines += ["[tool.uv]", f"default-groups = {json.dumps(wanted)}", "[tool.uv.workspace]"]
    if "name" in project:
        pins.leave_out_local(project["name"])
        lines += ["[project]", f"name = {json.dumps(project['name'])}", 'version = "0"']
        lines += ["[project.optional-dependencies]", *(f"{json.dumps(n)} = []" for n in extras)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv.lock").write_text(text, "utf-8")
        Path(folder, "pyproject.toml").write_text("\n".join(lines), "utf-8")
        command = [find_uv_bin(), *_EXPORT.split(), "--no-emit-project"]
        command += [f"--extra={name}" for name in extras if ("extra", name) == choice]
        done = subprocess.run(command, cwd=folder, env={}, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise ValueError(" ".join(done.stderr.rpartition("error: ")[2].split()))
    return done.stdout.splitlines()


def _default_groups(pyproject: Path) -> str | list[str]:
    """Only newer locks record them."""
    settings = read_pyproject(pyproject)
    groups: str | list[str] = settings.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
    return groups
