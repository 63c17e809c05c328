"""The watch over the user's files, from before a search's first run until after its last."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lossbisect.cache import Cache
from lossbisect.errors import Breach
from lossbisect.progress import log
from lossbisect.runs import isolation
from lossbisect.runs.isolation import breaches
from lossbisect.runs.isolation.project import download_folders, shared_folders, survey
from lossbisect.runs.journal import Journal
from lossbisect.runs.probe import Probe
from lossbisect.runs.process import Exit
from lossbisect_probes.isolation import FAILED


@dataclass(frozen=True)
class Watch:
    """One run's shield, and how things stood before it."""

    shield: isolation.Shield
    scratch: Path
    began: float
    # Of the project, where the kernel doesn't shield it.
    before: breaches.Snapshot | None


class Guard:
    def __init__(self, probe: Probe, cache: Cache, scratch_root: Path) -> None:
        self._cache = cache
        self._began = time.time()
        self._project = survey(probe, (cache.root, scratch_root))
        self._downloads = download_folders({**os.environ, **probe.variables}, self._project)
        self._real = [*self._downloads, *shared_folders(self._project)]
        self._kind = isolation.choose(self._project, scratch_root)
        self._exposed = self._kind == "links" and probe.kind != "built-in"
        self._breach: Breach | None = None
        self.notes = (isolation.UNPROTECTED,) * self._exposed
        for note in self.notes:
            log.warning("%s", note)

    def watch(self, scratch: Path, results: Sequence[Path]) -> Watch:
        """`results` are the folders of ours that the run writes to, beside its scratch folder."""
        if self._breach:
            raise self._breach
        shield = isolation.prepare(self._kind, self._project, scratch, [*results, *self._real])
        return Watch(shield, scratch, time.time(), self._snapshot())

    def check(self, watch: Watch, ending: Exit, journal: Journal, named: Iterable[Path]) -> None:
        """Raise if the run met the shield, got past it, or was fed by another run."""
        try:
            self._check(watch, ending, journal, named)
        except Breach as breach:
            self._breach = breach
            raise

    def _check(self, watch: Watch, ending: Exit, journal: Journal, named: Iterable[Path]) -> None:
        if ending.code == FAILED and not journal.imported:
            raise Breach(
                f"Your files couldn't be shielded from a run: {ending.log.strip()[-300:]}",
                "Choose another way with LOSSBISECT_ISOLATION=read-only.",
            )
        if ending.code and ending.ended_by == "itself":
            log_text = ending.log.replace(watch.shield.mirror, "")
            breaches.check_refusal(watch.shield, log_text, journal.written, watch.scratch)
        written = self._outside(journal.written)
        if watch.before is not None:
            overwritten = (
                path
                for path in self._outside(journal.held.intersection(journal.written))
                if breaches.changed_since(path, watch.began)
                and not any(map(Path(path).is_relative_to, watch.shield.real))
            )
            breaches.check_unchanged(watch.before, self._snapshot() or {}, overwritten)
        read = [path for path in journal.held if journal.files[path] == "read"]
        unseen = self._outside(map(str, named)) - self._outside(journal.files)
        # Compiled code may have made a file that the script names, in this very run.
        unseen = {path for path in unseen if not breaches.changed_since(path, watch.began)}
        breaches.check_leftovers(self._cache, self._outside(read) | unseen, written, self._began)

    def _snapshot(self) -> breaches.Snapshot | None:
        return breaches.snapshot(self._project, self._real) if self._exposed else None

    def _outside(self, paths: Iterable[str]) -> set[str]:
        """The real paths that belong neither to the project, nor to us, nor to a download."""
        project = self._project
        known = tuple(f"{p}{os.sep}" for p in (project.folder, *project.ours, *self._downloads))
        shared = tuple(f"{p}{os.sep}" for p in self._real if p not in self._downloads)
        wanted = (path for path in paths if path.startswith(shared) or not path.startswith(known))
        return {path for path in map(os.path.realpath, wanted) if "__pycache__" not in path}
