"""What every Python process of a run does first: check its shield, and hold its uploads back."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lossbisect_probes import uploads
from lossbisect_probes.hooks import after_import, wrap
from lossbisect_probes.shield import inside
from lossbisect_probes.uploads import git, trackers

if TYPE_CHECKING:
    from lossbisect_probes.shield.ways import Shield

VARIABLE = "LOSSBISECT_PROTECTION"
UNSHIELDED = "This process was started outside the shield over your files, so it runs nothing."
_HOOK = os.path.join(os.path.dirname(__file__), "hook")

_started = False


def variables_for(
    shield: Shield,
    given: Mapping[str, str],
    allow_uploads: bool,
    downloads: Sequence[object] = (),
    hook: str = _HOOK,
) -> dict[str, str]:
    """The variables to start a run with. `hook` is that folder in the copy that the run imports."""
    settings = {
        "way": shield.way,
        "scratch": shield.scratch,
        # A variable holds little, and a model cache may have hundreds of open entries.
        "writable": [
            *(path for path in shield.opened if path.parent not in downloads),
            *shield.unprotected,
            *downloads,
        ],
        "allow_uploads": allow_uploads,
        "downloads": downloads,
        "hook": hook,
    }
    if not allow_uploads:
        given = {**given, **trackers.local_store(given, str(shield.scratch), bool(shield.mirror))}
        git.install(str(shield.scratch), given.get("PATH"))
    return _handed_on(json.dumps(settings, default=str), given)


def _handed_on(text: str, given: Mapping[str, str]) -> dict[str, str]:
    settings = json.loads(text)
    variables = {**given, VARIABLE: text}

    def put_first(name: str, folder: str, default: str) -> None:
        others = filter(None, given.get(name, default).split(os.pathsep))
        variables[name] = os.pathsep.join(dict.fromkeys([folder, *others]))

    put_first("PYTHONPATH", settings["hook"], "")
    if not settings["allow_uploads"]:
        put_first("PATH", git.folder_in(settings["scratch"]), os.defpath)
        variables |= {**trackers.OFF, **git.no_pushing(given)}
    return variables


def start() -> None:
    global _started
    if _started or not (text := os.environ.get(VARIABLE)):
        return
    _started = True
    settings = json.loads(text)
    if not inside.is_shielded(settings["way"], settings["scratch"]):
        os.write(2, f"{UNSHIELDED}\n".encode())
        os._exit(1)
    inside.rename_across_mounts()
    inside.guard_downloads(settings["downloads"])
    if settings["way"] == "Landlock":
        inside.guard_what_landlock_leaves(settings["writable"])
    if not settings["allow_uploads"]:
        uploads.hold_back(settings["scratch"])

    def start_a_child(original: Any, *args: Any, **options: Any) -> Any:
        given = os.environ if options.get("env") is None else options["env"]
        as_text = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        return original(*args, **{**options, "env": _handed_on(text, as_text)})

    after_import("subprocess", lambda module: wrap(module.Popen, "__init__", start_a_child))
