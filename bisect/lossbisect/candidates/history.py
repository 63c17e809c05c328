"""A history as a line to search. Nothing here needs a blob."""

import re
from collections.abc import Sequence
from itertools import pairwise

from lossbisect.candidates.repository.git import GitFailed
from lossbisect.candidates.repository.repository import Repository
from lossbisect.errors import SetupError, UsageError


def path_between(repo: Repository, good: str, bad: str) -> tuple[str, ...]:
    """The commits from `good` to `bad`, each the parent or the child of the one before.

    When `good` is on a side branch, the path first goes back to where that branch forked.
    """
    good, bad = _commit(repo, good), _commit(repo, bad)
    if good == bad:
        raise UsageError(f"Both ends are the commit {good[:8]}.", "Give two different revisions.")
    base = _merge_base(repo, good, bad)
    if base is None:
        raise UsageError(
            f"The commits {good[:8]} and {bad[:8]} have no history in common.",
            "Check the revisions. If --repo is a shallow clone, run `git fetch --unshallow` in it.",
        )
    if base == bad:
        raise UsageError(
            f"The bad commit {bad[:8]} is an ancestor of the good one, {good[:8]}.",
            "Swap --good and --bad: the search finds the change in either case.",
        )
    return _path(repo, good, bad, base)


def inside_merge(repo: Repository, merge: str) -> tuple[str, ...]:
    """From a merge's first parent, through the merged branch, to the merge.

    With no branch to go through, the path is just the first parent and the commit.
    """
    merge = _commit(repo, merge)
    parents = repo.parents(merge)
    if len(parents) < 2:
        return (*parents[:1], merge)
    if base := _merge_base(repo, parents[0], parents[1]):
        return (*_path(repo, parents[0], parents[1], base), merge)
    if repo.git("rev-parse", "--is-shallow-repository").strip() == "true":
        raise SetupError(
            f"The change comes with the merge {merge[:8]}, whose branch is cut off in this"
            " shallow clone.",
            "Run `git fetch --unshallow` in --repo, then the same command again.",
        )
    return (parents[0], merge)


def changed_files(repo: Repository, path: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For each commit after the first, the files that differ from the one before it."""
    pairs = "".join(f"{commit} {before}\n" for before, commit in pairwise(path))
    options = ("-r", "-z", "--raw", "--always", "--no-renames", "--ignore-submodules=none")
    fields = iter(repo.git("diff-tree", "--stdin", *options, stdin=pairs).split("\0")[:-1])
    changed: dict[str, list[str]] = {}
    files: list[str] = []
    for field in fields:
        if field.startswith(":"):
            files.append(next(fields))
        else:
            files = changed[field] = []
    return {commit: tuple(changed[commit]) for commit in path[1:]}


def cherry_picked_from(repo: Repository, hash: str) -> str | None:
    """The commit that this one copies, by its `-x` trailer or else its subject and author date."""
    hash = _commit(repo, hash)
    message = repo.show(hash, "%B")
    for named in re.findall(r"^\(cherry picked from commit ([0-9a-f]{7,64})\)", message, re.M):
        if original := repo.resolve(named):
            return original
    tip = repo.default_branch()
    if tip is None or _merge_base(repo, hash, tip) == hash:
        return None
    lines = repo.git("rev-list", "--encoding=UTF-8", "--format=%at %s", tip, f"^{hash}", "--")
    # Each commit takes two lines, "commit HASH" and then ours. The oldest match wins.
    originals = {mark: found for found, mark in re.findall(r"^commit (\w+)\n(.*)", lines, re.M)}
    return originals.get(repo.show(hash, "%at %s").removesuffix("\n"))


def _commit(repo: Repository, revision: str) -> str:
    found = repo.resolve(revision)
    if found is None and repo.unreachable:
        raise SetupError(f"The cached clone has no revision {revision!r}.", repo.unreachable)
    if found is None:
        raise UsageError(
            f"{repo.public_url} has no revision {revision!r}.",
            "Give a tag, a branch or a commit's hash.",
        )
    return found


def _merge_base(repo: Repository, one: str, other: str) -> str | None:
    try:
        return repo.git("merge-base", one, other).strip()
    except GitFailed as error:
        # Any other status is trouble, and says nothing about the history.
        if error.status != 1:
            raise
        return None


def _path(repo: Repository, start: str, end: str, base: str) -> tuple[str, ...]:
    if base not in (start, end):
        # The merge base may lie inside a merged branch. The main line is the better way forward.
        line = repo.git("rev-list", "--first-parent", "--parents", end, f"^{start}", "--")
        _oldest, *parents = line.splitlines()[-1].split()
        base = parents[0] if parents else base
    return (*_back_to(repo, start, base), *reversed(_back_to(repo, end, base)[:-1]))


def _back_to(repo: Repository, tip: str, ancestor: str) -> list[str]:
    """From `tip` to `ancestor`, by first parents wherever they lead there."""
    listing = repo.git("rev-list", "--ancestry-path", "--parents", tip, f"^{ancestor}", "--")
    parents = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}
    path = [tip]
    while path[-1] != ancestor:
        path.append(next(one for one in parents[path[-1]] if one in parents or one == ancestor))
    return path
