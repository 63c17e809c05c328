"""The stored runs of one probe, each found again only while all that it read is unchanged."""

from __future__ import annotations

import contextlib
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from lossbisect import storage
from lossbisect.environments.build import Builder
from lossbisect.errors import LossbisectError, SetupError
from lossbisect.readers.pyproject import BUILD_FILES
from lossbisect.runs import inputs, variables
from lossbisect.runs.machine import Machine
from lossbisect.runs.model import RUN_FORMAT, Experiment, Run, Task
from lossbisect.runs.probe import Probe
from lossbisect.runs.probes_package import probes_identity


class Store:
    def __init__(self, builder: Builder, probe: Probe) -> None:
        self._builder, self._cache, self._probe = builder, builder.cache, probe
        # A built-in probe is the same in any folder, until an argument may name a file there.
        folder = probe.folder if probe.kind != "built-in" or probe.arguments else None
        self._prefix = storage.digest(probe.kind, probe.target, folder)[:8]
        # The runs that were made, or reproduced, in this invocation.
        self.fresh: set[Path] = set()
        self._only_fresh = False
        self._inputs: dict[str, str] = {}

    def key(self, task: Task, machine: Machine) -> str:
        environment, probe = task.environment, task.probe
        rest = storage.digest(
            self._builder.key(environment.python, environment.pins),
            environment.layer and environment.layer.identity,
            environment.patch,
            task.packages,
            task.must_import,
            probes_identity(),
            [probe.arguments, probe.variables, probe.max_steps, probe.allow_uploads],
            probe.folder if probe.arguments else None,
            [inputs.signature(str(script)) for script in probe.scripts],
            [inputs.signature(str(home / name)) for home in probe.project for name in BUILD_FILES],
            variables.numeric(os.environ),
            [os.environ.get(name) for name in ("LOSSBISECT_SHARED", "LOSSBISECT_ISOLATION")],
            storage.to_plain(task.experiment.mode),
            machine.identity,
        )
        return f"{self._prefix}-{rest}"

    def locked(self, key: str) -> AbstractContextManager[object]:
        return self._cache.lock(f"run-{key}")

    def find(self, key: str, experiment: Experiment) -> Run | None:
        def goes_far_enough(run: Run) -> bool:
            patient = run.stopped_at is None or run.seconds_between(1, None) >= experiment.patience
            return length(run) >= (experiment.steps or math.inf) and patient

        usable = []
        for file in sorted(self._cache.use("runs", key).glob("*/run.json")):
            with contextlib.suppress(LossbisectError):  # A damaged run is made again.
                run = replace(storage.load(file, Run, RUN_FORMAT), folder=file.parent)
                if (
                    (run.failure is None or run.failure.kind == "lasting")
                    and (run.folder in self.fresh or not self._only_fresh)
                    and goes_far_enough(run)
                    and all(inputs.signature(path) == was for path, was in run.inputs.items())
                    and run.variables == inputs.sign_variables(run.variables, os.environ)
                ):
                    usable.append(run)
        return min(
            usable,
            key=lambda run: (run.folder not in self.fresh, run.failure is not None, length(run)),
            default=None,
        )

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        with self._cache.draft() as draft:
            (draft / "run").mkdir()
            yield draft / "run"

    def keep(self, key: str, run: Run, draft: Path) -> Run:
        storage.save(draft / "run.json", run, RUN_FORMAT)
        home = self._cache.folder("runs", key) / uuid.uuid4().hex[:12]
        self.fresh.add(home)
        return replace(run, folder=draft.rename(home))

    def vouch_for(self, stored: Run, fresh: Run) -> None:
        """`fresh` has reproduced `stored`, so one of the two is enough to keep."""
        if stored.folder and fresh.folder:
            self.fresh.add(stored.folder)
            self._cache.discard(fresh.folder)

    def ignore_earlier(self) -> None:
        self._only_fresh = True

    def forget(self) -> None:
        self.ignore_earlier()
        for folder in list((self._cache.root / "runs").glob(f"{self._prefix}-*/*")):
            if folder not in self.fresh:
                self._cache.discard(folder)

    def check_inputs_held_still(self, run: Run) -> None:
        """A script edited in the middle of a search would be taken for a guilty release."""
        own = (
            self._probe.folder,
            *self._probe.project,
            *(script.parent for script in self._probe.scripts),
        )
        watched = {
            path: signature
            for path, signature in run.inputs.items()
            if any(Path(path).is_relative_to(folder) for folder in own) and not os.path.isdir(path)
        }
        for name, signature in {**watched, **run.models}.items():
            first = self._inputs.setdefault(name, signature)
            both = first, signature
            if first != signature and not inputs.have_the_same_files(name, both, run.inputs):
                raise SetupError(
                    f"{name} changed between two runs, so their numbers can't be compared.",
                    "Run the same command again, and leave it unchanged until the end.",
                )


def length(run: Run) -> float:
    return run.stopped_at or math.inf
