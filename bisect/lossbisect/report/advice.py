"""The advice in words, the most useful first."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from functools import partial

from lossbisect.evidence import Claim, Evidence
from lossbisect.explanation.settings import Setting
from lossbisect.quoting import clip, listed, quoted
from lossbisect.report.sentences import sentence


def _pin(requirements: list[str], ran: list[str]) -> str:
    command = quoted(shlex.join(["uv", "add", *requirements]))
    return f"Use {' and '.join(ran)}, as was run: {command}, or the same with `pip install`."


def _undone(release: str, newest: str, onward: str, how: str, over: str) -> str:
    """`onward` is how the newest release agrees, if it does."""
    rest = f" {newest} {onward.format(over=over)} too." if onward else f" {newest} differs again."
    return f"Upgrading to {release} {how.format(over=over)}.{rest * bool(newest)}"


def _setting(setting: Setting, release: str, how: str, over: str) -> str:
    where = f"putting {quoted(str(setting))} after `import torch`"
    if setting.sites:
        calls = [f"{quoted(site.callee)} ({site.file}:{site.first})" for site in setting.sites]
        where = f"adding {quoted(f'{setting.name}={setting.value}')} to {listed(calls, 4)}"
    return f"On {release}, {where} {how.format(over=over)}."


def _patch(file: str, release: str, minimal: bool, how: str, over: str) -> str:
    fewer = "" if minimal else " Fewer of its hunks may do."
    return (
        f"On {release}, {file} {how.format(over=over)}. Apply it with `patch -p1` in "
        f"site-packages. It was tested on this probe alone.{fewer}"
    )


def _first_line(cause: str) -> str:
    return clip(cause.partition("\n")[0], 160).rstrip(".")


_WORDS: dict[Claim, str | Callable[..., str]] = {
    "undone": _undone,
    "setting": _setting,
    "pin": _pin,
    "patch": _patch,
    "still there": lambda newest, following=None: (
        f"Upgrading doesn't help up to {newest}, which still has it. {following} doesn't run."
        if following
        else f"Upgrading doesn't help: {newest} still has it."
    ),
    "like neither": "Whether a later release undoes it is open: from {release} on, the results "
    "can't be matched with either side's.",
    "nothing newer": "There is no newer {package} than {release} to try.",
    "newest won't run": lambda newest, cause: (
        f"The newest, {newest}, can't be tried with what is held: {quoted(_first_line(cause))}."
    ),
    "no setting": lambda tried: (
        f"These settings didn't help: {listed(list(map(quoted, dict.fromkeys(tried))), 8)}."
    ),
    "announced": lambda version, warning: (
        f"It may be meant, since this code warned in {version}: {quoted(clip(warning, 300))}."
    ),
    "may be a fix": "Nothing here shows which side is right: the change may be a bug fix.",
    "no advice": lambda what, cause: f"{what} is left open: {_first_line(cause)}.",
}


def advice_in_words(advice: Sequence[Evidence], patch_file: str) -> tuple[str, ...]:
    words: dict[Claim, str | Callable[..., str]] = _WORDS | {"patch": partial(_patch, patch_file)}
    ranked = sorted(advice, key=lambda one: list(words).index(one.claim))
    return tuple(sentence(one, words) for one in ranked)
