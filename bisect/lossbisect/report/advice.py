"""The advice in words, the most useful first."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Sequence
from functools import partial

from lossbisect.comparison.verdict import Verdict
from lossbisect.evidence import Claim, Evidence
from lossbisect.explanation.settings import Setting
from lossbisect.quoting import clip, listed, quoted
from lossbisect.report.sentences import sentence
from lossbisect.symptoms.base import Gaps
from lossbisect.symptoms.cost import MEASURES, times

_RESULTS = {
    "": "",
    "kept": ", with the good side's results",
    "changed": ", but its results differ from the good side's",
    "unknown": ". Its results couldn't be compared with the good side's",
}


def _pin(requirements: list[str], ran: list[str], yanked: bool) -> str:
    command = quoted(shlex.join(["uv", "add", *requirements]))
    but = " It is yanked, and no other release was found to be as good." if yanked else ""
    return f"Use {' and '.join(ran)}, which was tested: {command} (or `pip install`).{but}"


def _undone(release: str, how: str, results: str, over: str) -> str:
    return f"Upgrading to {release} {how.format(over=over)}{_RESULTS[results]}."


def _as_measured(release: str, good: str, bad: str, verdict: Verdict, gaps: Gaps | None) -> str:
    if verdict.ratio:
        return f"On {release}, {MEASURES[verdict.ratio.metric]} is {times(verdict.ratio)} {good}'s."
    if verdict.is_open:
        return f"Whether {release} agrees with {good} couldn't be told."
    if gaps and not math.isfinite(gaps.after):
        return (
            f"On {release}, {quoted(gaps.metric)} differs from {good}'s beyond measure: "
            "at some step, one of them is NaN, infinite or missing."
        )
    if gaps is None or not math.isfinite(gaps.before):
        return f"Upgrading to {release} doesn't give all of {good}'s results."
    metric, before, after = quoted(gaps.metric), f"{gaps.before:.3g}", f"{gaps.after:.3g}"
    if after == before:
        return f"On {release}, {metric} is still off from {good}'s by up to {after}."
    return (
        f"On {release}, {metric} is off from {good}'s by up to {after}. "
        f"On {bad} it is off by up to {before}."
    )


def _setting(setting: Setting, release: str, how: str, results: str, over: str) -> str:
    where = f"putting {quoted(str(setting))} after `import torch`"
    if setting.sites:
        calls = [f"{quoted(site.callee)} ({site.file}:{site.first})" for site in setting.sites]
        where = f"adding {quoted(f'{setting.name}={setting.value}')} to {', '.join(calls)}"
    return f"On {release}, {where} {how.format(over=over)}{_RESULTS[results]}."


def _patch(file: str, release: str, minimal: bool, how: str, results: str, over: str) -> str:
    fewer = "" if minimal else " Fewer of its hunks may do."
    return (
        f"On {release}, {file} {how.format(over=over)}{_RESULTS[results]}. Apply it with "
        f"`patch -p1` in site-packages. It was tested on this script alone.{fewer}"
    )


def _first_line(cause: str) -> str:
    return clip(cause.partition("\n")[0], 160).rstrip(".")


_WORDS: dict[Claim, str | Callable[..., str]] = {
    "undone": _undone,
    "setting": _setting,
    "setting holds": "With that setting, {end} agrees with {release} {over}.",
    "setting falls short": lambda end, sure: (
        f"That setting isn't enough on {end}, which has a further change."
        if sure
        else f"Whether that setting is enough on {end} couldn't be told."
    ),
    "pin": _pin,
    "patch": _patch,
    "patch holds": lambda end, how, results, over: (
        f"On {end}, the same patch {how.format(over=over)}{_RESULTS[results]}."
    ),
    "patch falls short": lambda end, applies: (
        f"On {end}, that patch didn't pass the same test."
        if applies
        else f"That patch wasn't tried on {end}, where the file has changed around its lines."
    ),
    "still there": lambda newest, following=None: (
        f"Upgrading doesn't help up to {newest}, which still has it. "
        f"{following} can't be tried with the same packages."
        if following
        else f"Upgrading doesn't help: {newest} still has it."
    ),
    "as measured": _as_measured,
    "nothing newer": "There is no newer {package} than {release} to try.",
    "newer stack": lambda stack, advice: (
        " ".join(advice_in_words(advice, ""))
        + f" That was tried with the packages of its own day ({stack})."
    ),
    "newest won't run": lambda newest, cause: (
        f"The newest, {newest}, can't be tried, since it fails here: {quoted(_first_line(cause))}."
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
    if ranked and ranked[0].claim == "undone":  # The pin has the command that upgrades.
        ranked.sort(key=lambda one: one.claim != "pin")
    return tuple(sentence(one, words) for one in ranked)
