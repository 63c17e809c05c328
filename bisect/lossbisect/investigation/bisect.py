"""The third stage: from two ends that differ to the boundaries between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import astuple, replace

from lossbisect.comparison.difference import differ
from lossbisect.comparison.metrics import metrics_of
from lossbisect.comparison.observations import Observations
from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.evidence import shown
from lossbisect.investigation.confirm import confirmed
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.progress import log
from lossbisect.search.bisection import Alike, Boundary, Known, Move, Outcome, bisect, next_move

# Among so few candidates, no hint can save a run.
_FEW = 4
_MUCH_NEARER = 100


def guess_first_bad(judge: Judge, candidates: Sequence[Candidate]) -> int | None:
    """Bisect on nearness to the ends, which takes no experiments. No guess if one is near neither.

    The search proper then needs only the guess and the one before it. Where they equal the ends,
    that shows that the probe is repeatable.
    """
    step = judge.ask(first_other_bit, (candidates[0], candidates[-1]))
    if len(candidates) == 2 or step is None or isinstance(step, Blocked) or judge.oracle.limited:
        return None
    brief = judge.shortened(candidates[0], step)
    if len(candidates) > _FEW:
        judge.oracle.anticipate([candidates[len(candidates) // 2]], brief.experiment)
        brief.ask(_traced_floor, candidates[:1])
    for boundary in _by_nearness(brief, candidates).found[:1]:
        judge.oracle.observe([candidates[index] for index in astuple(boundary)], judge.experiment)
        return boundary.first_bad
    return None


def _traced_floor(seen: Observations) -> None:
    """The verdict needs this run in any case. Made first, it tells the search what code runs."""
    if seen.traces()[0].dtypes:
        seen.but(perturb=1).attempts()


def as_far_as_guessed(
    judge: Judge, candidates: Sequence[Candidate], package: str | None
) -> list[Finding]:
    """For a search that was cut short before its ends were judged: how far the guess had come."""

    def exact(seen: Observations) -> Verdict:
        good, bad = seen.traces()
        return Verdict("unsure", differ(good, bad, metrics_of(good, bad).results))

    ends = candidates[0], candidates[-1]
    step, verdict = judge.ask(first_other_bit, ends), judge.ask(exact, ends)
    if step is None or isinstance(step, Blocked) or isinstance(verdict, Blocked):
        return []
    move = _by_nearness(judge.shortened(ends[0], step), candidates)
    boundary = move.found[0] if move.found else move.narrowing or Boundary(0, len(candidates) - 1)
    good, bad = (candidates[index] for index in astuple(boundary))
    untested = [candidates[index].label for index in boundary.untested]
    return [
        replace(finding(good, bad, verdict, judge.experiment, package, untested), settled=False)
    ]


def _by_nearness(judge: Judge, candidates: Sequence[Candidate]) -> Move:
    def relate(_: int, index: int, move: Move, seen: Known) -> Outcome:
        _announce(judge, candidates, move, seen)
        side = judge.ask(_nearer_end, (candidates[index], candidates[0], candidates[-1]))
        if isinstance(side, Blocked):
            return "stop" if side.spent else "untestable"
        return side

    return bisect(len(candidates), relate, first_only=True, alike=_looks(judge, candidates))[0]


def _nearer_end(seen: Observations) -> Outcome:
    """Of a candidate and the two ends. Later steps are left out, as they amplify any difference."""
    tried, good, bad = seen.traces()
    metrics = metrics_of(good, bad)
    step = differ(good, bad, metrics.training).first_step
    names = metrics.training if step else metrics.results
    to_good, to_bad = (
        differ(end.until(step), tried.until(step), names).largest_relative for end in (good, bad)
    )
    if min(to_good, to_bad) * _MUCH_NEARER >= max(to_good, to_bad):
        return "stop"
    return "agree" if to_good < to_bad else "differ"


def first_other_bit(seen: Observations) -> int | None:
    """The training step, 0 for another result, or None if there is no difference."""
    if seen.experiment.mode.measure:
        return None
    good, bad = seen.traces()
    metrics = metrics_of(good, bad)
    other = 0 if differ(good, bad, metrics.results).exceeded else None
    return differ(good, bad, metrics.training).first_step or other


def changes_along(
    judge: Judge,
    candidates: Sequence[Candidate],
    package: str | None,
    suspects: Collection[int] = (),
    guess: int | None = None,
) -> list[Finding] | Blocked:
    """Each change on the way from the first candidate to the last. `suspects` are tried first."""
    if isinstance(ends := judge.screen(candidates[0], candidates[-1]), Blocked):
        return ends
    brief = judge.shortened(candidates[0], ends.step)
    if guess is not None:
        suspects = [guess]
    elif brief is not judge and len(candidates) > 3:
        # Short runs can't show agreement, but they say where whole ones should look.
        move, _ = _bisect(brief, candidates, suspects)
        suspects = [boundary.first_bad for boundary in move.found]
    move, seen = _bisect(judge, candidates, suspects)
    if ends.ratio and not all(_holds(judge, candidates, boundary) for boundary in move.found):
        # The cheap test that steers is wrong at times, and the full one puts that right.
        move, seen = _bisect(judge, candidates, suspects, judge.compare)
    boundaries = [*move.found, *([move.narrowing] if move.narrowing else [])]
    anchors = [0, *(boundary.first_bad for boundary in boundaries)]
    findings = []
    for boundary, anchor in zip(boundaries, anchors, strict=False):
        found = confirmed(judge, candidates, package, boundary, anchor)
        unsure = any(seen.relations.get((anchor, n)) == "unsure" for n in boundary.untested)
        unfinished = unsure or boundary is move.narrowing
        findings.append(replace(found, settled=False) if unfinished else found)
    if findings and seen.relations.get((anchors[-1], len(candidates) - 1)) == "unsure":
        findings[-1] = findings[-1].adding(shown("more in the noise"))
    return findings


def _holds(judge: Judge, candidates: Sequence[Candidate], boundary: Boundary) -> bool:
    verdict = judge.compare(*(candidates[index] for index in astuple(boundary)))
    return isinstance(verdict, Blocked) or verdict.relation == "diverged"


def _bisect(
    judge: Judge,
    candidates: Sequence[Candidate],
    suspects: Collection[int],
    compare: Callable[[Candidate, Candidate], Verdict | Blocked] | None = None,
) -> tuple[Move, Known]:
    def relate(anchor: int, index: int, move: Move, seen: Known) -> Outcome:
        _announce(judge, candidates, move, seen, suspects)
        verdict = (compare or judge.screen)(candidates[anchor], candidates[index])
        if isinstance(verdict, Verdict):
            unsure = verdict.relation == "unsure"
            return "unsure" if unsure else "agree" if verdict.agrees_for(judge.sought) else "differ"
        if verdict.spent:
            return "stop"
        if verdict.candidate != candidates[index] or index == len(candidates) - 1:
            raise verdict.error()
        return "untestable"

    return bisect(len(candidates), relate, suspects, alike=_looks(judge, candidates))


def _looks(judge: Judge, candidates: Sequence[Candidate]) -> Alike:
    return lambda one, other: judge.alike(candidates[one], candidates[other])


def _announce(
    judge: Judge,
    candidates: Sequence[Candidate],
    move: Move,
    seen: Known,
    suspects: Collection[int] = (),
) -> None:
    """Say what is tried next, and what may be after that."""
    oracle, experiment = judge.oracle, judge.experiment
    if not (move.compare and move.narrowing):
        return
    tried = candidates[move.compare[1]]
    if not oracle.has_begun(tried, experiment):
        low, high = (candidates[n].label for n in astuple(move.narrowing))
        left = len(move.narrowing.untested)
        log.info("Trying %s: %d left between %s and %s", tried.label, left, low, high)
    elif (tried, experiment.mode) in oracle.history:
        return
    oracle.begin([tried], experiment)
    futures = seen.with_relation(move.compare, "agree"), seen.with_relation(move.compare, "differ")
    moves = (next_move(len(candidates), future, suspects) for future in futures)
    likely = [candidates[m.compare[1]] for m in moves if m.compare and m.narrowing]
    oracle.anticipate(likely, experiment)
