"""Trying, on the bad release, arguments that the user could add to their own calls."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace

from lossbisect.evidence import shown
from lossbisect.explanation.functions.contract import Trial
from lossbisect.explanation.settings import Setting, settings_to_try
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding
from lossbisect.runs.tracebacks import frames_in
from lossbisect_probes.recorder.arguments import VARIABLE, stem

MOST_SETTINGS = 8
# How many of its calls a setting may be taken out of again, at a run each.
MOST_REFUSALS = 3


def with_setting(tester: CureTester, sources: Mapping[str, str], found: Finding) -> Finding:
    if not (found.proof and found.proof.bad and sources):
        return found
    (run,) = tester.judge.oracle.observe([found.good], tester.judge.experiment)
    guesses = settings_to_try(found.proof.swaps, found.proof.bad, sources, "cuda" in run.devices)
    useless = []
    for guess in guesses[:MOST_SETTINGS]:
        if not (tried := _tried(tester, sources, guess)):
            continue
        setting, trial = tried
        if trial.blocked:
            break
        # With no results to compare, a switch that skips the work would pass for a cure.
        if trial.is_cure and (trial.results != "unknown" or setting.was_default):
            facts = {"release": found.bad.label, "how": trial.how, "results": trial.results}
            why = shown("setting", trial.covered, setting=setting, **facts)
            return found.changed(setting=str(setting)).advising(why)
        if trial.outcome == "bad":
            useless.append(f"{setting.name}={setting.value}")
    return found.advising(shown("no setting", tried=useless)) if useless else found


def _tried(
    tester: CureTester, sources: Mapping[str, str], setting: Setting
) -> tuple[Setting, Trial] | None:
    """The setting with the calls that were really edited, and its trial. None if there are none.

    Calls are found by name, so some may be another object's. Those that raise are left out.
    """
    for _ in range(MOST_REFUSALS + 1):
        edits = setting.edits(sources)
        described = json.dumps({"edits": edits} if setting.sites else {"statement": str(setting)})
        label = f"{tester.bad.label} with {setting}"
        candidate = replace(tester.bad, label=label, variables=((VARIABLE, described),))
        trial = tester.cure(candidate)
        if trial.blocked or not setting.sites:
            return setting, trial
        if trial.outcome != "crashed":
            history = tester.judge.oracle.history().items()
            made = {line for (one, _), run in history if one == candidate for line in run.edited}
            sites = tuple(site for site in setting.sites if (site.file, site.last) in made)
            return (replace(setting, sites=sites), trial) if sites else None
        refusing = (
            site
            for frame in frames_in(trial.log)
            for site in setting.sites
            if frame.own and stem(frame.file) == stem(site.file)
            if site.first <= frame.line <= site.last
        )
        if (refused := next(refusing, None)) is None or len(setting.sites) == 1:
            return None
        setting = replace(setting, sites=tuple(site for site in setting.sites if site != refused))
    return None
