"""The answer of `compare` and of `repeat` in a sentence or two, and the notes that go with it."""

from __future__ import annotations

import itertools
from collections.abc import Collection

from lossbisect.comparison.metrics import DEVICE, TEXT
from lossbisect.environments.model import Setting, named
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.stages.conclude import Conclusion
from lossbisect.quoting import quoted
from lossbisect.report.headlines import Words, stopped, why
from lossbisect.report.sentences import sentence

MAY_BE_IGNORED = "A probe that ignores an argument agrees with itself too: check that it reads it."


def of_comparison(conclusion: Conclusion) -> Words:
    """Each finding is one pair under one condition."""
    findings = conclusion.findings
    reference = findings[0].change.last_good
    diverged, broken, unsure = (
        [found for found in findings if _state(found) == state]
        for state in ("diverged", "can't run", "no definite answer")
    )
    agreed = [found for found in findings if found.verdict.agrees]
    notes = [stopped(found.experiment.steps) for found in diverged if found.experiment.steps]
    notes += [f"{_name(found)}: {_state(found)}: {_detail(found)}." for found in findings]
    has = "have" if len(unsure) > 1 else "has"
    open_ends = [
        f"{_name(group[0])}{f' and {len(group) - 1} more' if group[1:] else ''} {what}: "
        f"{_detail(group[0])}."
        for group, what in ((broken, "can't run here"), (unsure, f"{has} no definite answer"))
        if group
    ]
    if diverged:
        sides = list(dict.fromkeys(found.change.first_bad for found in diverged))
        detail = f" ({_detail(diverged[0])})" if len(diverged) == 1 else ""
        words = [f"Diverged from {reference}: {'; '.join(sides)}{detail}."]
        for side in sides if findings[0].condition else ():
            conditions = (
                [found.condition for found in group if found.change.first_bad == side]
                for group in (diverged, agreed)
            )
            whose = f" of {side}" if len(sides) > 1 else ""
            words.append(f"The divergence{whose} {needed(*conditions)}.")
        return " ".join([*words, *open_ends]), notes
    if open_ends:
        rest = [f"The rest agree with {reference}."] if agreed else []
        return " ".join([*open_ends, *rest]), notes
    others = "; ".join(dict.fromkeys(found.change.first_bad for found in findings))
    how = ", rounding aside" if conclusion.changes else ""
    if any(map(_is_in_another_dtype, findings)):
        how = ", within each dtype's own error"
    under = ", under every condition" if findings[0].condition else ""
    return f"Same as {reference}{how}{under}: {others}.", notes


def of_repeats(conclusion: Conclusion) -> Words:
    (found,) = conclusion.findings
    if found.verdict.is_open:
        return f"No definite answer. {why(found)}", []
    if not found.is_change:
        return why(found), []
    # The last piece of evidence is what holds between processes.
    words = list(map(sentence, found.verdict.evidence[:-1]))
    if place := found.change.location:
        name = f" of {quoted(place.name)}" if place.name else ""
        words.append(f"It first shows in the {place.what}{name}.")
    return " ".join(words), []


def of_logs(conclusion: Conclusion) -> Words:
    (found,) = conclusion.findings
    good, bad, change = found.good.label, found.bad.label, found.change
    if found.verdict.is_open:
        return f"No definite answer for {good} and {bad}. {why(found)}", []
    if found.verdict.agrees:
        how = "differ only by rounding." if found.is_rounding else why(found)
        return f"Same: {good} and {bad} {how}", []
    limit = "Nothing was run, so rounding wasn't measured. --rtol says what is close enough."
    message = (
        f"Diverged: {bad} leaves {good} at step {change.first_step}, in {quoted(change.metric)}."
    )
    return message, [limit] if found.verdict.against == "nothing" else []


def _name(found: Finding) -> str:
    return found.change.first_bad + (f" under {named(found.condition)}" if found.condition else "")


def _is_in_another_dtype(found: Finding) -> bool:
    """Within the tolerance, but by more than rounding."""
    return found.verdict.relation == "rounding" and not found.is_change


def _state(found: Finding) -> str:
    verdict = found.verdict
    if verdict.blocked and not verdict.blocked.out_of_runs:
        return "can't run"
    if verdict.is_open:
        return "no definite answer"
    return "within its dtype's error" if _is_in_another_dtype(found) else verdict.relation


def _detail(found: Finding) -> str:
    """The verdict's grounds in a few words."""
    verdict, change = found.verdict, found.change
    if blocked := verdict.blocked:
        at_fault = blocked.candidate == found.bad or blocked.out_of_runs
        culprit = "" if at_fault else f"{blocked.candidate.label}: "
        detail = f"{culprit}{blocked.failure.cause.rstrip('.')}. {blocked.failure.hint}"
    elif found.gist:
        detail = sentence(found.gist)
    elif verdict.relation != "diverged":
        count = change.steps_compared
        detail = why(found) or f"{count:,} step{'s' * (count != 1)} compared"
    elif verdict.ratio or verdict.failure or change.metric in (TEXT, DEVICE):
        detail = sentence(verdict.evidence[0])
    else:
        detail = f"{quoted(change.metric)} from step {change.first_step}"
    return detail.strip().rstrip(".")


def needed(diverged: Collection[Setting], agreed: Collection[Setting]) -> str:
    """What a divergence needs, as the end of a sentence. Untested conditions prove nothing."""
    if not agreed:
        return "shows under every condition that gave an answer"
    seen: dict[str, dict[str, None]] = {}
    for name, value in itertools.chain(*diverged):
        seen.setdefault(name, {})[value] = None
    # For each condition that agrees, the names whose values never come with the divergence.
    excuses = [{name for name, value in one if value not in seen[name]} for one in agreed]
    if not all(excuses):
        return f"shows only under {' and under '.join(map(named, diverged))}"
    vital = [name for name in seen if any(name in excuse for excuse in excuses)]
    needs = " and ".join(f"{name}={' or '.join(seen[name])}" for name in vital)
    idle = [name for name in seen if name not in vital and len(seen[name]) > 1]
    return f"needs {needs}" + (f", whatever the {' or '.join(idle)}" if idle else "")
