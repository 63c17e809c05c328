"""From two releases or revisions down to the commits that make a change."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from lossbisect.candidates.history import (
    changed_files,
    cherry_picked_from,
    inside_merge,
    path_between,
)
from lossbisect.errors import Breach, LossbisectError, Untestable
from lossbisect.evidence import Evidence, shown
from lossbisect.investigation.end_reader import EndReader
from lossbisect.investigation.finding import Finding, choose_answer, finding, obstacle_in
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.spaces.commits import Commits, hash_of
from lossbisect.investigation.stages.bisect import bisect
from lossbisect.investigation.stages.confirm import confirm
from lossbisect.progress import log


def to_commits(
    reader: EndReader,
    judge: Judge,
    findings: Sequence[Finding],
    explain: Callable[[Judge, Finding], Finding],
) -> list[Finding]:
    """With --repo, the answer and its package's other real changes go on to their commits."""
    answer = choose_answer(findings, judge.target)
    if answer is None or not reader.source or judge.oracle.halted:
        return list(findings)
    refined = []
    for position, found in enumerate(findings):
        results = [found]
        wanted = position == answer or not found.is_rounding
        own = found.change.packages == findings[answer].change.packages and found.blames_its_package
        if found.stack and wanted and own and found.status == "found":
            try:
                results = _between_tags(reader, judge.running(found.experiment), found)
            except Breach:
                raise
            except LossbisectError as error:  # The release is still the answer.
                cause = error.message.partition("\n")[0].rstrip(".")
                reader.catalog.note(f"The search for the commit stopped: {cause}.")
        refined += [explain(judge, each) for each in results] if len(results) > 1 else results
    return refined


def _between_tags(reader: EndReader, judge: Judge, found: Finding) -> list[Finding]:
    """A change between releases, as the commits that make it. Falls back on the releases."""
    assert found.stack
    change, note, (package,) = found.change, reader.catalog.note, found.change.packages
    stack = found.stack.holding(found.bad.environment())
    commits = Commits(reader.catalog.builder, reader.repository(package), package, stack)
    tags = []
    for version in (change.last_good, change.first_bad):
        if (tag := commits.repository.tag_of(package, version)) is None:
            note(f"The repository has no tag for {version}. Give the revisions as git:REV.")
            return [found]
        tags.append(tag)
    files = {name.partition("::")[0] for name in (*change.functions, *change.suspects[:3])}
    by_commit = guilty_commits(judge.targeting(found.verdict), commits, tags[0], tags[1], files)
    if blocked := obstacle_in(by_commit):
        raise blocked.error()
    if narrowed := inside(found, by_commit):
        return narrowed
    note("The two tags give the same numbers, so the wheels differ from the repository.")
    return [found]


def guilty_commits(
    judge: Judge, commits: Commits, good: str, bad: str, files: Collection[str] = ()
) -> list[Finding]:
    """The commits that make a change. Those that touch `files` are tried first."""
    path = list(path_between(commits.repository, good, bad))
    # A release branch's own commits are beside the point if its fork gives the same numbers.
    fork = commits.fork_in(path)
    if fork and judge.agree(commits.candidate(good), commits.candidate(path[fork])):
        path = path[fork:]
    return _along(judge, commits, path, files)


def _along(
    judge: Judge, commits: Commits, path: Sequence[str], files: Collection[str]
) -> list[Finding]:
    kept = commits.worth_trying(path)
    log.info("%d of %d commits can change what is installed", len(kept) - 1, len(path) - 1)
    wanted = {commits.layers.repository_path(file) for file in files}
    touched = changed_files(commits.repository, kept) if wanted else {}
    likely = [n for n, commit in enumerate(kept) if wanted & set(touched.get(commit, ()))]
    line = commits.line(kept)
    findings = confirm(judge, line, bisect(judge, line, likely))
    return [
        one for found in findings for one in against_its_parent(judge, commits, found, path, files)
    ]


def against_its_parent(
    judge: Judge, commits: Commits, found: Finding, path: Sequence[str], files: Collection[str] = ()
) -> list[Finding]:
    """Run the commit against its own parent, and search inside it if it is a merge."""
    good, bad = hash_of(found.good), hash_of(found.bad)
    if found.change.untested or not found.settled:
        return [found.changed(last_good=good, first_bad=bad)]
    before = path[path.index(bad) - 1]
    if before != good:
        pair = commits.candidate(before), commits.candidate(bad)
        verdict = judge.compare_fresh(*pair)
        if not verdict.differs:
            untested = tuple(commit[:10] for commit in path[path.index(good) + 1 : path.index(bad)])
            return [found.changed(last_good=good, first_bad=bad, untested=untested)]
        found = finding(*pair, verdict, found.experiment, commits.package)
    found = found.changed(last_good=before, first_bad=bad)
    if not commits.is_parent(before, bad):
        return [_naming(commits, found, before).adding(shown("own branch", commit=before))]
    parents = commits.repository.parents(bad)
    if len(parents) < 2 or before != parents[0]:
        return [_naming(commits, found, bad)]
    log.info("%s is a merge. Looking inside it", bad[:10])
    merged = list(inside_merge(commits.repository, bad))
    # The way back to the fork undoes the main line's commits, which aren't accused.
    branch = merged[commits.fork_in(merged) : -1]
    if len(branch) < 2 or judge.agree(*map(commits.candidate, (branch[0], branch[-1]))):
        return [_naming(commits, found.adding(shown("takes the merge")), bad)]
    with contextlib.suppress(Untestable):
        if not obstacle_in(along := _along(judge, commits, branch, files)):
            return along or [_naming(commits, found, bad)]
    return [_naming(commits, found, bad).adding(shown("branch fails"))]


def _naming(commits: Commits, found: Finding, commit: str) -> Finding:
    found = found.changed(commit=commit, commit_details=commits.repository.describe(commit))
    original = cherry_picked_from(commits.repository, commit)
    return found.adding(shown("cherry-pick", commit=original)) if original else found


def inside(found: Finding, by_commit: Sequence[Finding]) -> list[Finding]:
    """The changes between commits that lie inside `found`, each under its two sides' names."""
    change = found.change
    real = [one for one in by_commit if found.is_rounding or not one.is_rounding]
    if len(real) == 1:
        one = real[0].change
        narrowed = found.changed(
            commit=one.commit, commit_details=one.commit_details, untested=one.untested
        ).adding(*real[0].evidence, *_commit_range(real[0]))
        return [replace(narrowed, settled=real[0].settled)]
    return [
        replace(one, arrives_at=found.arrives_at, stands=found.stands, mends=found.mends)
        .adding(*_commit_range(one))
        .changed(
            last_good=change.last_good,
            first_bad=change.first_bad,
            undone_in=change.undone_in,
            undoes=change.undoes,
            after_another=change.after_another,
        )
        for one in real
    ]


def _commit_range(found: Finding) -> list[Evidence]:
    where = shown("commit range", good=found.good.label, bad=found.bad.label)
    return [where] if found.change.untested else []
