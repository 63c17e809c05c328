"""Adding an argument to calls that the probe makes, as if it had been written into the script."""

from __future__ import annotations

import functools
import json
import os
import sys
from typing import Any

from lossbisect_probes.hooks import after_import
from lossbisect_probes.recorder import imports
from lossbisect_probes.recorder.settings import Settings

VARIABLE = "LOSSBISECT_SETTING"


def add(settings: Settings, described: str) -> None:
    """A setting names the calls by their lines, and the definitions that those may reach."""
    setting = json.loads(described)
    name, value = setting["name"], setting["value"]
    lines = {(s["file"], n) for s in setting["sites"] for n in range(s["first"], s["last"] + 1)}
    places = {(_stem(file), line) for file, line in lines}

    def extended(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            file = caller.f_code.co_filename
            if (_stem(file), caller.f_lineno) in places and imports.is_probe_code(settings, file):
                kwargs[name] = eval(value, {"torch": sys.modules.get("torch")})
            return function(*args, **kwargs)

        return call

    def extend(qualified: str, module: Any) -> None:
        *path, last = qualified.split(".")
        owner = functools.reduce(getattr, path, module)
        found = vars(owner).get(last) or getattr(owner, last)
        if isinstance(found, (classmethod, staticmethod)):
            setattr(owner, last, type(found)(extended(found.__func__)))
        elif callable(found):
            setattr(owner, last, extended(found))

    def extend_all(module: Any) -> None:
        for qualified in setting["targets"][module.__name__]:
            extend(qualified, module)

    if not setting["sites"]:  # One of torch's own switches.
        after_import("torch", lambda torch: exec(f"{name} = {value}", {"torch": torch}))
    for module in setting["targets"]:
        after_import(module, extend_all)


def _stem(file: str) -> str:
    return os.path.basename(file).partition(".")[0]
