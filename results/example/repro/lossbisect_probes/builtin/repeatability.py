"""The experiments that tell noise, unseeded randomness and carried state apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

TEXT, TOKEN = "the text", "the one-token input"
OTHER_TEXTS = ("another text", "a shorter text")
OTHER_TOKENS = ("another token", "a third token")
_ROUNDS = 3
# How far a difference between histories must stand above the noise within one.
_ABOVE_NOISE = 10


@dataclass(frozen=True)
class Output:
    digest: str
    # Enough of the values to size a difference.
    sample: Sequence[float]
    drew_random_numbers: bool = False
    # Each module's name and the digest of its output, as they finished. Only when traced.
    modules: Sequence[tuple[str, str]] = ()


class Subject(Protocol):
    def call(self, name: str, *, reseed: bool, trace: bool) -> Output:
        """Run the model on the input of that name."""

    def reload(self) -> None:
        """Replace the model with a new one, made in the same way."""


@dataclass(frozen=True)
class Finding:
    verdict: str
    module: str | None
    detail: str


# For each repeated input, and each series of calls before it, its output in each round.
_Survey = dict[str, dict[tuple[str, ...], list[Output]]]


def examine(subject: Subject) -> Finding:
    survey = _survey(subject, _ROUNDS, reseed=False)
    if not _varies(survey):
        detail = "Each input gave the same logits bit for bit, whichever calls came before it."
        return Finding("repeatable", None, detail)
    reseed = any(each.drew_random_numbers for name in survey for each in _outputs(survey, name))
    if reseed:
        survey = _survey(subject, _ROUNDS, reseed=True)
        if not _varies(survey):
            detail = "Each call draws random numbers, and seeding before each makes calls agree."
            return Finding("unseeded", _first_module(subject, reseed=False), detail)
    # Hooks can hide a race or break a compiled graph, so they come after the evidence.
    carried = _depends_on_history(survey)
    module = _first_module(subject, reseed)
    carried = carried or _replays(subject, reseed)
    if carried:
        return Finding("carried state", module, carried)
    gap = max(_spread(_outputs(survey, name)) for name in survey)
    detail = f"Logits differ by about {gap:.2g} between calls, and neither seeds nor order say why."
    return Finding("noisy", module, detail)


def _survey(subject: Subject, rounds: int, reseed: bool, trace: bool = False) -> _Survey:
    survey: _Survey = {TEXT: {}, TOKEN: {}}
    for _, name in itertools.product(range(rounds), survey):
        for history in _histories(name):
            for earlier in history:
                subject.call(earlier, reseed=reseed, trace=False)
            output = subject.call(name, reseed=reseed, trace=trace)
            survey[name].setdefault(history, []).append(output)
    return survey


def _histories(name: str) -> Iterator[tuple[str, ...]]:
    """Each starts with a text, on which a leaking cache usually starts afresh."""
    for text in OTHER_TEXTS:
        yield (text,)
    for last in (*OTHER_TOKENS, name):
        yield (OTHER_TEXTS[0], last)


def _outputs(survey: _Survey, name: str) -> list[Output]:
    return list(itertools.chain(*survey[name].values()))


def _differ(outputs: Iterable[Output]) -> bool:
    return len({output.digest for output in outputs}) > 1


def _varies(survey: _Survey) -> bool:
    return any(_differ(_outputs(survey, name)) for name in survey)


def _spread(outputs: Iterable[Output]) -> float:
    columns: Iterable[tuple[float, ...]] = zip(*(each.sample for each in outputs))
    return max(max(values) - min(values) for values in columns)


def _depends_on_history(survey: _Survey) -> str | None:
    for name, histories in survey.items():
        noisy = [_spread(rounds) for rounds in histories.values() if _differ(rounds)]
        for one, other in itertools.combinations(histories, 2):
            pair = [histories[one][0], histories[other][0]]
            if _differ(pair) and (not noisy or _spread(pair) > _ABOVE_NOISE * max(noisy)):
                return (
                    f"The logits of {name} depend on the calls before it: after "
                    f"{' and then '.join(one)} they differ by about {_spread(pair):.2g} from "
                    f"those after {' and then '.join(other)}, in every round."
                )
    return None


def _replays(subject: Subject, reseed: bool) -> str | None:
    """State that no input resets looks like noise, until a new model retraces it exactly."""
    surveys = []
    for _ in range(2):
        subject.reload()
        surveys.append(_survey(subject, 1, reseed))
    one, other = ([o.digest for name in each for o in _outputs(each, name)] for each in surveys)
    if one != other or not _varies(surveys[0]):
        return None
    return "The logits drift from call to call, and a new model drifts in exactly the same way."


def _first_module(subject: Subject, reseed: bool) -> str | None:
    survey = _survey(subject, 2, reseed, trace=True)
    differences = []
    for name in survey:
        first, *others = (output.modules for output in _outputs(survey, name))
        for other in others:
            differences += [(at, a[0]) for at, (a, b) in enumerate(zip(first, other)) if a != b][:1]
    return min(differences)[1] if differences else None
