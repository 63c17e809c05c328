"""The loop around the pure search: ask it what to compare, compare, and tell it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from lossbisect.commands.bench import Bench
from lossbisect.commands.findings import Finding, finding
from lossbisect.comparison.judge import Judge
from lossbisect.comparison.traces import CantRun
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.progress import log
from lossbisect.runs.runner import OutOfRuns
from lossbisect.search.boundaries import Boundary, Move, Observations, Relation, next_move

# A guess at the next candidate is run beside the current one, when runs take this long.
_WORTH_GUESSING_SECONDS = 1.5


@dataclass(frozen=True)
class Search:
    """A judge that has found two ends to differ."""

    bench: Bench
    judge: Judge
    ends: Verdict

    def probe(self, good: Candidate, bad: Candidate) -> Verdict:
        """When rounding is all that separates the ends, rounding is what is looked for."""
        if self.ends.relation == "rounding":
            return self.judge.differs(good, bad)
        return self.judge.compare_cheaply(good, bad)


def relation_of(verdict: Verdict) -> Relation:
    return "agree" if verdict.agrees else "differ" if verdict.relation == "diverged" else "unsure"


def narrow(
    search: Search, candidates: Sequence[Candidate], package: str, suspects: Collection[int] = ()
) -> list[Finding]:
    """Each change on the way from the first candidate to the last. Raises if an end can't run."""
    count = len(candidates)
    seen = Observations()
    spent = False
    while (move := next_move(count, seen, suspects)).compare and not spent:
        anchor, other = move.compare
        if move.narrowing:
            low, high = move.narrowing.last_good, move.narrowing.first_bad
            labels = (candidates[index].label for index in (other, low, high))
            log.info("Trying %s: %d left between %s and %s", next(labels), high - low - 1, *labels)
            _look_ahead(search, candidates, seen, move, suspects)
        try:
            verdict = search.probe(candidates[anchor], candidates[other])
            seen = seen.with_relation(move.compare, relation_of(verdict))
        except CantRun as error:
            if error.candidate != candidates[other] or other == count - 1:
                raise
            seen = seen.with_untestable(other)
        except OutOfRuns:
            if not seen.relations:
                raise
            spent = True
    boundaries = [*move.found, *([move.narrowing] if move.narrowing else [])]
    anchors = [0, *(boundary.first_bad for boundary in boundaries)]
    findings = [
        _confirmed(search, candidates, package, boundary, anchor, seen)
        for boundary, anchor in zip(boundaries, anchors, strict=False)
    ]
    if move.narrowing:
        findings[-1] = replace(findings[-1], settled=False)
    if spent:
        search.bench.note("--max-runs is spent. The same command again carries on from here.")
    elif findings and seen.relations.get((anchors[-1], count - 1)) == "unsure":
        search.bench.note(f"Noise hides whether more changes after {findings[-1].bad.label}.")
    return findings


def _look_ahead(
    search: Search,
    candidates: Sequence[Candidate],
    seen: Observations,
    move: Move,
    suspects: Collection[int],
) -> None:
    """Use a spare slot. What the search asks, and so what it answers, stays the same."""
    assert move.compare
    runner, traces = search.bench.runner, search.judge.traces
    traces.start(candidates[move.compare[1]])
    outcomes: tuple[Relation, ...] = ("agree", "differ")
    moves = [
        next_move(len(candidates), seen.with_relation(move.compare, r), suspects) for r in outcomes
    ]
    likely = [candidates[m.compare[1]] for m in moves if m.compare and m.narrowing]
    slow = traces.run(candidates[0]).seconds > _WORTH_GUESSING_SECONDS
    if slow and runner.max_runs is None and runner.started:
        traces.start(*likely[: runner.executor.slots - 1])
    runner.prepare(likely)


def _confirmed(
    search: Search,
    candidates: Sequence[Candidate],
    package: str,
    boundary: Boundary,
    anchor: int,
    seen: Observations,
) -> Finding:
    """The search compared each side with the anchor. An accusation needs them face to face."""
    judge = search.judge
    good, bad = candidates[boundary.last_good], candidates[boundary.first_bad]
    untested = [candidates[index].label for index in boundary.untested]
    settled = all(seen.relations.get((anchor, index)) != "unsure" for index in boundary.untested)
    against_anchor = search.probe(candidates[anchor], bad)
    try:
        verdict = judge.compare(good, bad)
    except OutOfRuns:
        verdict = replace(against_anchor, relation="unsure")
    if verdict.relation in ("diverged", "rounding"):
        return replace(
            finding(good, bad, verdict, judge.traces, package, untested), settled=settled
        )
    if verdict.relation == "same" and against_anchor.confidence is None and not verdict.evidence:
        drift = finding(candidates[anchor], bad, against_anchor, judge.traces, package, untested)
        why = (
            f"The drift from {candidates[anchor].label} passes the tolerance here, by small steps."
        )
        return drift.changed(last_good=good.label).adding(why)
    between = [candidate.label for candidate in candidates[anchor + 1 : boundary.first_bad]]
    wide = finding(candidates[anchor], bad, against_anchor, judge.traces, package, between)
    return replace(wide, settled=not between)
