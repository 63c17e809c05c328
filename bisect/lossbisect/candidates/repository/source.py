"""Where a repository is: the address that a user gave, or the one in a package's metadata."""

import os
import re
import shlex
from dataclasses import dataclass, field
from email.parser import HeaderParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lossbisect.candidates.repository.git import GitFailed, run_git
from lossbisect.errors import UsageError

_HINT = "Give --repo a clone's folder, or a URL such as https://github.com/huggingface/peft."
_SCP_STYLE = re.compile(r"(?P<host>(?:\w[\w.-]*@)?\w[\w.-]*):(?!//|:)(?P<path>[^@\s]+)")
_FORGE_PAGE = re.compile(
    r"https?://(?:[^/]*@)?(?:www\.)?(?:"
    r"((?:github\.com|codeberg\.org|bitbucket\.org)/(?!sponsors/|orgs/)[\w.-]+/[\w.-]+)"
    r"|(gitlab\.[\w.-]+(?:/\w[\w.-]*){2,}))",
    re.IGNORECASE,
)
_SOURCE_LABELS = {"source", "sourcecode", "repository", "repo", "code", "github", "git"}


@dataclass(frozen=True)
class Source:
    public_url: str
    # As git needs it, with any credential. It is never stored or shown.
    private_url: str = field(repr=False)
    # The user's own repository, when they gave a path.
    local: Path | None = None

    @property
    def web_url(self) -> str | None:
        """The project's page, on a site that is laid out like GitHub."""
        url = urlsplit(self.public_url)
        if not re.search(r"github|gitlab|codeberg|gitea", url.hostname or ""):
            return None
        site = f"{url.scheme}://{url.netloc}" if "http" in url.scheme else f"https://{url.hostname}"
        return site + url.path.removesuffix(".git")

    def redact(self, text: str) -> str:
        text = text.replace(self.private_url, self.public_url)
        if "://" in self.private_url:
            url = urlsplit(self.private_url)
            if secret := url.password or (url.username if "http" in url.scheme else None):
                text = text.replace(secret, "***").replace(unquote(secret), "***")
            if url.query:
                text = text.replace(url.query, "***")
        return re.sub(r"(https?://)[^/\s]*@", r"\1", text)


def parse_source(text: str) -> Source:
    if not text.strip() or not text.isprintable():
        raise UsageError("The repository's address is empty or holds a control character.", _HINT)
    if "://" in text:
        return _url(text.strip().removeprefix("git+"))
    try:
        folder = Path(text).expanduser().resolve()
        is_folder = folder.is_dir()
    except (OSError, RuntimeError):
        is_folder = False
    if is_folder:
        return _local(folder)
    if scp := _SCP_STYLE.fullmatch(text):
        return Source(f"ssh://{scp['host']}/{scp['path'].strip('/')}", text)
    shown = text.rpartition("@")[2]
    raise UsageError(f"The repository {shown!r} is neither a folder nor a URL.", _HINT)


def _url(text: str) -> Source:
    # These messages don't repeat the text: in a malformed URL the password could be anywhere.
    try:
        url = urlsplit(text)
        _ = url.port
    except ValueError:
        raise UsageError("The repository's URL is malformed.", _HINT) from None
    if url.scheme not in ("https", "http", "ssh", "git", "file"):
        raise UsageError("The repository's URL must be https, http, ssh, git or file.", _HINT)
    if url.scheme != "file" and (not url.hostname or "@" in url.path + url.query + url.fragment):
        raise UsageError(
            "The repository's URL has no host, or an @ after its host.",
            "Percent-encode any password, and give revisions to --good and --bad.",
        )
    host = url.netloc.rpartition("@")[2]
    if url.scheme == "ssh" and url.username:
        host = f"{url.username}@{host}"
    return Source(f"{url.scheme}://{host}{url.path.rstrip('/')}", text.partition("#")[0])


def _local(folder: Path) -> Source:
    failure = ""
    # A bare repository has no top level.
    for question in ("--show-toplevel", "--absolute-git-dir"):
        try:
            root = Path(os.fsdecode(run_git(folder, "rev-parse", question)).removesuffix("\n"))
        except GitFailed as error:
            failure = error.message
        else:
            return Source(root.as_uri(), root.as_uri(), root)
    if distrusted := re.search(r"dubious ownership in repository at '(.+?)' ", failure):
        raise UsageError(
            f"The repository {distrusted[1]} belongs to another user, so git won't read it.",
            "If you trust it, run "
            f"`git config --global --add safe.directory {shlex.quote(distrusted[1])}`.",
        )
    raise UsageError(f"Can't read {folder} as a git repository: {failure}", _HINT)


def repository_of(metadata_text: str) -> str | None:
    """The repository that a wheel's METADATA names."""
    headers = HeaderParser().parsestr(metadata_text)
    links = [("homepage", url) for url in headers.get_all("Home-page", [])]
    for line in headers.get_all("Project-URL", []):
        label, _, url = line.partition(",")
        links.append((re.sub(r"[^a-z]", "", label.lower()), url))
    links += [("download", url) for url in headers.get_all("Download-URL", [])]
    links.sort(key=lambda link: (link[0] not in _SOURCE_LABELS, link[0] != "homepage"))
    for label, link in links:
        url = link.strip().removeprefix("git+")
        if page := _FORGE_PAGE.match(url):
            return "https://" + (page[1] or page[2]).removesuffix(".git")
        if re.fullmatch(r"https?://[^\s@]+", url) and (
            label in _SOURCE_LABELS or url.endswith(".git")
        ):
            return url.rstrip("/")
    return None
