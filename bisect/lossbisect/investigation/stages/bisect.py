"""From two ends that differ to the boundaries between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from lossbisect.comparison.observations import STEPS_PAST
from lossbisect.comparison.verdict import Blocked, Verdict
from lossbisect.environments.model import Candidate
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Line
from lossbisect.investigation.stages.ends import Ends
from lossbisect.progress import log, passing
from lossbisect.search import bisection
from lossbisect.search.bisection import Boundary, Known, Move, Outcome, next_move

Relate = Callable[[int, int, Move, Known], Outcome]


@dataclass(frozen=True)
class Suspect:
    """A boundary that is still to be confirmed."""

    boundary: Boundary
    # The candidate that both of its sides were compared with.
    anchor: int = 0
    # False when noise or --max-runs kept it from being made narrower.
    narrowed: bool = True
    # Whether noise hides what lies between it and the bad end.
    noise_follows: bool = False


def bisect_quickly(ends: Ends, announce: Callable[[Finding], None]) -> Finding | None:
    """A guess at the first change, by which end each candidate's first steps are nearer to.

    It takes no experiments, and those that a verdict needs can then be made at the boundary alone.
    The guess isn't `settled` if some candidate was near neither end.
    """
    candidates, (good, bad) = ends.line.candidates, ends.line.ends
    if not ends.verdict.difference.exceeded or ends.judge.oracle.limited:
        return None
    judge, step = ends.judge.shortened(good, ends.verdict.step), ends.verdict.step
    if ends.glanced and step:  # No such run will do as a whole one, so it may as well be shortest.
        judge = judge.running(judge.experiment.until(step + STEPS_PAST))
    # A slot that the bisection leaves idle makes a run that the verdict will need.
    has_room = judge.oracle.slots > 1 and len(candidates) > 2
    needed = judge.try_evaluate(judge.symptom.sure_to_need, [good]) if has_room else None
    if needed:
        judge.oracle.begin([good], needed)

    likely = _where_the_guide_changes(judge, candidates)
    if likely:  # Unless it is wrong, the job needs both sides.
        judge.oracle.begin(candidates[likely[0] - 1 : likely[0] + 1], judge.experiment)

    def relate(_: int, index: int, move: Move, seen: Known) -> Outcome:
        _start(judge, candidates, move, seen, likely)
        end = judge.evaluate(judge.symptom.nearer_end, (good, bad, candidates[index]))
        if isinstance(end, Blocked):
            return "stop" if end.out_of_runs else "untestable"
        return "stop" if end is None else "agree" if end == "good" else "differ"

    told = _telling(judge, candidates, relate, by_nearness=True)
    move, _ = bisection.bisect(len(candidates), told, likely, first_only=True)
    boundary = move.found[0] if move.found else move.narrowing
    assert boundary
    sides = candidates[boundary.last_good], candidates[boundary.first_bad]
    sight = judge.try_evaluate(judge.symptom.at_first_sight, sides) or ends.verdict
    untested = [candidates[index].label for index in boundary.untested]
    guess = finding(*sides, sight, judge.experiment, ends.line.package, untested)
    guess = replace(guess, is_change=True, settled=bool(move.found) and len(candidates) > 2)
    before = judge.try_evaluate(judge.symptom.at_first_sight, (good, sides[0]))
    guess = guess.changed(after_another=bool(before and before.difference.exceeded))
    if guess.names_a_release and judge.try_evaluate(judge.symptom.is_plain_to_see, sides):
        guess = replace(guess, announced=True)
        announce(guess)
    if needed:
        judge.oracle.observe([good], needed)
    return guess


def bisect(
    judge: Judge, line: Line, likely: Collection[int] = (), guess: Finding | None = None
) -> list[Suspect]:
    """Each boundary from the first candidate to the last. The `likely` ones are tried first."""
    candidates, last = line.candidates, len(line.candidates) - 1
    ends = judge.quick_compare(*line.ends)
    if ends.blocked:
        return [Suspect(Boundary(0, last), narrowed=False)]
    short_runs = judge.shortened(candidates[0], ends.step)
    guided = _where_the_guide_changes(judge, candidates)
    if guess and guess.settled and guess.bad in candidates:
        likely = [candidates.index(guess.bad), *guided]
    elif guided:
        likely = [*likely, *guided]
    elif short_runs is not judge and len(candidates) > 3:
        # Short runs can't show agreement, but they say where whole ones should look.
        move, _ = _bisect(short_runs, short_runs.quick_compare, candidates, likely)
        likely = [boundary.first_bad for boundary in move.found]
    move, seen = _bisect(judge, judge.quick_compare, candidates, likely)
    if judge.symptom.quick_may_err and not all(_holds(judge, candidates, b) for b in move.found):
        move, seen = _bisect(judge, judge.compare, candidates, likely)
    suspects, anchor = [], 0
    for boundary in filter(None, (*move.found, move.narrowing)):
        unsure = any(seen.relations.get((anchor, n)) == "unsure" for n in boundary.untested)
        noise_follows = seen.relations.get((boundary.first_bad, last)) == "unsure"
        narrowed = not unsure and boundary in move.found
        suspects.append(Suspect(boundary, anchor, narrowed, noise_follows))
        anchor = boundary.first_bad
    return suspects


def _where_the_guide_changes(judge: Judge, candidates: Sequence[Candidate]) -> list[int]:
    return judge.guide.changes(candidates) if judge.guide and len(candidates) > 3 else []


def _holds(judge: Judge, candidates: Sequence[Candidate], boundary: Boundary) -> bool:
    verdict = judge.compare(candidates[boundary.last_good], candidates[boundary.first_bad])
    return verdict.relation in ("diverged", "blocked")


def _bisect(
    judge: Judge,
    compare: Callable[[Candidate, Candidate], Verdict],
    candidates: Sequence[Candidate],
    likely: Collection[int],
) -> tuple[Move, Known]:
    def relate(anchor: int, index: int, move: Move, seen: Known) -> Outcome:
        _start(judge, candidates, move, seen, likely)
        verdict = compare(candidates[anchor], candidates[index])
        if blocked := verdict.blocked:
            if blocked.out_of_runs:
                return "stop"
            if blocked.candidate != candidates[index] or index == len(candidates) - 1:
                raise blocked.error()
            return "untestable"
        if verdict.relation == "unsure":
            return "unsure"
        return "agree" if verdict.agrees_for(judge.target) else "differ"

    return bisection.bisect(len(candidates), _telling(judge, candidates, relate), likely)


def _telling(
    judge: Judge, candidates: Sequence[Candidate], relate: Relate, by_nearness: bool = False
) -> Relate:
    """Tell the user what each newly run candidate is, and what is left of the range."""

    def told(anchor: int, index: int, move: Move, seen: Known) -> Outcome:
        is_new = not judge.oracle.has_finished(candidates[index], judge.experiment)
        outcome = relate(anchor, index, move, seen)
        if not (is_new and move.narrowing) or outcome == "stop":
            return outcome
        low = index if outcome == "agree" else move.narrowing.last_good
        high = index if outcome == "differ" else move.narrowing.first_bad
        good = "is good so far" if judge.experiment.steps else "is good"
        earlier = candidates[anchor].label
        if by_nearness and outcome == "agree":
            pair = candidates[anchor], candidates[index]
            sight = judge.try_evaluate(judge.symptom.at_first_sight, pair)
            good = f"is near {earlier}" if sight and sight.difference.exceeded else good
        words = {
            "agree": f"is like {earlier}" if anchor else good,
            "differ": f"differs from {earlier}" if anchor else "is bad",
            "unsure": "is too noisy to judge",
            "untestable": "can't be tested",
        }
        left = sum(n != index and n not in seen.untestable for n in range(low + 1, high))
        between = f"{left or 'None'} left between {candidates[low].label} and "
        log.info(
            "%s %s. %s%s.", candidates[index].label, words[outcome], between, candidates[high].label
        )
        return outcome

    return told


def _start(
    judge: Judge,
    candidates: Sequence[Candidate],
    move: Move,
    seen: Known,
    suspects: Collection[int] = (),
) -> None:
    """Start the run that is tried next, and get ready for those that may follow it."""
    oracle, experiment = judge.oracle, judge.experiment
    if not (move.compare and move.narrowing):
        return
    tried = candidates[move.compare[1]]
    if not oracle.has_begun(tried, experiment):
        passing(f"Trying {tried.label}")
    elif oracle.has_finished(tried, experiment):
        return
    oracle.begin([tried], experiment)
    futures = seen.with_relation(move.compare, "agree"), seen.with_relation(move.compare, "differ")
    moves = (next_move(len(candidates), future, suspects) for future in futures)
    likely = [candidates[m.compare[1]] for m in moves if m.compare and m.narrowing]
    oracle.anticipate(likely, experiment)
