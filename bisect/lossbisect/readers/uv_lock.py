"""What `uv sync` would install from a uv.lock, as uv itself works it out."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import tomli
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from lossbisect.errors import UsageError
from lossbisect.readers.pins import LOCAL, Pins
from lossbisect.readers.text import read_text

# Not as pylock.toml, for which uv would open each wheel that the lock has no hash of.
_EXPORT = "export --frozen --offline --no-cache --no-config --no-hashes --no-header --no-annotate"


def project_in(lock: dict[str, Any]) -> dict[str, Any] | None:
    """The entry of a uv.lock's own project. A script or a bare workspace has only a manifest."""
    here = ({"editable": "."}, {"virtual": "."})
    own = (entry for entry in lock.get("package", ()) if entry.get("source") in here)
    return next(own, lock.get("manifest"))


def export(text: str, path: Path, project: dict[str, Any], pins: Pins) -> list[str]:
    """The lock may have come alone, so uv gets a copy, and a project that stands in for its own."""
    groups = list(project.get("dev-dependencies") or project.get("dependency-groups") or ())
    defaults = project.get("default-groups", _default_groups(path.with_name("pyproject.toml")))
    wanted = groups if defaults == "all" else list(map(canonicalize_name, defaults))
    left_out = [f"the extra {name}" for name in project.get("optional-dependencies", ())]
    for subject in left_out + [f"the group {name}" for name in groups if name not in wanted]:
        pins.note("Left out, as a plain `uv sync` leaves it out", subject)
    lines = ["[dependency-groups]", *(f"{json.dumps(name)} = []" for name in {*groups, *wanted})]
    lines += ["[tool.uv]", f"default-groups = {json.dumps(wanted)}", "[tool.uv.workspace]"]
    if "name" in project:
        pins.note(LOCAL, project["name"])
        lines += ["[project]", f"name = {json.dumps(project['name'])}", 'version = "0"']
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "uv.lock").write_text(text, "utf-8")
        Path(folder, "pyproject.toml").write_text("\n".join(lines), "utf-8")
        command = [find_uv_bin(), *_EXPORT.split(), "--no-emit-project"]
        done = subprocess.run(command, cwd=folder, env={}, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise ValueError(" ".join(done.stderr.rpartition("error: ")[2].split()))
    return done.stdout.splitlines()


def _default_groups(pyproject: Path) -> str | list[str]:
    """Only newer locks record them."""
    try:
        settings = tomli.loads(read_text(pyproject, 1 << 20)) if pyproject.is_file() else {}
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{pyproject} is not valid TOML: {error}.", "Correct it.") from error
    groups: str | list[str] = settings.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
    return groups
