"""The answer of a search or a scan, its cause, and the notes that go with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lossbisect.evidence import Claim
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.stages.conclude import Conclusion
from lossbisect.quoting import quoted
from lossbisect.report.sentences import sentence
from lossbisect.report.set_aside import was_and_now
from lossbisect.report.wording import share_of_gap, short, swapped
from lossbisect.result import Change
from lossbisect.runs.journal import PRINTED
from lossbisect.symptoms.base import Symptom

# A message, and its notes.
Words = tuple[str, list[str]]

_LESS_NOISE = (
    "Seed every generator and add --deterministic, or run on the CPU. "
    "`lossbisect repeat` shows where the noise enters, and --rtol says what is close enough."
)
_NARROW_DOWN = (
    "To narrow it down, get the untested ones to run: hold other versions beside them with --with "
    "or --python, or have the script avoid what fails."
)
_OTHER_CONDITIONS = (
    "If you did see a change, run this as you ran it then: on the same device, in the same dtype, "
    "and with both whole environments as --good and --bad."
)
_RETYPED: tuple[Claim, ...] = ("other dtype", "retyped", "dtype changed")
# Evidence that the cause lies, or may lie, outside the package's own code.
_ELSEWHERE: tuple[Claim, ...] = (
    "may be the edit",
    "other devices",
    "dependencies guilty",
    "stack guilty",
    "no shared stack",
    "packages together",
)
_KINDS = {
    "behaviour": "It computes something different.",
    "precision": "The mathematics is the same, in another precision.",
    "rng": "The same computation gets other random numbers.",
    "rounding": "Only rounding differs: the mathematics and the dtypes are the same.",
}


def of_guess(guess: Finding) -> str:
    """The line that is printed as soon as two neighbours have run and differ."""
    change = guess.change
    before = "after" if change.after_another else "last good:"
    return (
        f"First bad release: {_subject(change)} {change.first_bad} "
        f"({before} {change.last_good}), going by {_extent(guess)}. Checking that now."
    )


def of_search(conclusion: Conclusion, symptom: Symptom) -> Words:
    message, notes = (_of_changes if conclusion.changes else _of_ends)(conclusion, symptom)
    if guess := conclusion.corrects:
        message += (
            f" This corrects the earlier line, which took {_subject(guess.change)} "
            f"{guess.change.first_bad} for the first, going by {_extent(guess)}."
        )
    if conclusion.changes:
        message = "\n".join([message, *_cause(_leading(conclusion), symptom)])
    return message, notes


def next_step(conclusion: Conclusion) -> str:
    """For a search that names nothing. Empty where no step is known to help."""
    found = _leading(conclusion) if conclusion.changes else conclusion.findings[0]
    if conclusion.status == "inconclusive":
        return _LESS_NOISE if found.verdict.noisy else ""
    if conclusion.status == "ambiguous":
        return _NARROW_DOWN if found.blames_its_package else ""
    if conclusion.status != "no-change":
        return ""
    if not conclusion.timeline:
        return _OTHER_CONDITIONS
    return (
        f"{_OTHER_CONDITIONS} A change may also come and go between releases: `lossbisect scan "
        f"--from {found.good.label} --to {found.bad.label}`, with your other options, tries each."
    )


def effect(found: Finding, symptom: Symptom) -> str:
    differing = found.verdict.differing
    return was_and_now(differing) if differing else symptom.description(found.change)


def of_scan(conclusion: Conclusion, symptom: Symptom) -> Words:
    real = [found.change for found in conclusion.changes if not found.is_rounding]
    rounding = len(conclusion.changes) - len(real)
    span = f"{conclusion.timeline[0].label} to {conclusion.timeline[-1].label}"
    places = dict.fromkeys(
        (f"{c.last_good} to {c.first_bad}" if c.untested else c.first_bad)
        + (f" (undoes {c.undoes})" if c.undoes else "")
        for c in real
    )
    words = [f"No change{' beyond rounding' if rounding else ''} was found from {span}."]
    undecided = [f for f in conclusion.findings if f.verdict.is_open and not f.is_change]
    if undecided and not real:
        words = [f"No definite answer for {span}."]
    if real:
        words = [f"From {span}, {symptom.what_changes(real[0])} at {', '.join(places)}."]
    if real and rounding:
        words.append(f"Rounding alone changes at {rounding} more.")
    if any(change.untested for change in real):
        words.append("Releases that can't be tested hide where exactly.")
    if unsettled := [found.change.first_bad for found in conclusion.changes if not found.settled]:
        words.append(f"What makes the change at {', '.join(unsettled)} is open.")
    if undecided:
        words.append("Part of the range is undecided.")
    return " ".join(words), [f"{f.good.label} to {f.bad.label}: {why(f)}" for f in undecided]


def of_change(found: Finding, symptom: Symptom, which: str = "First") -> str:
    change = found.change
    name, good, bad = _subject(change), short(change.last_good), short(change.first_bad)
    what = symptom.what_changes(change)
    if found.status != "found":
        reason = (
            "couldn't be tested"
            if found.status == "ambiguous"
            else "can't be called good or bad yet"
        )
        between = f": {_span(change.untested)} {reason}" if change.untested else ""
        return f"No definite answer. {what.capitalize()} between {name} {good} and {bad}{between}."
    first = f"The cause is {name}: {what} from {good} to {bad}"
    if change.commit == change.first_bad:
        first = f"{which} bad commit: {name} {bad}"
    elif found.blames_its_package:
        yanked = ", which is yanked" if found.bad.yanked else ""
        first = f"{which} bad release: {name} {bad}{yanked} ({_before(change)})"
    steps = found.experiment.steps
    return f"{first}, over the first {steps} steps only." if steps else f"{first}."


def why(found: Finding) -> str:
    """The evidence on two that aren't reported as a change."""
    sentences = " ".join(map(sentence, (*found.verdict.evidence, *found.evidence)))
    blocked = found.verdict.blocked
    return sentences or (f"Not compared, because {blocked.failure.cause}." if blocked else "")


def stopped(step: int) -> str:
    return f"Runs were stopped after step {step}. --full runs them whole."


def how_to_go_on(symptom: Symptom) -> str:
    if symptom.reuses_stored_runs:
        return "The same command again carries on from here."
    return "Time and memory are measured anew each time, so the same command starts again."


def how_to_get_further(symptom: Symptom) -> str:
    """The same limit might be spent on repeating the runs that the answer rests on."""
    if symptom.reuses_stored_runs:
        return "With a larger limit, the command carries on from here."
    return "Give a larger limit. Time and memory are measured anew, so the search starts again."


def _leading(conclusion: Conclusion) -> Finding:
    assert conclusion.answer is not None
    answer = conclusion.changes[conclusion.answer]
    main = answer if conclusion.main is None else conclusion.changes[conclusion.main]
    return answer if main.is_rounding else main


def _of_changes(conclusion: Conclusion, symptom: Symptom) -> Words:
    assert conclusion.answer is not None
    answer, main = conclusion.changes[conclusion.answer], _leading(conclusion)
    words = [of_change(main, symptom, "First" if main is answer else "Main")]
    words += map(str.strip, effect(main, symptom).split("\n"))
    if main is not answer:
        changes, first = [found.change for found in conclusion.changes], answer.change
        largest, least = (share_of_gap(one, changes) for one in (main.change, first))
        gone = "" if answer.stands else ", and is gone by the bad end"
        metric = (conclusion.shared_metric or "").removeprefix(PRINTED)
        where = f" in {quoted(metric)}" if len(conclusion.shifts) > 1 else ""
        words += [
            largest and f"It makes {largest} of the gap{where}.",
            f"The first change is at {_subject(first)} {short(first.first_bad)} "
            f"({_before(first)}){f', and makes {least}' if least else gone}.",
        ]
        if answer.status != "found":
            doubts = (sentence(one) for one in answer.evidence if one.claim in _ELSEWHERE)
            words += ["What makes that first change is open.", *doubts]
    undone = next((one.facts for one in main.advice if one.claim == "undone"), {})
    if undone.get("results") == "changed":
        words.append(f"{undone['release']} no longer has it, but gives other results.")
    elif main.change.undone_in:
        verb = "takes that back" if main.change.after_another and not main.stands else "undoes it"
        words.append(f"{main.change.undone_in} {verb}.")
    if nearer := [short(f.change.first_bad) for f in conclusion.changes if _eases(f)]:
        words.append(f"The results change again at {_span(nearer)}, to nearer the good end's.")
    notes = [stopped(answer.experiment.steps)] if answer.experiment.steps else []
    return " ".join(filter(None, words)), notes


def _of_ends(conclusion: Conclusion, symptom: Symptom) -> Words:
    """For ends between which nothing was found."""
    ends = conclusion.findings[0]
    good, bad, verdict = ends.good.label, ends.bad.label, ends.verdict
    if verdict.blocked:
        return f"{verdict.blocked.failure.cause} before {good} and {bad} could be told apart.", []
    if conclusion.status == "inconclusive":
        return f"No definite answer for {good} and {bad}. {why(ends)}".strip(), []
    return symptom.no_change(good, bad, verdict), list(map(sentence, verdict.evidence))


def _cause(found: Finding, symptom: Symptom) -> Iterator[str]:
    change, place = found.change, found.change.location
    shown = {one.claim: one for one in (*found.verdict.evidence, *found.evidence)}
    if commit := change.commit_details:
        yield f"Commit {commit.hash[:10]}: {commit.subject.rstrip('.')}."
    retyped = [shown[claim].facts["change"] for claim in _RETYPED if claim in shown]
    if retyped:
        yield f"A dtype changed: {retyped[0]}."
    if change.kind == "rng" and place and place.what == "initial weights":
        name = quoted(place.name)
        yield f"The computation is the same, but {name} starts from other random weights."
    elif change.kind in _KINDS:
        yield _KINDS[change.kind]
    if "seeds apart" in shown:
        yield "The difference holds across seeds."
    elif change.kind == "rng" and "seeds alike" in shown:
        yield "Other seeds show no difference in the results."
    elif change.kind == "rng":
        yield "That may be mere chance: --seeds 5 shows whether the results are worse."
    failure = found.verdict.failure
    frames = failure.origin.frames if failure and failure.origin else ()
    if frames:
        own = [frame for frame in frames[1:] if frame.own and not frames[0].own]
        reached = f", reached from your {quoted(own[0])}" if own else ""
        yield f"It fails at {quoted(frames[0])}{reached}."
    if change.functions:
        names = [quoted(name.partition("::")[2]) for name in change.functions]
        which = ", ".join(names) if len(names) <= 6 else f"{len(names)} definitions"
        yield f"{swapped(change, which, symptom.restoring(change))}."
    elif found.proof:
        yield sentence(found.proof.evidence)
    yield from (sentence(shown[claim]) for claim in _ELSEWHERE if claim in shown)


def _before(change: Change) -> str:
    name = short(change.last_good)
    return (
        f"after {name}, which isn't good either" if change.after_another else f"last good: {name}"
    )


def _eases(found: Finding) -> bool:
    return found.mends and found.stands and not found.is_rounding


def _extent(guess: Finding) -> str:
    steps = guess.experiment.steps
    return f"one run of each, to step {steps}" if steps else "one whole run of each"


def _subject(change: Change) -> str:
    return " and ".join(change.packages) if len(change.packages) <= 3 else "several packages"


def _span(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 6 else f"{names[0]} to {names[-1]} ({len(names)})"
