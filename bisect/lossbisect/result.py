"""What a command found. `Result` is `result.json`; `Outcome` adds what the report draws."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from lossbisect.trace import Trace

RESULT_FORMAT = 1

Kind = Literal["behaviour", "precision", "rng", "rounding", "unknown"]
What = Literal[
    "random state",
    "initial weights",
    "input batch",
    "module output",
    "loss",
    "gradient",
    "optimizer update",
    "learning rate",
]
Status = Literal[
    "found", "ambiguous", "no-change", "inconclusive", "same", "diverged", "error", "dry-run"
]
# Whole definitions or some of their lines went into the bad release, or new ones into the good.
ProvedBy = Literal["old code", "old lines", "new code"]


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str
    date: str
    pull_request: int | None = None
    # The web page of the pull request or else the commit, where the repository has one.
    url: str | None = None


@dataclass(frozen=True)
class Location:
    """The earliest thing that differs between the two sides."""

    what: What
    step: int | None = None
    # The module's path or the parameter's name.
    name: str | None = None
    module_class: str | None = None
    good_dtype: str | None = None
    bad_dtype: str | None = None


@dataclass(frozen=True)
class Change:
    """Two neighbouring candidates, or the two sides of a check, whose numbers differ."""

    packages: tuple[str, ...]
    last_good: str
    first_bad: str
    moved_with: tuple[str, ...] = ()
    # Candidates between the two that couldn't be tested. Any of them may be the first bad one.
    untested: tuple[str, ...] = ()
    undone_in: str | None = None
    metric: str | None = None
    first_step: int | None = None
    steps_compared: int = 0
    # The metric's largest difference over its tolerance. None when that is no finite number.
    margin: float | None = None
    kind: Kind = "unknown"
    commit: str | None = None
    # Proved by swapping, in the way that `proved_by` says.
    functions: tuple[str, ...] = ()
    # Not proved, likeliest first. Empty when `functions` isn't.
    suspects: tuple[str, ...] = ()
    # A unified diff of `functions`, or else of the first suspects.
    diff: str = ""
    # One sentence for each experiment behind the verdict and the kind.
    evidence: tuple[str, ...] = ()
    location: Location | None = None
    commit_details: Commit | None = None
    # For a noisy probe: one minus the statistical test's corrected p-value.
    confidence: float | None = None
    # The `first_bad` of the earlier change whose numbers this one takes back.
    undoes: str | None = None
    variant: str | None = None
    condition: str | None = None
    # How much of the gap between the ends it makes, on one metric over the whole run.
    share: float | None = None
    symptom: str = "numbers"
    # For time and memory: the bad side's over the good side's, and its 95% interval.
    ratio: float | None = None
    ratio_interval: tuple[float, float] | None = None
    # The exception, or the like, with which one side ends.
    failure: str | None = None
    # A requirement that avoids the change.
    pin: str | None = None
    # An argument in the user's own call that brought the good result back on the bad release.
    setting: str | None = None
    # The fewest hunks of `functions` that still prove it, as "path:first-last" in the bad release.
    lines: tuple[str, ...] = ()
    # A unified diff that undoes those hunks, as it was tested.
    patch: str = ""
    # What to do about it, a sentence each.
    advice: tuple[str, ...] = ()
    # When tensors were compared, the one that `margin` is about: a parameter's name, or "logits".
    margin_of: str | None = None
    # Whether `last_good` isn't good: it only comes before this change, and after another.
    after_another: bool = False
    # The experiment behind `functions`.
    proved_by: ProvedBy | None = None
    # What the bad side does, where no figure says it: how it fails, or the line that it prints.
    effect: str = ""


@dataclass(frozen=True)
class Shift:
    """One result on the good side and on the bad. None for a side that lacks it."""

    metric: str
    good: float | None
    bad: float | None
    # None for a result that a run gives once.
    step: int | None = None


@dataclass(frozen=True)
class TimelineEntry:
    """One candidate of the range, in order."""

    label: str
    state: Literal["tested", "untestable", "not run"]
    # Candidates that share a group agree, rounding aside. Groups are "A", "B", ... in order.
    group: str | None = None
    yanked: bool = False
    cause: str | None = None


Reason = Literal[
    "varies",
    "order",
    "version",
    "notice",
    "memory",
    "printed by the package",
    "library's file",
    "unread file",
    "too large",
]


@dataclass(frozen=True)
class SetAside:
    """A pair of lines, or a file, that differed between two runs and didn't count."""

    # "stdout", "stderr" or a file's name.
    where: str
    # None for a line that this side lacks, and on both sides for a whole file.
    good: str | None
    bad: str | None
    reason: Reason


@dataclass(frozen=True)
class ScriptEdit:
    """A tested edit to one of the user's files, without which a release stops the script."""

    # Relative to the folder that lossbisect was run in.
    path: str
    line: int
    # Such as "rename the argument `tokenizer` to `processing_class`".
    what: str
    # The first release that needs it.
    release: str
    # None if no experiment could tell.
    keeps_results: bool | None
    # The package that `release` is of.
    package: str = ""
    # A sentence on the experiment behind `keeps_results`.
    evidence: str = ""


@dataclass(frozen=True)
class Result:
    command: str
    status: Status
    # The answer, and on further lines its cause. For an error, its cause and the way out.
    message: str = ""
    exit_code: int = 0
    # Probe processes that this invocation started. Stored runs don't count.
    runs: int = 0
    answer: int | None = None
    changes: tuple[Change, ...] = ()
    timeline: tuple[TimelineEntry, ...] = ()
    # Choices made for the user, limits of the answer, and what to try next.
    notes: tuple[str, ...] = ()
    # The command line, without the program's name.
    invocation: tuple[str, ...] = ()
    # "platform", "processor", "device", "threads", "isolation", "unprotected" and "lossbisect".
    system: dict[str, str] = field(default_factory=dict)
    # The change with the largest `share`.
    main: int | None = None
    symptom: str = "numbers"
    set_aside: tuple[SetAside, ...] = ()
    # How many of `runs` were of the minimal script. The rest were of the user's job.
    reduced_runs: int = 0
    # The results that moved most between the two ends of a search.
    shifts: tuple[Shift, ...] = ()
    # Where the answer is open, or is that nothing changed: the one of the notes to act on.
    next_step: str = ""
    # script.patch makes them all.
    edits: tuple[ScriptEdit, ...] = ()


@dataclass(frozen=True)
class Curve:
    """One metric on both sides. The tuples run in step; None is a step that one side lacks."""

    metric: str
    steps: tuple[int, ...]
    good: tuple[float | None, ...]
    bad: tuple[float | None, ...]
    tolerance: tuple[float, ...]
    diverged: tuple[bool, ...]
    rank: int | None = None


@dataclass(frozen=True)
class Table:
    """The numbers of one compared pair."""

    good_version: str
    bad_version: str
    curves: tuple[Curve, ...]
    # Its index in `Result.changes`, or None for a pair that agrees.
    change: int | None = None
    variant: str | None = None
    condition: str | None = None
    # The `RunRecord.name` of each side. None for logs.
    good_run: str | None = None
    bad_run: str | None = None


@dataclass(frozen=True)
class GradientRow:
    """One row of `gradients.csv`. A figure that means nothing for this parameter is None."""

    variant: str | None
    condition: str | None
    parameter: str
    cosine: float | None
    rel_error: float | None
    max_abs_diff: float | None
    rms_error: float | None
    norm_ratio: float | None
    diverged: bool
    # 0 for the parameter whose gradient the backward pass finishes first.
    backward_order: int = 0


@dataclass(frozen=True)
class RunRecord:
    """One probe process, or one attempt to install a candidate."""

    # Unique within an outcome, and safe as a file name.
    name: str
    label: str
    python: str
    # Every package, as a line that pip takes: "torch==2.1.2", "peft @ git+https://...@HASH".
    packages: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    # The start and the end of what it printed.
    log: str = ""
    trace: Trace | None = None
    failure: str | None = None
    # Hub models that it read, and their revisions.
    models: dict[str, str] = field(default_factory=dict)
    # (a package from a stated source, that source's address, whether it is one list of files).
    origins: tuple[tuple[str, str, bool], ...] = ()
    # Whether torch was asked for repeatable kernels.
    deterministic: bool = False
    # Those of the probe's `sources` that it ran with edits, as it ran them.
    sources: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ProbeRecord:
    """What `repro/` needs in order to start the probe again."""

    # A built-in probe's name, a script's file name, or the whole `--cmd`.
    name: str
    kind: Literal["built-in", "script", "command"]
    # The script and the local Python files that it imported: relative path to text.
    sources: dict[str, str] = field(default_factory=dict)
    # Other local files that it read. They are named, never copied.
    inputs: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    max_steps: int | None = None
    # The folders of the user's own packages that were installed, by their last name.
    project: tuple[str, ...] = ()


@dataclass(frozen=True)
class MinimalSide:
    """What the minimal script ran on, and the lines that it printed there."""

    python: str
    # Lines that install from the default index, such as "torch==2.13.0".
    packages: tuple[str, ...]
    printed: tuple[str, ...]


@dataclass(frozen=True)
class MinimalScript:
    """It changes where the answer does, and the answer's proof mends it too."""

    source: str
    good: MinimalSide
    bad: MinimalSide


@dataclass(frozen=True)
class Outcome:
    """All that the output folder is drawn from."""

    result: Result
    tables: tuple[Table, ...] = ()
    gradients: tuple[GradientRow, ...] = ()
    runs: tuple[RunRecord, ...] = ()
    probe: ProbeRecord | None = None
    minimal: MinimalScript | None = None
    # A unified diff that makes the result's `edits`.
    patch: str = ""
