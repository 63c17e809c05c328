"""`compare` for numbers that exist already: logs, tables and stored runs. It runs nothing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from lossbisect import storage
from lossbisect.commands.compare import pairing
from lossbisect.commands.options import Options
from lossbisect.comparison.difference import differ
from lossbisect.comparison.logs import same_traces, unpartnered
from lossbisect.comparison.verdict import Overrides, Verdict
from lossbisect.environments.model import Candidate, Environment
from lossbisect.errors import Untestable, UsageError
from lossbisect.evidence import Evidence, shown
from lossbisect.investigation.finding import finding
from lossbisect.investigation.stages.conclude import conclude
from lossbisect.quoting import listed
from lossbisect.readers.environments import is_environment
from lossbisect.readers.logs import Log, read_log
from lossbisect.readers.names import metric_name, words_of
from lossbisect.readers.text import read_start
from lossbisect.readers.versions import looks_like_release
from lossbisect.report import checks
from lossbisect.report.conclusions import outcome_of
from lossbisect.report.folder import DATA, TRACE_FORMAT, check_writable, write_outcome
from lossbisect.result import Outcome, Result
from lossbisect.runs.model import WHOLE
from lossbisect.symptoms.numbers import Results
from lossbisect.trace import Trace

_TRACE = "trace.json"


def numbers_at(word: str) -> Path | None:
    """The file that a word names, if it holds numbers and not an environment."""
    path = Path(os.path.expanduser(word))
    if not word or not os.path.exists(path) or looks_like_release(word):
        return None
    if not path.is_dir():
        return None if is_environment(path) else path
    if (path / _TRACE).is_file():
        return path / _TRACE
    if (path / DATA).is_file():
        runs = sorted(str(file.parent) for file in path.glob(f"runs/*/{_TRACE}"))
        hint = f"Name one of its runs: {listed(runs, 6)}." if runs else "It holds no run."
        raise UsageError(f"{word} is a whole output folder.", hint)
    if (path / "log.txt").is_file() and (path / "packages.txt").is_file():
        raise UsageError(f"The run in {word} gave no numbers.", "Its log.txt says why.")
    state = path / "trainer_state.json"
    return state if state.is_file() else None


def compare_logs(good: Path, bad: Path, options: Options) -> Outcome:
    overrides = Overrides(tuple(options.metrics), options.rtol, options.atol, options.exact)
    if good.resolve() == bad.resolve():
        raise UsageError(f"{good} is given for both sides.", "Give two different files.")
    if options.dry_run:
        message = f"{good} and {bad} would be read, and nothing run."
        return Outcome(Result("compare", "dry-run", message))
    if options.out is not None:
        check_writable(options.out)
    stored = _is_stored(good), _is_stored(bad)
    a, b = (
        Log(storage.load(path, Trace, TRACE_FORMAT)) if is_run else read_log(path)
        for path, is_run in zip((good, bad), stored, strict=True)
    )
    outcome = _judge(a, b, _labels(good, bad), overrides, options.max_steps, runs=all(stored))
    unused = options.probe or options.cmd or options.arguments or options.requirements
    result = replace(
        outcome.result,
        notes=(*outcome.result.notes, *["Nothing was run, so no probe was used."] * bool(unused)),
        invocation=tuple(options.invocation),
        system={"lossbisect": version("lossbisect")},
    )
    outcome = replace(outcome, result=result)
    if options.out is not None:
        write_outcome(outcome, options.out)
    return outcome


def _judge(
    a: Log, b: Log, labels: tuple[str, str], overrides: Overrides, last: int | None, runs: bool
) -> Outcome:
    # The readers know `val_loss` as `eval_loss`, and the user knows it as the file does.
    known = {series.metric for log in (a, b) for series in (*log.trace.series, *log.others)}
    chosen = tuple(m if m in known else metric_name(words_of(m)) or m for m in overrides.metrics)
    good, bad = pairing.without_cut_number(a, b), pairing.without_cut_number(b, a)
    ordered = pairing.in_the_order_of(good, bad)
    good_trace, bad_trace = (
        replace(trace, series=(*trace.series, *(s for s in log.others if s.metric in chosen)))
        for trace, log in ((good.trace, a), (ordered, b))
    )
    traces = good_trace.until(last), bad_trace.until(last)
    verdict = same_traces(traces, labels, replace(overrides, metrics=chosen), runs)
    remarks = [] if chosen else list(_not_compared(a, b))
    for label, whole, kept in zip(labels, (a, b), (good, bad), strict=True):
        if kept.trace != whole.trace:
            remarks.append(shown("cut off", label=label, number=whole.last_number))
    if ordered != bad.trace:
        remarks.append(shown("paired by step"))
    if verdict.relation == "diverged" and not chosen and pairing.differ_only_in_order(good, bad):
        verdict = Verdict("unsure", verdict.difference, (shown("other order"),))
    elif not runs:
        remarks += unpartnered(traces, labels, verdict.difference, bool(chosen))
    first, second = (Candidate(label, _Logged()) for label in labels)
    found = finding(first, second, verdict, WHOLE, None)
    found = replace(found, table=replace(found.table, good_run=None, bad_run=None))
    conclusion = replace(conclude("agreement", [found]), remarks=tuple(remarks))
    return outcome_of(conclusion, "compare", Results(), *checks.of_logs(conclusion))


class _Logged:
    """The source of a side that has been run already."""

    def resolve(self) -> Environment:
        raise Untestable("A log doesn't say what was installed.")


def _not_compared(a: Log, b: Log) -> Iterator[Evidence]:
    shared = {series.metric for series in a.others} & {series.metric for series in b.others}
    curves = differ(Trace(a.others), Trace(b.others), shared, gaps_count=False).curves
    if names := list(dict.fromkeys(curve.metric for curve in curves if any(curve.diverged))):
        yield shown("incidental", names=names)
    if unread := list(dict.fromkeys((*a.unread, *b.unread))):
        yield shown("too long", names=unread)


def _is_stored(path: Path) -> bool:
    # A pipe can be read only once.
    start = read_start(path, 200) if path.is_file() else ""
    return "".join(start.split()).startswith('{"format":') and '"series"' in start


def _labels(good: Path, bad: Path) -> tuple[str, str]:
    """The shortest endings of the two paths that tell them apart."""
    ours, theirs = (
        (path.parent if path.name == _TRACE else path).absolute().parts for path in (good, bad)
    )
    count = next((n for n in range(1, len(ours)) if ours[-n:] != theirs[-n:]), len(ours))
    return str(Path(*ours[-count:])), str(Path(*theirs[-count:]))
