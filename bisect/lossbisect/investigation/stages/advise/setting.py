"""Trying, on the bad release, arguments that the user could add to their own calls."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lossbisect.evidence import shown
from lossbisect.explanation.functions.contract import Trial
from lossbisect.explanation.functions.swaps import Difference
from lossbisect.explanation.settings import (
    Calls,
    Setting,
    likely_settings,
    newly_tested_options,
    settings_to_try,
)
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.records import by_name, probe_record
from lossbisect.runs.tracebacks import exceptions_in
from lossbisect_probes.recorder.arguments import VARIABLE, stem

MOST_SETTINGS = 8
MOST_BEFORE_SWAPS = 3
# How many of its calls a setting may be taken out of again, at a run each.
MOST_REFUSALS = 3


def with_likely_setting(tester: CureTester, difference: Difference, found: Finding) -> Finding:
    """Before any swap, since each costs one run: the few that what was seen points to."""
    near = [swap for swap in difference.swaps if not swap.remote]
    place = found.change.location
    seen = "dtype" if found.dtype_changed else (place and place.module_class) or ""
    calls = Calls(difference, _sources(tester))
    guesses = likely_settings(near, calls, seen)
    if place is None and tester.judge.symptom.has_a_place:  # No tensor shows where to look.
        guesses += newly_tested_options(calls)
    tried = _with_first_that_works(tester, guesses[:MOST_BEFORE_SWAPS], found)
    return tried if tried.change.setting else found


def with_setting(tester: CureTester, found: Finding) -> Finding:
    """For a change that has none yet, whether or not a function was proved."""
    if found.change.setting or not (found.proof and found.proof.difference and _sources(tester)):
        return found
    (run,) = tester.judge.oracle.observe([found.good], tester.judge.experiment)
    calls = Calls(found.proof.difference, _sources(tester))
    guesses = settings_to_try(found.proof.swaps, calls, "cuda" in run.devices)
    if not found.proof.functions:
        guesses += newly_tested_options(calls)
    return _with_first_that_works(tester, guesses[:MOST_SETTINGS], found)


def _sources(tester: CureTester) -> Mapping[str, str]:
    oracle = tester.judge.oracle
    if oracle.probe.kind == "built-in":
        return {}
    edited = by_name(oracle.script.texts_on(tester.bad), oracle.probe)
    return probe_record(oracle.history(), oracle.probe).sources | edited


def _with_first_that_works(
    tester: CureTester, guesses: Sequence[Setting], found: Finding
) -> Finding:
    sources = _sources(tester)
    useless = []
    for guess in guesses:
        if _is_ruled_out(tester, guess) or not (tried := _tried(tester, sources, guess)):
            continue
        setting, trial = tried
        if trial.blocked:
            break
        # With no results to compare, a switch that skips the work would pass for a cure.
        if trial.is_cure and (trial.results != "unknown" or setting.was_default):
            facts = {"release": found.bad.label, "how": trial.how, "results": trial.results}
            why = shown("setting", trial.covered, setting=setting, **facts)
            found = replace(found, working_setting=_described(setting, sources))
            return found.changed(setting=str(setting)).advising(why)
        if trial.outcome == "bad":
            useless.append(f"{setting.name}={setting.value}")
    return found.advising(shown("no setting", tried=useless)) if useless else found


def _described(setting: Setting, sources: Mapping[str, str]) -> str:
    edits = setting.edits(sources)
    return json.dumps({"edits": edits} if setting.sites else {"statement": str(setting)})


def _is_ruled_out(tester: CureTester, setting: Setting) -> bool:
    """Whether it doesn't cure the guide's script, and so isn't worth a run of a slow job."""
    if not (tester.guide and setting.sites):
        return False
    callee = setting.sites[0].callee.rpartition(".")[2]
    return tester.guide.rules_out(tester.good, tester.bad, callee, setting.name, setting.value)


def _tried(
    tester: CureTester, sources: Mapping[str, str], setting: Setting
) -> tuple[Setting, Trial] | None:
    """The setting with the calls that were really edited, and its trial. None if there are none.

    Calls are found by name, so some may be another object's. Those that raise are left out.
    """
    for _ in range(MOST_REFUSALS + 1):
        label = f"{tester.bad.label} with {setting}"
        variables = (*tester.bad.variables, (VARIABLE, _described(setting, sources)))
        candidate = replace(tester.bad, label=label, variables=variables)
        trial = tester.cure(candidate)
        if trial.blocked or not setting.sites:
            return setting, trial
        runs = [run for (one, _), run in tester.judge.oracle.history().items() if one == candidate]
        # A launcher may print the traceback and still exit 0.
        refusing = (
            site
            for run in runs
            for raised in exceptions_in(run.log)
            for frame in raised.frames
            for site in setting.sites
            if frame.own and stem(frame.file) == stem(site.file)
            if site.first <= frame.line <= site.last
        )
        refused = None if trial.outcome == "good" else next(refusing, None)
        if refused is None and trial.outcome != "crashed":
            made = {line for run in runs for line in run.edited}
            sites = tuple(site for site in setting.sites if (site.file, site.last) in made)
            return (replace(setting, sites=sites), trial) if sites else None
        if refused is None or len(setting.sites) == 1:
            return None
        setting = replace(setting, sites=tuple(site for site in setting.sites if site != refused))
    return None
