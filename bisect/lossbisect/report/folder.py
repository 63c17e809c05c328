"""The output folder: write it, open it again, redraw it, zip it.

The folder is the user's own, and lacks only their secrets. report.md and the default zip are made
to be published, and are drawn from `public_outcome` alone.
"""

from __future__ import annotations

import fnmatch
import io
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from lossbisect import storage
from lossbisect.errors import LossbisectError, SetupError, Unsaved, UsageError
from lossbisect.explanation.hunks import patch_bytes
from lossbisect.report import manifest as ledger
from lossbisect.report.manifest import Manifest
from lossbisect.report.public import public_outcome
from lossbisect.report.scrub import scrub
from lossbisect.report.wording import patch_name
from lossbisect.result import RESULT_FORMAT, Outcome, Result

OUTCOME_FORMAT = 1
TRACE_FORMAT = 1

DATA = "outcome.json"
BUNDLE = "lossbisect-report.zip"
_LOCK = ".lossbisect.lock"
# Raise it when files that an earlier release drew must not be kept for an unchanged result.
_DRAWING = 2
_MOST_NAMED = 6
_PRIVATE_FILES = {
    "repro/probe/*": "your code",
    "repro/good.py": "your arguments, variables and packages, which bad.py has too",
    "repro/README.md": "the names of your data files and models",
    "script.patch": "the edits to your code, with the lines around them",
    "runs/*/log.txt": "what each run printed",
    "runs/*/packages.txt": "every installed package, and its address if it has one",
    "runs/*/trace.json": "every number that was read, and the names of your modules",
    "*.csv": "every compared number, under your own names, which the plots show too",
    "result.json": "your command line and quoted lines of output, which report.html shows too",
    DATA: "all of the above, in one file",
}


def check_writable(out: Path) -> None:
    """Fail now, and not after hours of runs. Leaves nothing behind."""
    hint = "Give --out a folder that you can write to."
    nearest = next(p for p in (out.absolute(), *out.absolute().parents) if os.path.lexists(p))
    if not os.path.isdir(nearest):
        raise UsageError(f"Can't write results to {out}: {nearest} is not a folder.", hint)
    try:
        with tempfile.TemporaryFile(dir=nearest):
            ledger.read_manifest(out)  # Refuses a folder that a newer lossbisect wrote.
    except OSError as error:
        raise UsageError(f"Can't write results to {out}: {error.strerror}.", hint) from error


def result_json(result: Result) -> str:
    """What `--json` prints."""
    return storage.dumps(scrub(Outcome(result), identity=False).result, RESULT_FORMAT, indent=2)


def write_outcome(outcome: Outcome, out: Path) -> None:
    try:
        _write(scrub(outcome, identity=False), out)
    except LossbisectError as error:
        raise Unsaved(error, outcome) from error


def _write(outcome: Outcome, out: Path) -> None:
    wanted = _describe(outcome)
    with _locked(out) as present:
        drawn = present.files.keys() - {BUNDLE}
        if present.drawn_from == wanted.drawn_from and _all_intact(out, present):
            ledger.publish(out, present, wanted, _records(outcome), keep=drawn)
            return
        files = _draw(outcome, public_outcome(outcome))
        if present.files and present.findings != wanted.findings:
            present = ledger.move_aside(out, present)
        ledger.publish(out, present, wanted, files)


def load_outcome(folder: str | Path) -> Outcome:
    folder = Path(folder)
    if not os.path.isfile(folder / DATA):
        raise UsageError(
            f"{folder} holds no lossbisect result: it has no {DATA}.",
            "Name the folder that a command wrote, which is its --out.",
        )
    outcome = storage.load(folder / DATA, Outcome, OUTCOME_FORMAT)
    for curve in (curve for table in outcome.tables for curve in table.curves):
        sides = (curve.good, curve.bad, curve.tolerance, curve.diverged)
        if any(len(side) != len(curve.steps) for side in sides):
            raise storage.DamagedFile(f"{folder / DATA} is damaged: its columns differ in length.")
    return outcome


def redraw(folder: Path) -> Outcome:
    """Draw every file again from the stored data."""
    load_outcome(folder)  # Leave no lock file in a folder that isn't ours.
    with _locked(folder) as present:
        outcome = scrub(load_outcome(folder), identity=False)
        ledger.publish(folder, present, _describe(outcome), _draw(outcome, public_outcome(outcome)))
    return outcome


def zip_bundle(folder: Path, *, private: bool = False) -> Path:
    """Zip what may be published. `private` adds the rest, without the user's name and home.

    The files are drawn anew, since those in the folder may hold the user's edits.
    """
    load_outcome(folder)
    with _locked(folder) as present:
        stored = scrub(load_outcome(folder), identity=False)
        published = public_outcome(stored)
        outcome = scrub(stored) if private else published
        files = _draw(outcome, published)
        if not private:  # A published run has no log.
            files = {name: data for name, data in files.items() if not name.endswith("/log.txt")}
        hashes = {name: (ledger.fingerprint(content),) for name, content in files.items()}
        listing = replace(_describe(outcome), files=dict(hashes))
        files[ledger.MANIFEST] = storage.dumps(listing, ledger.MANIFEST_FORMAT).encode()
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
            for name, content in sorted(files.items()):
                bundle.writestr(f"{Path(BUNDLE).stem}/{name}", content)
        after = present if present.files else replace(_describe(stored), drawn_from="")
        ledger.publish(folder, present, after, {BUNDLE: buffer.getvalue()}, keep=present.files)
    return folder / BUNDLE


def to_read_before_sharing(bundle: Path) -> list[str]:
    """The files of a private zip that may hold the user's own text, each with what it holds."""
    with zipfile.ZipFile(bundle) as opened:
        names = [name.partition("/")[2] for name in opened.namelist()]
    return [
        f"{', '.join(found) if len(found) <= _MOST_NAMED else pattern}: {holds}"
        for pattern, holds in _PRIVATE_FILES.items()
        if (found := fnmatch.filter(names, pattern))
    ]


@contextmanager
def _locked(folder: Path) -> Iterator[Manifest]:
    check_writable(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):
            present = ledger.read_manifest(folder)
            yield ledger.move_aside(folder, present) if present.moving_to else present
    except OSError as error:
        raise SetupError(
            f"Can't write results to {folder}: {error.strerror or error}.",
            "Make room there or give another --out. Finished runs are cached.",
        ) from error


def _all_intact(folder: Path, manifest: Manifest) -> bool:
    return all(
        ledger.is_intact(folder, manifest, name) for name in manifest.files.keys() - {BUNDLE}
    )


def _describe(outcome: Outcome) -> Manifest:
    """Notes, logs and the like may differ between two results that found the same."""
    result = replace(outcome.result, runs=0, reduced_runs=0)
    found = replace(outcome, result=replace(result, notes=(), timeline=(), system={}), runs=())
    findings = storage.digest(storage.to_plain(found))
    rest = storage.to_plain(Outcome(result, runs=outcome.runs))
    return Manifest(findings, storage.digest(findings, rest, _DRAWING))


def _records(outcome: Outcome) -> dict[str, bytes]:
    """The only files that mention `Result.runs`."""
    return {
        DATA: f"{storage.dumps(outcome, OUTCOME_FORMAT)}\n".encode(),
        "result.json": f"{storage.dumps(outcome.result, RESULT_FORMAT, indent=2)}\n".encode(),
    }


def _draw(outcome: Outcome, published: Outcome) -> dict[str, bytes]:
    """report.md shows `published`, and every other file shows `outcome`."""
    # Imported here so that an unchanged result loads neither matplotlib nor Jinja.
    from lossbisect.report import markdown, page, repro, spreadsheets

    plots = []
    if outcome.tables or outcome.gradients or outcome.result.timeline:
        from lossbisect.report.plots import draw_plots

        plots = draw_plots(outcome)
    texts = {
        "report.md": markdown.report_markdown(published),
        "report.html": page.report_page(outcome, plots),
        "divergence.csv": spreadsheets.divergence_csv(outcome.tables),
        **_run_files(outcome),
        **{f"repro/{name}": text for name, text in repro.repro_files(outcome).items()},
    }
    if outcome.gradients:
        texts["gradients.csv"] = spreadsheets.gradients_csv(outcome.gradients)
    files = _records(outcome) | {name: text.encode() for name, text in texts.items()}
    for index, change in enumerate(outcome.result.changes):
        if change.patch:
            files[patch_name(outcome.result, index)] = patch_bytes(change.patch)
    if outcome.patch:
        files["script.patch"] = patch_bytes(outcome.patch)
    return files | {plot.name: plot.png for plot in plots}


def _run_files(outcome: Outcome) -> dict[str, str]:
    files = {}
    taken: set[str] = set()
    for run in outcome.runs:
        name = re.sub(r"[^\w.+=,@-]", "_", run.name, flags=re.ASCII).lstrip(".")[:200] or "run"
        if name.lower() in taken:
            name += f"-{len(taken)}"
        taken.add(name.lower())
        failure = f"\n[lossbisect] {run.failure}\n" if run.failure else ""
        files[f"runs/{name}/log.txt"] = run.log + failure
        lines = [f"# Python {' '.join(run.python.split())}", *run.packages, ""]
        files[f"runs/{name}/packages.txt"] = "\n".join(lines)
        if run.trace:
            files[f"runs/{name}/trace.json"] = storage.dumps(run.trace, TRACE_FORMAT) + "\n"
    return files
