"""The watch over the user's files and servers, from before a search's first run to its last."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.cache import Cache
from lossbisect.errors import Breach
from lossbisect.progress import log
from lossbisect.runs import watchdog
from lossbisect.runs.isolation import breaches, choice
from lossbisect.runs.isolation.leftovers import Leftovers, Use, changed_since
from lossbisect.runs.journal import Journal
from lossbisect.runs.probe import Probe
from lossbisect.runs.process import Exit
from lossbisect_probes.shield import ways
from lossbisect_probes.shield.downloads import find_downloads
from lossbisect_probes.shield.mounts import SHARED_MEMORY
from lossbisect_probes.shield.project import Project, survey

_MPS = "/tmp/nvidia-mps"


@dataclass(frozen=True)
class Watch:
    """One run's shield, and how things stood before it."""

    shield: ways.Shield
    began: float
    # Of the project, where the kernel doesn't shield it.
    before: breaches.Snapshot | None


class Guard:
    def __init__(self, probe: Probe, cache: Cache, scratch_root: Path) -> None:
        ours = (*cache.folders, scratch_root)
        others = (*probe.project, *(script.resolve().parent for script in probe.scripts))
        # A built-in probe writes nothing of its own accord, so its folder isn't looked through.
        self._project = Project(probe.folder, (probe.folder,), ours=ours)
        if probe.kind != "built-in":
            self._project = survey(probe.folder, others, ours)
        self._shared = choice.shared_folders(self._project)
        self._way = choice.best_way(self._project, scratch_root)
        choice.check_may_run(probe, self._way)
        variables = {**os.environ, **probe.variables}
        self.downloads = find_downloads(variables, self._project)
        # CUDA's multi-process service reaches its clients through both of these.
        pipes = Path(variables.get("CUDA_MPS_PIPE_DIRECTORY", _MPS))
        self._needed = (pipes, SHARED_MEMORY) if (pipes / "control").exists() else ()
        self._leftovers = Leftovers(cache, time.time())
        self._exposed = self._way == "none" and probe.kind != "built-in"
        self._breach: Breach | None = None
        self.notes = (choice.UNPROTECTED,) * self._exposed
        for note in self.notes:
            log.warning("%s", note)

    @property
    def wants_one_at_a_time(self) -> bool:
        """Until a run has ended, since it may be downloading into a shared folder."""
        return bool(self._shared) and not self._leftovers.has_seen_a_run

    def watch(self, scratch: Path, results: Sequence[Path]) -> Watch:
        """`results` are the folders of ours that the run writes to, beside its scratch folder."""
        if self._breach:
            raise self._breach
        opened = [*results, *self.downloads.folders(), *self._shared, *self._needed]
        shield = ways.prepare(self._way, self._project, scratch, opened, watchdog.tag_of(scratch))
        shield = replace(shield, unprotected=(*shield.unprotected, *self._needed))
        return Watch(shield, time.time(), self._snapshot())

    def check(
        self, watch: Watch, ending: Exit, journal: Journal, named: Iterable[Path]
    ) -> tuple[str, ...]:
        """Raise if the run met the shield or got past it. Returns what it read of another's."""
        try:
            breaches.check_was_shielded(ending, journal)
            breaches.check_refusal(watch.shield, ending, journal.written)
            if watch.before is not None:
                self._check_unchanged(watch, watch.before, journal)
            return self._leftovers.check(self._use(watch, journal, named))
        except Breach as breach:
            self._breach = breach
            raise

    def _check_unchanged(self, watch: Watch, before: breaches.Snapshot, journal: Journal) -> None:
        overwritten = (
            path
            for path in self._outside(journal.held.intersection(journal.written))
            if changed_since(path, watch.began)
            and not any(map(Path(path).is_relative_to, watch.shield.opened))
        )
        breaches.check_unchanged(before, self._snapshot() or {}, overwritten)

    def _use(self, watch: Watch, journal: Journal, named: Iterable[Path]) -> Use:
        read = self._outside(path for path in journal.held if journal.files[path] == "read")
        unseen = self._outside(map(str, named)) - self._outside(journal.files)
        # Compiled code may have made a file that the script names, in this very run.
        read |= {path for path in unseen if not changed_since(path, watch.began)}
        writable = (*watch.shield.opened, *watch.shield.unprotected)
        return Use(
            watch.began,
            read,
            written=self._outside(journal.written),
            read_back=self._outside(journal.read_back),
            can_write=lambda path: any(map(Path(path).is_relative_to, writable)),
        )

    def _snapshot(self) -> breaches.Snapshot | None:
        skipped = (*self.downloads.whole, *self.downloads.folders(), *self._shared)
        return breaches.snapshot(self._project, skipped) if self._exposed else None

    def _outside(self, paths: Iterable[str]) -> set[str]:
        """The real paths that belong neither to the project, nor to us, nor to a download."""
        project = self._project
        known = tuple(f"{p}/" for p in (project.folder, *project.ours, *self.downloads.folders()))
        shared = tuple(f"{folder}/" for folder in self._shared)
        wanted = (path for path in paths if path.startswith(shared) or not path.startswith(known))
        return {path for path in map(os.path.realpath, wanted) if "__pycache__" not in path}
