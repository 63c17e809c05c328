"""Carrying a change on from two releases to the commits that make it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from lossbisect.candidates.repository import repository_of
from lossbisect.commands.bench import Bench
from lossbisect.commands.searches.answers import status_of
from lossbisect.commands.searches.commits import Commits
from lossbisect.commands.searches.ends import Ends
from lossbisect.commands.searches.findings import Finding, Placed, explained
from lossbisect.commands.searches.narrowing import Search
from lossbisect.comparison.judge import Judge
from lossbisect.comparison.traces import CantRun
from lossbisect.environments.installed import find_installed
from lossbisect.errors import LossbisectError
from lossbisect.quoting import quoted
from lossbisect.runs.runner import OutOfRuns


def with_commits(
    ends: Ends, judge: Judge, placed: Sequence[Placed], answer: int | None
) -> list[Finding]:
    """With --repo, the answer and its package's other real changes go on to their commits."""
    bench = ends.bench
    findings = [one.found for one in placed]
    if answer is None or len(packages := findings[answer].change.packages) != 1:
        return findings
    if not ends.source:
        _suggest_repo(bench, findings[answer])
        return findings
    refined = []
    for position, one in enumerate(placed):
        found, results = one.found, [one.found]
        wanted = position == answer or found.change.kind != "rounding"
        own = found.change.packages == packages and found.blames_its_package
        if one.stack and wanted and own and status_of(found) == "found":
            try:
                stack = one.stack.holding(found.bad.environment())
                commits = Commits(bench, ends.repository(packages[0]), packages[0], stack)
                results = _between_tags(Search(bench, judge, found.verdict), commits, found)
            except (LossbisectError, CantRun, OutOfRuns) as error:
                cause = str(error).partition("\n")[0].rstrip(".")
                bench.note(f"The search for the commit stopped: {cause}.")
        refined += [explained(bench, each) for each in results] if len(results) > 1 else results
    return refined


def _between_tags(search: Search, commits: Commits, found: Finding) -> list[Finding]:
    """A change between releases, as the commits that make it. Falls back on the releases."""
    change, bench = found.change, search.bench
    tags = []
    for version in (change.last_good, change.first_bad):
        if (tag := commits.repository.tag_of(commits.package, version)) is None:
            bench.note(f"The repository has no tag for {version}. Give the revisions as git:REV.")
            return [found]
        tags.append(tag)
    files = {name.partition("::")[0] for name in (*change.functions, *change.suspects[:3])}
    if narrowed := inside(found, commits.search(search, tags[0], tags[1], files)):
        return narrowed
    bench.note("The two tags give the same numbers, so the wheels differ from the repository.")
    return [found]


def inside(found: Finding, by_commit: Sequence[Finding]) -> list[Finding]:
    """The changes between commits that lie inside `found`, each under its two sides' names."""
    change = found.change
    real = [one for one in by_commit if one.change.kind != "rounding" or change.kind == "rounding"]
    if len(real) == 1:
        one = real[0].change
        extra = [text for text in one.evidence if text not in real[0].verdict.evidence]
        narrowed = found.changed(
            commit=one.commit, commit_details=one.commit_details, untested=one.untested
        )
        return [replace(narrowed.adding(*extra, *_commit_range(real[0])), settled=real[0].settled)]
    return [
        one.adding(*_commit_range(one)).changed(
            last_good=change.last_good,
            first_bad=change.first_bad,
            undone_in=change.undone_in,
            undoes=change.undoes,
        )
        for one in real
    ]


def _commit_range(found: Finding) -> list[str]:
    if not found.change.untested:
        return []
    return [f"The commit lies after {found.good.label}, and no later than {found.bad.label}."]


def _suggest_repo(bench: Bench, found: Finding) -> None:
    if status_of(found) != "found" or not found.blames_its_package:
        return
    if bench.options.executor != "local":  # A hint isn't worth installing torch on this machine.
        return
    sites = bench.builder.build(found.bad.environment()).sites
    installed = find_installed(sites, found.change.packages[0])
    if installed and repository_of(installed.metadata.read_text("utf-8", "replace")):
        words = list(bench.options.invocation)
        if words[:1] == [bench.command]:
            command = shlex.join(["lossbisect", bench.command, "--repo", "auto", *words[1:]])
            bench.note(f"To go on to the commit: {quoted(command)}")
        else:
            bench.note('To go on to the commit, set `repo` to "auto".')
