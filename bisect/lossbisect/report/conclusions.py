"""A conclusion in words: the result and the tables that every other part of the report reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.evidence import Evidence
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.stages.conclude import Conclusion
from lossbisect.report import headlines, minimal
from lossbisect.report.advice import advice_in_words
from lossbisect.report.sentences import sentence
from lossbisect.report.set_aside import for_the_record, left_out
from lossbisect.report.wording import patch_name
from lossbisect.result import Change, Outcome, Result
from lossbisect.symptoms.base import Symptom

# The experiment on the kind says all that these did.
_SUPERSEDED = ("decisive", "retyped", "remains", "no torch")


def outcome_of(
    conclusion: Conclusion, command: str, symptom: Symptom, message: str, notes: Sequence[str] = ()
) -> Outcome:
    set_aside = tuple(one for found in conclusion.findings for one in found.verdict.set_aside)
    next_step = headlines.next_step(conclusion) if command == "run" else ""
    notes = [*notes, next_step] if next_step else notes
    result = Result(
        command,
        conclusion.status,
        message,
        conclusion.exit_code,
        answer=conclusion.answer,
        main=conclusion.main,
        timeline=conclusion.timeline,
        notes=(*map(sentence, conclusion.remarks), *left_out(set_aside), *notes),
        set_aside=for_the_record(set_aside),
        symptom=symptom.name,
        shifts=conclusion.shifts,
        next_step=next_step,
    )
    if conclusion.minimal:
        result = replace(result, notes=(*result.notes, minimal.NOTE))
    changes: list[Change] = []
    tables = []
    for found in conclusion.findings:
        position = len(changes) if found.is_change else None
        if found.is_change:
            changes.append(_worded(found, symptom, patch_name(result, len(changes))))
        if found.table.curves:
            tables.append(replace(found.table, change=position))
    gradients = tuple(row for found in conclusion.findings for row in found.gradients)
    result = replace(result, changes=tuple(changes))
    return Outcome(result, tuple(tables), gradients, minimal=conclusion.minimal)


def _worded(found: Finding, symptom: Symptom, patch_file: str) -> Change:
    has_a_kind = found.change.kind not in ("rounding", "unknown")
    kept = (one for one in found.verdict.evidence if not (has_a_kind and one.claim in _SUPERSEDED))
    own, advice = ([_qualified(found, one) for one in of] for of in (found.evidence, found.advice))
    evidence = tuple(dict.fromkeys(map(sentence, (*kept, *own))))
    words = advice_in_words(advice, patch_file)
    effect = headlines.effect(found, symptom)
    return replace(
        found.change, symptom=symptom.name, evidence=evidence, advice=words, effect=effect
    )


def _qualified(found: Finding, evidence: Evidence) -> Evidence:
    """To take back a later change alone doesn't bring the good results back."""
    cures = ("restored", "lines restored", "patch", "setting")
    if not (found.change.after_another and evidence.claim in cures):
        return evidence
    aligned = " with the random streams aligned" if found.experiment.mode.align else ""
    how = f"takes this change back {{over}}{aligned}, and leaves the earlier ones"
    facts = {"how": how, "results": ""} if "results" in evidence.facts else {"how": how}
    return replace(evidence, facts=evidence.facts | facts)
