"""The advice in words, the most useful first."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from lossbisect.comparison.ratio import Ratio
from lossbisect.evidence import Claim, Evidence
from lossbisect.explanation.settings import Setting
from lossbisect.quoting import quoted
from lossbisect.report.sentences import cures, sentence
from lossbisect.report.wording import clip, listed


def _pin(requirements: list[str], ran: list[str]) -> str:
    command = quoted(shlex.join(["uv", "add", *requirements]))
    return f"Use {' and '.join(ran)}, as was run: {command}, or the same with `pip install`."


def _undone(release: str, newest: str, onward: str | Ratio, how: str | Ratio, over: str) -> str:
    """`onward` is how the newest release agrees, if it does."""
    rest = f" {newest} {cures(onward, over)} too." if onward else f" {newest} differs again."
    return f"Upgrading to {release} {cures(how, over)}.{rest * bool(newest)}"


def _setting(setting: Setting, release: str, how: str | Ratio, over: str) -> str:
    where = f"putting {quoted(str(setting))} after `import torch`"
    if setting.sites:
        calls = [f"{quoted(site.callee)} ({site.file}:{site.first})" for site in setting.sites]
        where = f"adding {quoted(f'{setting.name}={setting.value}')} to {listed(calls, 4)}"
    return f"On {release}, {where} {cures(how, over)}."


def _patch(release: str, minimal: bool, how: str | Ratio, over: str) -> str:
    fewer = "" if minimal else " Fewer of its hunks may do."
    return (
        f"On {release}, fix.patch {cures(how, over)}. Apply it with `patch -p1` in "
        f"site-packages. It was tested on this probe alone.{fewer}"
    )


def _first_line(cause: str) -> str:
    return clip(cause.partition("\n")[0], 160).rstrip(".")


_WORDS: dict[Claim, str | Callable[..., str]] = {
    "undone": _undone,
    "setting": _setting,
    "pin": _pin,
    "patch": _patch,
    "undone beside others": "{release} undoes this change: {over}, it agrees with the release "
    "before it when that is patched. Another change came first, so the old numbers don't return.",
    "lines are back": "{release} undoes this change: it has the old lines again, and the new ones "
    "would move its numbers. Another change comes with it, so the old numbers don't return.",
    "still there": lambda newest, following=None: (
        f"Upgrading doesn't help up to {newest}, which still has it. {following} doesn't run."
        if following
        else f"Upgrading doesn't help: {newest} still has it."
    ),
    "lines still there": "Upgrading doesn't help: {newest} still has these lines, and the patch "
    "still makes a difference there.",
    "trail lost": "Whether a later release undoes it is open: {release} and {newest} give results "
    "like neither side's, and the patch can't tell why.",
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


def advice_in_words(advice: Sequence[Evidence]) -> tuple[str, ...]:
    order = list(_WORDS)
    return tuple(
        sentence(one, _WORDS) for one in sorted(advice, key=lambda a: order.index(a.claim))
    )
