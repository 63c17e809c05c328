"""Making and filling a cached, bare, partial clone. The source is only ever read."""

from __future__ import annotations

import os
import re
import shutil
import signal
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from lossbisect.cache import Cache
from lossbisect.candidates.repository.git import GitFailed, GitKilled, run_git
from lossbisect.candidates.repository.source import Source
from lossbisect.errors import SetupError
from lossbisect.storage import digest

_BRANCHES, _TAGS = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
_NO_BLOBS = "--filter=blob:none"
# We start the server for a local source ourselves, so it can always allow a partial clone.
# With grafts, it would keep back parents that its commits name. git has trusted the folder
# already, but a server would want its .git in `safe.directory` as well.
_LOCAL_SERVER = (
    f"--upload-pack=GIT_GRAFT_FILE={os.devnull}/none git -c uploadpack.allowFilter=true"
    " -c uploadpack.allowAnySHA1InWant=true -c 'safe.directory=*' upload-pack"
)
_SETTINGS = {
    "clone.defaultRemoteName": "origin",
    "clone.rejectShallow": "false",
    # Under the older protocol, few servers let us ask for a blob or a commit by its hash.
    "protocol.version": "2",
    # An older git gets a missing object by `git fetch origin --stdin`, and from a shallow source
    # each such fetch starts another, without end. git refuses that command for a group of two or
    # more remotes. Our own fetches name no remote.
    "remotes.origin": "no lazy-fetch",
    "fetch.all": "false",
}
_REMOTE_HINT = (
    "Check the address and the network. lossbisect never asks for a password: for a private"
    " repository, set up a git credential helper or an ssh agent, or give --repo a local clone."
)
_LOCAL_HINT = (
    "If that folder is a partial clone, it lacks the files of older commits: give --repo the URL"
    " that it was cloned from."
)


class Clone:
    def __init__(self, source: Source, cache: Cache, offline: bool) -> None:
        """The source's clone in the cache, made now if it is absent or damaged."""
        name = re.sub(r"[^\w-]", "_", source.public_url.rpartition("/")[2].removesuffix(".git"))
        # A clone of a shallow repository would stay shallow after the user has deepened theirs.
        name = f"{name[:40]}-{digest(source.public_url, _shallow_ends(source))}.git"
        self.source = source
        self.folder = cache.use("git", name)
        self._cache = cache
        self.offline = offline and not source.public_url.startswith("file:")
        # Why `refresh` failed.
        self.unreachable: str | None = None
        self._refreshed = False
        if self.folder.exists() and not self._is_whole():
            cache.discard(self.folder)
        cache.ensure("git", name, self._make)

    def ask(self, *arguments: str, stdin: str = "") -> bytes:
        """Run a git command on what is here. This never uses the network."""
        return run_git(self.folder, "--git-dir=.", *arguments, stdin=stdin)

    def refresh(self) -> None:
        """Fetch branches and tags, once: neither should move during a search."""
        if not self._refreshed:
            try:
                self._fetch([_BRANCHES, _TAGS], "--prune")
                self._follow_head()
            except SetupError as error:
                self.unreachable = error.message
            self._refreshed = True

    def fetch_commit(self, hash: str) -> None:
        self._fetch([f"+{hash}:refs/kept/{hash}"], "--no-tags")

    def fetch_blobs(self, hash: str, wanted: set[str] | None = None) -> None:
        """Those of a commit's blobs that are wanted and missing, in one fetch."""
        options = ("--objects", "--no-object-names", "--missing=print", "--end-of-options")
        listed = self.ask("rev-list", *options, f"{hash}^{{tree}}").decode().split()
        missing = {line[1:] for line in listed if line.startswith("?")}
        if needed := missing if wanted is None else missing & wanted:
            self._fetch(needed, "--no-tags", _NO_BLOBS)

    def check_out(self, hash: str, folder: Path) -> None:
        """A repository of its own that borrows our objects, so a build can't alter the clone."""

        def git(*arguments: str) -> None:
            # The user's line endings, filters and attributes would change the files.
            run_git(folder, "--git-dir=.git", "--work-tree=.", *arguments, configured=False)

        self.fetch_blobs(hash)
        folder.mkdir(parents=True)
        kind = "sha256" if len(hash) == 64 else "sha1"
        git("init", "--quiet", "--template=", f"--object-format={kind}")
        inner = folder / ".git"
        (inner / "objects/info/alternates").write_bytes(bytes(self.folder / "objects") + b"\n")
        (inner / "packed-refs").write_bytes(self._packed_tags())
        if (self.folder / "shallow").exists():
            shutil.copy(self.folder / "shallow", inner)
        git("checkout", "--quiet", "--detach", "--no-recurse-submodules", hash)

    def _packed_tags(self) -> bytes:
        """The tags, as the lines of a packed-refs file. A local source's are its present ones."""
        question = ("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        if self.source.local and run_git(self.source.local, *question) != self.ask(*question):
            self._fetch([_TAGS], "--prune")
        return self.ask(*question)

    def _lock(self) -> FileLock:
        return self._cache.lock(f"fetch-{self.folder.name}")

    def _is_whole(self) -> bool:
        try:
            self.ask("rev-list", "-1", "--all")
        except GitFailed:
            return False
        return True

    def _make(self, draft: Path) -> None:
        options = ("--bare", "--template=", "--", self.source.public_url, str(draft))
        # Some gits can't make a partial clone of a shallow repository.
        if _shallow_ends(self.source) or not self._clone_partly(options):
            shutil.rmtree(draft, ignore_errors=True)
            self._talk(self.folder.parent, "clone", *options)
        self._refreshed = True

    def _clone_partly(self, options: Iterable[str]) -> bool:
        """False if git died writing to a lazy fetch, which had been refused by then."""
        try:
            self._talk(self.folder.parent, "clone", _NO_BLOBS, *options)
        except GitKilled as error:
            if error.signal != signal.SIGPIPE:
                raise
            return False
        return True

    def _follow_head(self) -> None:
        """A fetch leaves HEAD on the branch that was the default when the clone was made."""
        listed = os.fsdecode(self._talk(self.folder, "ls-remote", "--symref", "origin", "HEAD"))
        if default := re.search(r"^ref: (refs/heads/.+)\tHEAD$", listed, re.MULTILINE):
            with self._lock():
                self.ask("symbolic-ref", "HEAD", default[1])

    def _fetch(self, refspecs: Iterable[str], *arguments: str) -> None:
        with self._lock():
            # Only we write here, so any lock of git's is that of a killed fetch.
            for stale in (*self.folder.glob("*.lock"), *self.folder.glob("refs/**/*.lock")):
                stale.unlink(missing_ok=True)
            options = ("--no-write-fetch-head", "--recurse-submodules=no", "--update-shallow")
            stdin = "\n".join(refspecs)
            self._talk(self.folder, "fetch", *options, *arguments, "--stdin", stdin=stdin)

    def _talk(self, folder: Path, command: str, *arguments: str, stdin: str = "") -> bytes:
        """Run a git command that reaches the source."""
        source = self.source
        if self.offline:
            raise SetupError(
                f"The cache lacks what is needed from {source.public_url}, and this run is"
                " offline.",
                "Run once with the network, or give --repo a local clone.",
            )
        settings = dict(_SETTINGS)
        if source.private_url != source.public_url:
            # git rewrites an address only once, so the user's own rules are applied first.
            given = {"remote.given.url": source.private_url}
            url = run_git(self.folder.parent, "ls-remote", "--get-url", "given", settings=given)
            settings[f"url.{os.fsdecode(url).rstrip()}.insteadOf"] = source.public_url
        if command == "fetch" and _NO_BLOBS in arguments:
            # Else the server leaves out the blobs of commits that we say we have.
            settings["fetch.negotiationAlgorithm"] = "noop"
        words = [*(["--git-dir=."] if folder == self.folder else []), command, "--quiet"]
        words += [_LOCAL_SERVER] if source.local else []
        try:
            return run_git(folder, *words, *arguments, stdin=stdin, network=True, settings=settings)
        except GitFailed as error:
            raise SetupError(
                f"Can't {command} {source.public_url}: {source.redact(error.message)}",
                _LOCAL_HINT if source.local else _REMOTE_HINT,
            ) from None


def _shallow_ends(source: Source) -> str:
    if not source.local:
        return ""
    name = run_git(source.local, "rev-parse", "--git-path", "shallow")
    marker = source.local / os.fsdecode(name).removesuffix("\n")
    return marker.read_text() if marker.exists() else ""
