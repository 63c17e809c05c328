"""In place of a bisection: every candidate of a line, each against the one before."""

from __future__ import annotations

from lossbisect.investigation.finding import Finding, finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.spaces import Line, Space
from lossbisect.report.headlines import CARRIES_ON
from lossbisect.report.sentences import sentence


def walk(judge: Judge, space: Space, line: Line) -> tuple[list[Finding], list[str]]:
    """The changes, and a sentence for each part of the line that is left undecided."""
    findings: list[Finding] = []
    doubts: list[str] = []
    previous, skipped = line.candidates[0], list[str]()
    # Every run first, so that neighbours with equal numbers vouch for each other's.
    judge.oracle.observe(line.candidates, judge.experiment)
    for candidate in line.candidates[1:]:
        verdict = judge.compare(previous, candidate)
        if not isinstance(verdict, Blocked) and verdict.relation in ("diverged", "rounding"):
            verdict = judge.confirm(previous, candidate)
        if isinstance(verdict, Blocked):
            if verdict.spent:
                return findings, [
                    *doubts,
                    f"Not run beyond {previous.label}. {CARRIES_ON}",
                ]
            skipped.append(candidate.label)
            continue
        if verdict.relation == "unsure":
            why = " ".join(map(sentence, verdict.evidence))
            doubts.append(f"{previous.label} to {candidate.label}: {why}")
        elif verdict.relation != "same":
            found = finding(previous, candidate, verdict, judge.experiment, line.package, skipped)
            findings += space.refine(judge.seeking(verdict), line, found)
        previous, skipped = candidate, []
    # "No change" rests on every run.
    quiet = not doubts and all(found.is_rounding for found in findings)
    if quiet and judge.oracle.reproduce(line.candidates, judge.experiment):
        doubts.append("--max-runs was spent before the stored runs were all reproduced. Raise it.")
    return findings, doubts
