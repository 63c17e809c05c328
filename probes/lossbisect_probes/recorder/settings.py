"""What the orchestrator asks of one run."""

from __future__ import annotations

import json


class Settings:
    # Not a dataclass: that import would cost every probe process 10 ms.
    def __init__(self, path: str) -> None:
        with open(path, encoding="utf-8") as file:
            given = json.load(file)
        self.journal: str = given["journal"]
        self.bytecode: str = given["bytecode"]
        # The scratch copy of the file system. Empty when the run sees the real paths.
        self.mirror: str = given["mirror"]
        # The model caches of which only some entries are open to writes, and all that is open.
        self.model_caches: list[str] = given["model_caches"]
        self.opened: list[str] = given["opened"]
        # Folders that go before site-packages: a commit's files, or a patched release.
        self.layers: list[str] = given["layers"]
        # Folders of installed code, as opposed to the user's own files.
        self.installed: tuple[str, ...] = tuple(given["installed"])
        # The top-level modules of the packages under test.
        self.modules: list[str] = given["modules"]
        # Stop as soon as this step ends.
        self.max_steps: int | None = given["max_steps"]
        # Stop if the probe goes on past this step. With `patience`, let it go ten times as far
        # for as long as its steps have taken less than that many seconds.
        self.steps: int | None = given["steps"]
        self.patience: float = given["patience"]
        # The experiments. Each is off when falsy.
        self.bare: bool = given["bare"]
        self.perturb: int = given["perturb"]
        self.precision: str = given["precision"]
        self.passes_only: bool = given["passes_only"]
        self.operations: bool = given["operations"]
        self.align: bool = given["align"]
        self.seed: int = given["seed"]
        self.deterministic: bool = given["deterministic"]
        # "failure", "time" or "memory", which take the place of the numbers.
        self.measure: str = given["measure"]
        self.repeat: int = given["repeat"]
        # The candidate that it takes turns with, as the repeats do that tell what text varies.
        self.beside: str = given["beside"]
        # Arguments to add to the probe's calls. See `arguments`.
        self.setting: str = given["setting"]
        self.inspect: int = given["inspect"]
        self.calls: bool = given["calls"]
