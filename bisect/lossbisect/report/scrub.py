"""Takes secrets out of an outcome, and for what leaves the machine, the user name and home path.

It goes by names and shapes, and so is never complete. What is published comes from `public`.
"""

from __future__ import annotations

import dataclasses
import getpass
import os
import re
import string
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from lossbisect.result import Outcome, Result

REDACTED = "REDACTED"

_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_(?=[a-z]*[A-Z0-9]|[a-z]{30})[A-Za-z0-9]{16,}|gh[pousr]_[A-Za-z0-9]{16,}"
    r"|github_pat_\w{20,}|glpat-[\w-]{20,}|pypi-AgE[\w-]{20,}|xox[abprs]-[\w-]{10,}"
    r"|sk-(?=[\w-]{0,40}[A-Z0-9])[\w-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|eyJ[\w-]{10,2000}\.[\w-]{10,}\.[\w-]+)"
)
_TOKEN_SIGNS = ("hf_", "gh", "github_", "glpat-", "pypi-", "xox", "sk-", "AKIA", "ASIA", "eyJ")
_PRIVATE_KEY = re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[A-Za-z0-9+/=\s\\]+")
_HEADER = re.compile(
    r"(?i)(\bauthorization[\"']?[:=] ?[\"']?(?:bearer|basic|token) +"
    r"|\bbearer +(?=\S{0,99}\d|\S{20}))[\w.~+/=-]{4,}"
)
# The second form is a password that holds a slash, and not a port, a path and a revision.
_URL_LOGIN = re.compile(r"://(?!git@)(?:[^\s/\"']{1,2000}|[\w.-]{1,200}:(?!\d*/)[^\s@\"']{1,200})@")
_URL_QUERY = re.compile(
    r"(?i)([?&](?:[\w-]{0,30}(?:token|signature|credential|secret|password)|sig|(?:api_?)?key)="
    # Whatever it is called, a value after a package's file may be the key to it.
    r"|\.(?:whl|tar\.gz|zip)\?(?:[\w-]+=)?)"
    r"[^\s&#\"']+"
)
# Whoever has such an address can post to the chat.
_WEBHOOK = re.compile(
    r"(?i)(://(?:hooks\.[\w.-]+|[\w.-]+\.webhook\.[\w.-]+|api\.telegram\.org)/"
    r"|://[\w.:-]+/(?:[\w.-]+/){0,4}(?:web)?hooks?/(?=[\w/-]{16}))[^\s\"'`<>)]+"
)
_NAME_ENDING = re.compile(
    r"(?:token|secret|pass(?:word|wd|phrase)?|pwd|webhook(?:_url)?|credentials?|key)(?=[\"':= ])"
)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_ASSIGNMENT = re.compile(
    r"(?P<name>[\w-]+)(?P<link>[\"']?\]?(?:: ?str)? ?[=:] ?| +)"
    r"(?:(?P<quote>[\"'])(?P<quoted>[^\"'\n]{1,4000})(?P=quote)"
    r"|(?P<bare>[^\s\"'`,;&(){}]{1,4000}))"
)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f]")

# Machine learning is full of tokens and keys that are no secret.
_VOCABULARY = re.compile(
    "pad|eos|bos|eot|unk|sep|cls|mask|next|last|first|per|special|start|end|stop|image|new|max"
)
_PASSES = re.compile(
    r"forward|backward|fwd|bwd|first|second|third|last|single|one|two|multi|per|low|high|band"
    r"|train|eval|tests?|num|n|\d+"
)
_ISSUERS = re.compile("api|access|secret|private|account|auth|wandb|openai|hf|hub|github|gh|")
# Accounts with these names identify nobody, and the words turn up in ordinary text.
_ORDINARY_NAMES = re.compile(
    r"(?i)(?:.{0,3}|\d+|root|test|model|user|admin|guest|nobody|ubuntu|debian|runner|build|docker"
    r"|data|train|trainer|eval|loss|step|good|main|python|torch|numpy|transformer|accelerate|cuda"
    r"|adam|bert|albert|bart|llama|gemma|pythia|gpt2|mark|will|work|worker|home|local|default"
    r"|agent|node|service|server|demo|probe|result|report|lossbisect|nightly|release|linux)s?"
)
_ACCOUNT_PLACES = ("/scratch/", "/users/", "pytest-of-", "torchinductor_", "USER=", "LOGNAME=")
# These fields hold our own fixed words.
_FIXED_FIELDS = frozenset({"command", "status", "kind", "state", "what", "source"})


def _is_secret(name: str, value: str) -> bool:
    """Whether a variable or an argument looks as if it holds a credential."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    if not words or value.lower() in ("", "true", "false", "none", "null"):
        return False
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if last in ("pass", "pwd", "pw"):  # Not a forward pass, nor the working directory.
        return bool(before) and not _PASSES.fullmatch(before) and not value.startswith("/")
    if "webhook" in words[-2:]:
        return "://" in value
    if last == "key":
        return bool(before and _ISSUERS.fullmatch(before))
    if last in ("token", "authtoken"):
        if _VOCABULARY.fullmatch(before) or _is_number(value):
            return False
        if re.search(r"^[<\[]|[^!-~]", value):  # As "<think>" or "### Answer:".
            return False
        return bool(_ISSUERS.fullmatch(before) or re.search(r"\d|.{12}", value))
    return last in ("apikey", "secret", "credential", "credentials") or last.endswith(
        ("password", "passwd", "passphrase")
    )


def scrub(outcome: Outcome, *, identity: bool = True) -> Outcome:
    """The outcome without secrets and, if `identity`, without the user's name and home."""
    pairs = [*os.environ.items(), *(outcome.probe.variables.items() if outcome.probe else ())]
    for arguments in (outcome.result.invocation, *(run.arguments for run in outcome.runs)):
        pairs += [(name, value) for _, name, value in _named_values(arguments)]
    secrets = {value for name, value in pairs if _is_secret(name, value) and _is_distinct(value)}
    scrubbed: Outcome = _Scrubber(secrets, identity).walk(outcome)
    return scrubbed


def scrub_result(result: Result) -> Result:
    return scrub(Outcome(result)).result


def scrub_text(text: str, invocation: Sequence[str] = (), *, identity: bool = True) -> str:
    """The command line tells which of its variables and arguments are secret."""
    result = Result("", "error", text, invocation=tuple(invocation))
    return scrub(Outcome(result), identity=identity).result.message


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.]*(?:e[-+]?\d+)?", text))


def _is_distinct(value: str) -> bool:
    """Whether a secret can be replaced wherever it occurs, without harm to other text."""
    return not _is_number(value) and len(value) >= (8 if value.isalpha() else 6)


def _named_values(arguments: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    for index, argument in enumerate(arguments):
        if match := re.fullmatch(r"(?s)(?:--(?:env|vary|across)=)?([\w.-]+)=(.*)", argument):
            yield index, match[1], match[2]
        before = arguments[index - 1] if index else ""
        if re.fullmatch(r"--[\w.-]+", before) and not argument.startswith("--"):
            yield index, before, argument


@dataclasses.dataclass(frozen=True)
class _Rule:
    # Text without this can't match.
    sign: str
    pattern: str
    replacement: str
    safe_in_code: bool = True


def _identity_rules() -> Iterator[_Rule]:
    home = os.path.expanduser("~").rstrip("/") or "/"
    homes = {path: re.escape(path) for path in (os.path.realpath(home), home) if path != "/"}
    homes |= {parent: parent + r"[\w.@-]*\w" for parent in ("/home/", "/Users/")}
    for sign, path in homes.items():
        yield _Rule(sign, rf"(?<![\w.~-]){path}(?![\w-]|\.\w)", "~")
    with suppress(KeyError, OSError):  # A container's user may have no name.
        user = getpass.getuser()
        name = re.escape(user)
        for place in _ACCOUNT_PLACES:
            yield _Rule(place + user, rf"({place}){name}(?![\w-])", r"\1USER")
        if not _ORDINARY_NAMES.fullmatch(user):
            yield _Rule(user, rf"(?<=/){name}(?![\w-]|\.\w)", "USER")
            yield _Rule(user, rf"(?<![^\W_]){name}(?![^\W_])", "USER", safe_in_code=False)


class _Scrubber:
    def __init__(self, secrets: set[str], identity: bool) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._rules = list(_identity_rules()) if identity else []
        self._seen: dict[tuple[str, bool], str] = {}

    def walk(self, value: Any, field: str = "") -> Any:
        if isinstance(value, str):
            # A path in there is the package's, and must still match.
            if field in ("diff", "patch"):
                return self._without_secrets(value, code=True)
            return value if field in _FIXED_FIELDS else self._text(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return type(value)(**{name: self.walk(v, name) for name, v in vars(value).items()})
        if isinstance(value, dict):
            return {
                self._text(key): REDACTED
                if field == "variables" and _is_secret(key, item)
                else self._text(item, code=field == "sources" and key.endswith(".py"))
                for key, item in value.items()
            }
        if field in ("invocation", "arguments"):
            value = list(value)
            for index, name, item in _named_values(tuple(value)):
                if _is_secret(name, item):
                    value[index] = value[index].removesuffix(item) + REDACTED
            return tuple(map(self._text, value))
        if isinstance(value, tuple) and value and not isinstance(value[0], int | float | None):
            return tuple(map(self.walk, value))
        return value

    def _text(self, text: str, code: bool = False) -> str:
        if (text, code) not in self._seen:
            cleaned = self._without_secrets(text, code)
            for rule in self._rules:
                if rule.sign in cleaned and (rule.safe_in_code or not code):
                    cleaned = re.sub(rule.pattern, rule.replacement, cleaned)
            self._seen[text, code] = cleaned
        return self._seen[text, code]

    def _without_secrets(self, text: str, code: bool) -> str:
        # Undecodable arguments hold lone surrogates, and a colour code can split a token.
        text = _ESCAPES.sub("", text.encode("utf-8", "backslashreplace").decode())
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        # Most of a long log holds none of these signs, and looking for them is far quicker.
        if any(sign in text for sign in _TOKEN_SIGNS):
            text = _TOKEN.sub(REDACTED, text)
        text = _URL_LOGIN.sub("://", text)
        lower = text.lower()
        if "bearer" in lower or "authorization" in lower:
            text = _HEADER.sub(rf"\1{REDACTED}", text)
        if "://" in text:
            text = _WEBHOOK.sub(rf"\1{REDACTED}", _URL_QUERY.sub(rf"\1{REDACTED}", text))
        return _redact_assignments(_PRIVATE_KEY.sub(rf"\1{REDACTED}", text), code)


def _redact_assignments(text: str, code: bool) -> str:
    pieces, copied = [], 0
    # Lower case of the same length: a search that ignores case is several times slower.
    for ending in _NAME_ENDING.finditer(text.encode("ascii", "replace").lower().decode()):
        before = text[max(ending.start() - 60, 0) : ending.start()]
        start = ending.start() - len(before) + len(before.rstrip(_NAME_CHARACTERS))
        match = _ASSIGNMENT.match(text, start) if start >= copied else None
        if match and _assigns_secret(match, code):
            start, end = match.span("quoted" if match["quote"] else "bare")
            pieces += [text[copied:start], REDACTED]
            copied = end
    return "".join(pieces) + text[copied:]


def _assigns_secret(match: re.Match[str], code: bool) -> bool:
    name, link, value = match["name"], match["link"], match["quoted"] or match["bare"]
    if not _is_secret(name, value) or value.startswith(("$", "{", "=", "--")):
        return False
    if link.isspace():  # In prose, "the token is" assigns nothing.
        return name.startswith("--") and not code
    if name == "token" and len(value) < 8:  # A piece of a tokenised sentence.
        return False
    if match["quote"]:
        return True
    if code or match.string.startswith("(", match.end()):
        return False
    return link == "=" or name.isupper() or bool(re.search(r"\d", value))
