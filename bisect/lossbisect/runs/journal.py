"""Reading what the recorder wrote in each process of a run. It is JSON, never a pickle."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TextIO

from lossbisect.runs.process import numbers_printed
from lossbisect.runs.text import Authors
from lossbisect.trace import WEIGHTS, Series, Trace

# Printed numbers stand beside recorded ones under this prefix.
PRINTED = "printed:"


@dataclass
class Journal:
    # (metric, rank) to step to value.
    values: dict[tuple[str, int | None], dict[int, float]] = field(default_factory=dict)
    # Each rank's processes, in the order of their start, by their files' path without a suffix.
    processes: dict[int | None, list[Path]] = field(default_factory=dict)
    dtypes: dict[str, str] = field(default_factory=dict)
    operations: dict[str, dict[str, dict[str, int]]] = field(default_factory=dict)
    imported: dict[str, set[str]] = field(default_factory=dict)
    # The functions in the order of their first calls, and the lines that ran in each file.
    executed: dict[tuple[str, int, str], None] = field(default_factory=dict)
    lines: dict[str, set[int]] = field(default_factory=dict)
    # Each function that only ever returned True or False, with each of the two that it returned.
    answers: set[tuple[str, int, str, bool]] = field(default_factory=set)
    # The longest that one process spent compiling installed Python files.
    seconds_compiling: float = 0.0
    # Each path's first use: "read", "listed", "wrote", ...
    files: dict[str, str] = field(default_factory=dict)
    # The paths that it set out to change, in order.
    written: dict[str, None] = field(default_factory=dict)
    # The files that already held something when it first used them.
    held: set[str] = field(default_factory=set)
    # The files that it read after writing them.
    read_back: set[str] = field(default_factory=set)
    # A folder of the model cache that has to be made and opened, before it can start over.
    wanted_folder: str = ""
    variables: set[str] = field(default_factory=set)
    draws: dict[str, tuple[int, dict[str, int]]] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    devices: set[str] = field(default_factory=set)
    authors: Authors = field(default_factory=Authors)
    # The paths that the package under test set out to change.
    written_by_library: set[str] = field(default_factory=set)
    # Whether it made an optimizer or called backward.
    training: bool = False
    # The most that one process held, in bytes, and the sum of what torch held on GPUs.
    memory: int = 0
    gpu_peaks: dict[object, int] = field(default_factory=dict)
    # How many steps were timed, and when the first and the last ended.
    timed_steps: tuple[int, list[float]] = (0, [])
    profile: dict[tuple[str, int, str], float] = field(default_factory=dict)
    tests: dict[str, str] = field(default_factory=dict)
    edited: set[tuple[str, int]] = field(default_factory=set)
    stopped: bool = False
    used_torch: bool = False
    # When each training step of the last process to train ended.
    times: list[float] = field(default_factory=list)

    @property
    def seconds_per_step(self) -> float:
        return (self.times[-1] - self.times[0]) / max(len(self.times) - 1, 1) if self.times else 0.0

    @property
    def gpu_memory(self) -> int:
        return sum(self.gpu_peaks.values())

    def trace(self, printed: Trace, complete: bool) -> Trace | None:
        series = [
            Series(metric, *_columns(values), rank=rank)
            for (metric, rank), values in sorted(self.values.items(), key=_series_order)
        ]
        if self.processes.keys() - {None}:
            printed = self._printed_by_rank()
        if not series:
            shown = replace(printed, dtypes=self.dtypes, complete=complete)
            return shown if printed.series else None
        series += [replace(one, metric=PRINTED + one.metric) for one in printed.series]
        return Trace(tuple(series), "recorded", self.dtypes, complete)

    def _printed_by_rank(self) -> Trace:
        found: dict[object, Series] = {}
        for rank in sorted(self.processes, key=lambda rank: -1 if rank is None else rank):
            for one in numbers_printed(self.processes[rank]).series:
                about = rank if one.rank is None else one.rank  # A line may name its rank.
                found.setdefault((one.metric, about), replace(one, rank=about))
        return Trace(tuple(found.values()), "printed")


def _series_order(item: tuple[tuple[str, int | None], object]) -> tuple[bool, bool, int]:
    metric, rank = item[0]
    return metric != "loss", metric != "grad_norm", rank or 0


def _columns(values: dict[int, float]) -> tuple[tuple[int, ...], tuple[float, ...]]:
    steps = tuple(sorted(values))
    return steps, tuple(values[step] for step in steps)


def read_journal(folder: Path, fingerprints: Path) -> Journal:
    """Merge the processes' records. One process's fingerprints are copied to `fingerprints`."""
    journal = Journal()
    copies: dict[Path, int] = {}
    for file in sorted(folder.glob("*.jsonl")):
        with file.open(encoding="utf-8") as lines, file.with_suffix(".prints").open("w") as prints:
            rank = _read_process(journal, lines, prints)
            journal.processes.setdefault(rank, []).append(file.with_suffix(""))
            if prints.tell():
                copies[Path(prints.name)] = rank or 0
    if copies:
        fingerprints.write_bytes(min(copies, key=copies.__getitem__).read_bytes())
    return journal


def _read_process(journal: Journal, lines: TextIO, prints: TextIO) -> int | None:
    rank: int | None = None
    # A command that runs several scripts in turn carries on counting.
    offsets: dict[tuple[str, int | None], int] = {}
    for line in lines:
        if not line.endswith("\n"):
            break  # It was killed in the middle of a write.
        if line.startswith('{"event": "fingerprint"'):
            prints.write(f'{{"called": {len(journal.executed)}, {line[1:]}')
            continue
        event = json.loads(line)
        rank = event.get("rank", rank)
        if event["event"] != "values":
            _take(journal, event)
            continue
        if event["time"]:
            journal.times[0 if event["step"] == 1 else len(journal.times) :] = [event["time"]]
        for metric, value in event["values"].items():
            known = journal.values.setdefault((metric, rank), {})
            if (metric, rank) not in offsets:
                stepwise = offsets.get(("loss", rank)) if metric == WEIGHTS else None
                offsets[metric, rank] = max(known, default=0) if stepwise is None else stepwise
            known[offsets[metric, rank] + event["step"]] = value
    return rank


def _take(journal: Journal, event: dict[str, Any]) -> None:
    match event["event"]:
        case "dtypes":
            journal.dtypes.update(event["dtypes"])
        case "operations":
            journal.operations.update(event["operations"])
        case "imported":
            for module, path in event["files"].items():
                journal.imported.setdefault(module.partition(".")[0], set()).add(path)
        case "executed":
            journal.executed |= dict.fromkeys(map(tuple, event["code"]))
        case "lines":
            for file, numbers in event["ran"]:
                journal.lines.setdefault(file, set()).update(numbers)
        case "answers":
            for file, line, name, answers in event["given"]:
                journal.answers.update((file, line, name, answer) for answer in answers)
        case "compiled":
            journal.seconds_compiling = max(journal.seconds_compiling, event["seconds"])
        case "file":
            path, how = event["path"], event["how"]
            if event["held"] and path not in journal.files:
                journal.held.add(path)
            journal.files.setdefault(path, "read" if how == "updated" and event["held"] else how)
            if how not in ("read", "listed"):
                journal.written[path] = None
            elif path in journal.written:
                journal.read_back.add(path)
        case "wanted folder":
            journal.wanted_folder = event["path"]
        case "variable":
            journal.variables.add(event["name"])
        case "draws" if event["drawn"]:
            journal.draws[event["library"]] = (event["history"], event["drawn"])
        case "note":
            journal.notes[event["text"]] = None
        case "device":
            journal.devices.add(event["kind"])
        case "authors":
            journal.authors.add(event["lines"], event["author"], event["redrawn"], event["process"])
        case "library's file":
            journal.written_by_library.add(event["path"])
        case "training":
            journal.training = True
        case "costs":
            journal.memory = max(journal.memory, event["memory"])
            journal.gpu_peaks[event["process"]] = event["gpu"]
            journal.timed_steps = max(journal.timed_steps, (event["steps"], event["times"]))
        case "profile":
            journal.profile |= {(file, n, name): rise for file, n, name, rise in event["charged"]}
        case "test" if journal.tests.get(event["name"]) != "failed":
            journal.tests[event["name"]] = event["outcome"]
        case "edited":
            journal.edited.add((event["file"], event["line"]))
        case "torch":
            journal.used_torch = True
        case "stopped":
            journal.stopped = True


def has_recorded(folder: Path) -> bool:
    """Whether the recorder has a number yet, and so will stop the probe itself."""
    return any(b'"event": "values"' in file.read_bytes() for file in folder.glob("*.jsonl"))
