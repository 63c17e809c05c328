"""Carrying a change on from two releases to the commits that make it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from lossbisect.errors import Breach, LossbisectError
from lossbisect.investigation.ends import Ends
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.investigation.spaces.commits import Commits, inside


def to_commits(
    ends: Ends,
    judge: Judge,
    findings: Sequence[Finding],
    answer: int | None,
    explain: Callable[[Judge, Finding], Finding],
) -> list[Finding]:
    """With --repo, the answer and its package's other real changes go on to their commits."""
    if answer is None or not ends.source or judge.oracle.halted:
        return list(findings)
    refined = []
    for position, found in enumerate(findings):
        results = [found]
        wanted = position == answer or not found.is_rounding
        own = found.change.packages == findings[answer].change.packages and found.blames_its_package
        if found.stack and wanted and own and found.status == "found":
            try:
                results = _between_tags(ends, replace(judge, experiment=found.experiment), found)
            except Breach:
                raise
            except LossbisectError as error:  # The release is still the answer.
                cause = error.message.partition("\n")[0].rstrip(".")
                ends.catalog.note(f"The search for the commit stopped: {cause}.")
        refined += [explain(judge, each) for each in results] if len(results) > 1 else results
    return refined


def _between_tags(ends: Ends, judge: Judge, found: Finding) -> list[Finding]:
    """A change between releases, as the commits that make it. Falls back on the releases."""
    assert found.stack
    change, note, (package,) = found.change, ends.catalog.note, found.change.packages
    stack = found.stack.holding(found.bad.environment())
    commits = Commits(ends.catalog.builder, ends.repository(package), package, stack)
    tags = []
    for version in (change.last_good, change.first_bad):
        if (tag := commits.repository.tag_of(package, version)) is None:
            note(f"The repository has no tag for {version}. Give the revisions as git:REV.")
            return [found]
        tags.append(tag)
    files = {name.partition("::")[0] for name in (*change.functions, *change.suspects[:3])}
    by_commit = commits.search(judge.seeking(found.verdict), tags[0], tags[1], files)
    if isinstance(by_commit, Blocked):
        raise by_commit.error()
    if narrowed := inside(found, by_commit):
        return narrowed
    note("The two tags give the same numbers, so the wheels differ from the repository.")
    return [found]
