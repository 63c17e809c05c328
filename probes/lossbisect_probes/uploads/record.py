"""The lists that the processes of one run keep together, in its scratch folder."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

# What was held back, in words, each with the installed package that tried it.
HELD_BACK = "held-back"
# The repositories that the run believes it has made on the hub.
MADE_UP_REPOSITORIES = "made-up-repositories"
# The ports of the servers that the run has started itself.
OWN_PORTS = "own-ports"


def add(scratch: str, name: str, item: object) -> None:
    if item not in read(scratch, name):
        with open(os.path.join(scratch, f"{name}.jsonl"), "a", encoding="utf-8") as file:
            file.write(json.dumps(item) + "\n")


def read(scratch: str, name: str) -> list[Any]:
    path = os.path.join(scratch, f"{name}.jsonl")
    with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file if line.endswith("\n")]
    return []
