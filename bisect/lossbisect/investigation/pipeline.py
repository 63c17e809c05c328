"""The stages of an investigation, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lossbisect.investigation.end_reader import EndReader
from lossbisect.investigation.finding import Finding, choose_answer
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces import Space
from lossbisect.investigation.spaces.commits import CommitRange
from lossbisect.investigation.spaces.packages import Packages
from lossbisect.investigation.stages.advise import Adviser
from lossbisect.investigation.stages.aligned import aligned_ends, not_among, with_hidden
from lossbisect.investigation.stages.attribute import attribute
from lossbisect.investigation.stages.behind_setting import ends_with_setting, with_masked
from lossbisect.investigation.stages.bisect import bisect, bisect_quickly
from lossbisect.investigation.stages.commits import guilty_commits, to_commits
from lossbisect.investigation.stages.conclude import (
    Conclusion,
    conclude_scan,
    conclude_search,
    note_what_was_held,
    with_shares,
)
from lossbisect.investigation.stages.confirm import against_the_good_end, confirm, with_undoing
from lossbisect.investigation.stages.ends import Ends, confirm_ends, run_ends
from lossbisect.investigation.stages.explain import Explainer
from lossbisect.investigation.stages.mend import Editor, unless_edits_differ
from lossbisect.investigation.stages.packages import guilty_packages
from lossbisect.investigation.stages.reduce import Reducer
from lossbisect.investigation.stages.walk import walk


@dataclass(frozen=True)
class Stages:
    """The later stages, set up as the user asked."""

    # It knows the repository, if there is one.
    reader: EndReader
    reduce: Reducer
    explain: Explainer
    advise: Adviser
    editor: Editor
    # Tells the user of an answer before the investigation is over.
    announce: Callable[[Finding], None]

    def foresee_search(self, judge: Judge, space: Space) -> None:
        """Tell the user about how many runs a search and its explanation will take."""
        each, later = judge.symptom.runs_per_candidate, self._runs_to_explain(changes=1)
        judge.oracle.expect(each * space.likely_runs(), later=each * later)

    def tell_of(self, judge: Judge, findings: Sequence[Finding]) -> None:
        """Give the confirmed answer, and about how many runs are left."""
        left = 0
        if (answer := choose_answer(findings, judge.target)) is not None:
            self.announce(findings[answer])
            left = self._runs_to_explain(max(1, sum(not found.is_rounding for found in findings)))
        judge.oracle.expect(judge.symptom.runs_per_candidate * left)

    def _runs_to_explain(self, changes: int) -> int:
        return changes * self.explain.likely_runs + self.advise.likely_runs


def investigate(space: Space, judge: Judge, stages: Stages) -> Conclusion:
    """What makes the space's two ends differ, why, and what to do about it."""
    stages.foresee_search(judge, space)
    ends = stages.reduce.guided(run_ends(space, judge, searching=True))
    guess = bisect_quickly(ends, stages.announce)
    ends = confirm_ends(ends, guess)
    findings = locate(ends, guess)
    if stages.editor.mend_the_untested(ends.judge, findings):
        ends = replace(ends, judge=replace(ends.judge))  # It remembers that they didn't run.
        findings = locate(ends)
    stages.tell_of(ends.judge, findings)
    explain = replace(stages.explain, tries_settings=stages.advise.enabled)
    findings = explain.each(ends.judge, findings)

    # Other random numbers can hide a change, so a second search has them aligned.
    if aligned := aligned_ends(ends, findings):
        stages.foresee_search(judge, space)
        hidden = not_among(findings, locate(aligned))
        findings = with_hidden(findings, aligned, stages.explain.each(aligned.judge, hidden))

    findings = against_the_good_end(ends.judge, ends.line.ends[0], findings)
    ends, minimal = stages.reduce(ends, findings)

    # With --repo, another search goes from the two releases to their commits.
    by_commit = to_commits(stages.reader, ends.judge, findings, stages.explain)
    advised = stages.advise(ends, findings, with_shares(ends.judge, ends.line, by_commit))

    # A change can also hide behind one that a setting undoes, so another search has that setting.
    if cured := ends_with_setting(ends, advised):
        masked = stages.explain.each(cured.judge, not_among(advised, locate(cured)))
        advised = with_masked(ends, advised, cured, masked)

    note_what_was_held(ends.judge, ends.line)
    return replace(conclude_search(ends, advised, guess), minimal=minimal)


def locate(ends: Ends, guess: Finding | None = None) -> list[Finding]:
    """Each change between the ends: bisected, confirmed, and charged to what makes it."""
    judge, space, line = ends.judge, ends.space, ends.line
    if not ends.differ:
        return []
    if isinstance(space, Packages):
        findings = guilty_packages(judge, space)
    elif isinstance(space, CommitRange):
        findings = guilty_commits(judge, space.commits, space.good, space.bad)
    else:
        confirmed = confirm(judge, line, bisect(judge, line, guess=guess))
        findings = [one for found in confirmed for one in attribute(judge, space, line, found)]
    return with_undoing(judge, [unless_edits_differ(judge, found) for found in findings])


def scan(space: Space, judge: Judge, stages: Stages) -> Conclusion:
    """Every change in the space, by running all of its candidates."""
    ends = run_ends(space, judge)
    line = ends.line if len(ends.line.candidates) > 2 or ends.verdict.blocked else space.listed()
    findings = with_undoing(ends.judge, walk(ends, line))
    findings = [
        found if found.is_rounding else stages.explain(ends.judge, found) for found in findings
    ]
    findings = to_commits(stages.reader, ends.judge, findings, stages.explain)
    note_what_was_held(ends.judge, line)
    return conclude_scan(ends.judge, line, findings)
