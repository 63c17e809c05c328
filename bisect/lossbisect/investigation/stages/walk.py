"""In place of a bisection: every candidate of a line, each against the one before."""

from __future__ import annotations

from lossbisect.comparison.verdict import Verdict
from lossbisect.environments.model import Candidate
from lossbisect.evidence import shown
from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.spaces import Line
from lossbisect.investigation.stages.attribute import attribute
from lossbisect.investigation.stages.ends import Ends


def walk(ends: Ends, line: Line) -> list[Finding]:
    """The changes, and each part of the line that is left undecided."""
    judge, findings = ends.judge, list[Finding]()
    previous, skipped = line.candidates[0], list[str]()

    def since_previous(candidate: Candidate, verdict: Verdict) -> Finding:
        return finding(previous, candidate, verdict, judge.experiment, line.package, skipped)

    if ends.verdict.blocked:
        return [since_previous(line.ends[1], ends.verdict)]
    # Every run first, so that neighbours with equal numbers vouch for each other's.
    judge.oracle.observe(line.candidates, judge.experiment)
    for candidate in line.candidates[1:]:
        verdict = judge.compare(previous, candidate)
        verdict = judge.compare_fresh(previous, candidate) if verdict.differs else verdict
        if verdict.blocked and verdict.blocked.out_of_runs:
            return [*findings, since_previous(line.ends[1], verdict)]
        if verdict.blocked:
            skipped.append(candidate.label)
            continue
        if verdict.differs:
            found = since_previous(candidate, verdict)
            findings += attribute(judge.targeting(verdict), ends.space, line, found)
        elif verdict.is_open:
            findings.append(since_previous(candidate, verdict))
        previous, skipped = candidate, []
    # "No change" rests on every run.
    quiet = all(found.is_rounding for found in findings)
    if quiet and (blocked := judge.oracle.reproduce(line.candidates, judge.experiment)):
        stale = finding(*line.ends, blocked.verdict, judge.experiment, line.package)
        findings.append(stale.adding(shown("not reproduced")))
    return findings
