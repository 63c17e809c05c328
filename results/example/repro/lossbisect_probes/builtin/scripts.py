"""Run each argument as a Python script, and note what each of its statements printed.

The minimal script's variants take far less time than importing their libraries does, so many share
one process. A statement that fails is noted, and the next is tried.
"""

from __future__ import annotations

import ast
import contextlib
import json
import os
import resource
import sys
import tempfile
import traceback
from typing import Any

import lossbisect_probes.builtin  # noqa: F401 (It takes this folder off the path.)

OUTPUTS_FILE = "outputs.json"
# A configuration that wasn't made tiny must fail, and not fill the machine.
_MOST_BYTES = 6 << 30


def run(script: str) -> dict[str, Any]:
    printed: dict[int, str] = {}
    failed: dict[int, str] = {}
    position = 0

    def note(*values: object) -> None:
        printed[position] = " ".join(map(str, values))

    names = {"__name__": "__main__", "print": note}
    for position, statement in enumerate(ast.parse(script).body):
        try:
            exec(compile(ast.Module([statement], []), "minimal.py", "exec"), names)
        except Exception:
            failed[position] = traceback.format_exc()
    return {"printed": printed, "failed": failed}


def main() -> None:
    with contextlib.suppress(ImportError):  # A preloaded torch serves only if it comes first.
        import torch  # noqa: F401
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    # A script has to do without files and downloads.
    os.chdir(empty := tempfile.mkdtemp())
    for name in ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"):
        if name in os.environ or name == "HF_HOME":
            os.environ[name] = empty
    os.environ["HF_HUB_OFFLINE"] = "1"
    scripts, sys.argv[1:] = sys.argv[1:], []
    outputs = [run(script) for script in scripts]
    with open(os.path.join(os.environ["LOSSBISECT_ARTIFACTS"], OUTPUTS_FILE), "w") as file:
        json.dump(outputs, file)
    print(f"scripts: {len(outputs)}")


if __name__ == "__main__":
    main()
