"""The answer and the advice of a published outcome, in words made from its fields alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from lossbisect.quoting import listed, quoted
from lossbisect.report import columns, size, wording
from lossbisect.result import Change, Outcome, Status

_VERDICTS: dict[Status, str] = {
    "found": "A change was found",
    "no-change": "No change for the worse was found",
    "same": "The sides agree, within the tolerance",
    "diverged": "The sides diverge",
    "error": "It ended with an error",
}


def answer(public: Outcome) -> str:
    result = public.result
    verdict = _VERDICTS.get(result.status, "No definite answer")
    if (lead := size.leading_change(result)) is None:
        titles = map(wording.change_title, result.changes)
        pairs = list(titles) or list(map(columns.pair_name, public.tables))
        return f"{verdict}: {listed(pairs)}." if pairs else f"{verdict}."
    change = result.changes[lead]
    words = [f"{verdict}: {wording.change_title(change)}.", *_cause(change)]
    if result.status == "found":
        words[0] = (
            f"The same script gives another result on {listed(change.packages)} "
            f"{change.first_bad} than on {change.last_good}."
        )
    if result.answer is not None and lead != result.answer:
        first = wording.change_title(result.changes[result.answer])
        words.append(f"That is the main one of several changes. The first is {first}.")
    return " ".join(words)


def _cause(change: Change) -> Iterator[str]:
    if commit := change.commit_details:
        yield f"Commit {commit.hash[:10]}: {commit.subject.rstrip('.')}."
    if change.failure:
        yield f"It fails with {change.failure}."
    elif change.ratio and change.ratio_interval:
        low, high = change.ratio_interval
        interval = f"95% interval {low:.2f} to {high:.2f}"
        yield f"It takes {change.ratio:.2f} times the {change.symptom} ({interval})."
    elif change.kind != "unknown":
        yield f"It is {wording.KINDS[change.kind]}."
    if change.functions:
        names = [quoted(name.partition("::")[2]) for name in change.functions]
        yield wording.swapped(change, listed(names, 6), "undoes it") + "."


def with_advice(change: Change) -> Change:
    did = "took this change back" if change.after_another else "brought the good result back"
    advice = [
        change.pin and f"The requirement {quoted(change.pin)} avoids the change.",
        change.setting and f"Setting {quoted(change.setting)} {did}.",
        change.patch and f"fix.patch {did}, on this script.",
    ]
    return replace(change, advice=(*filter(None, advice), *change.advice))
