"""Confirming a boundary: its two sides face to face, on runs made in this invocation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lossbisect.environments.model import Candidate
from lossbisect.evidence import shown
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Line
from lossbisect.investigation.stages.bisect import Suspect
from lossbisect.search.bisection import Boundary


def confirm(judge: Judge, line: Line, suspects: Sequence[Suspect]) -> list[Finding]:
    findings = []
    for suspect in suspects:
        found = _face_to_face(judge, line, suspect.boundary, suspect.anchor)
        found = found if suspect.narrowed else replace(found, settled=False)
        findings.append(
            found.adding(shown("more in the noise")) if suspect.noise_follows else found
        )
    return findings


def _face_to_face(judge: Judge, line: Line, boundary: Boundary, anchor: int) -> Finding:
    """The bisection compared each side with the anchor. An accusation needs them side by side."""
    candidates, package = line.candidates, line.package
    good, bad = candidates[boundary.last_good], candidates[boundary.first_bad]
    untested = [candidates[index].label for index in boundary.untested]
    verdict = judge.compare_fresh(good, bad)
    if verdict.differs:
        return finding(good, bad, verdict, judge.experiment, package, untested)
    from_anchor = judge.quick_compare(candidates[anchor], bad)
    found = finding(candidates[anchor], bad, from_anchor, judge.experiment, package, untested)
    if verdict.blocked:
        why = verdict.blocked.leaving_open("The boundary")
        return replace(found, settled=False).changed(last_good=good.label).adding(why)
    if verdict.relation == "same" and from_anchor.against == "tolerance" and not from_anchor.noisy:
        drift = shown("drift", since=candidates[anchor].label)
        return found.changed(last_good=good.label).adding(drift)
    between = tuple(candidate.label for candidate in candidates[anchor + 1 : boundary.first_bad])
    return replace(found, settled=False).changed(untested=between)


def with_undoing(judge: Judge, findings: Sequence[Finding]) -> list[Finding]:
    """Mark each change whose old numbers a later one brings back."""
    marked = list(findings)
    real = [n for n, found in enumerate(findings) if found.is_change and not found.is_rounding]
    for position, later in enumerate(real):
        for earlier in reversed(real[:position]):
            if judge.agree(findings[earlier].good, findings[later].bad):
                undoer, undone = (marked[n].change.first_bad for n in (later, earlier))
                marked[later] = marked[later].changed(undoes=undone)
                if marked[earlier].change.undone_in is None:
                    marked[earlier] = marked[earlier].changed(undone_in=undoer)
                for between in range(earlier, later + 1):
                    marked[between] = replace(marked[between], stands=False)
                break
    return marked


def against_the_good_end(
    judge: Judge, end: Candidate, findings: Sequence[Finding]
) -> list[Finding]:
    """A boundary shows only that its sides differ. Mark those whose first side isn't good."""
    marked: list[Finding] = []
    for found in findings:
        follows = any(one.is_change and not one.is_rounding for one in marked)
        doubtful = found.is_change and found.good != end and not judge.agree(end, found.good)
        # With no change before it, a quick comparison isn't enough to deny that it is good.
        if doubtful and (follows or judge.compare(end, found.good).relation == "diverged"):
            gaps = judge.try_evaluate(judge.symptom.gaps, (end, found.good, found.bad))
            nearer = bool(gaps and gaps.after < gaps.before) or judge.agree(end, found.bad)
            found = replace(found, mends=nearer).changed(after_another=True)
        marked.append(replace(found, mends=True) if found.verdict.better else found)
    return marked
