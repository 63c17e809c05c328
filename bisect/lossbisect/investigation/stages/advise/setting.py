"""Trying, on the bad release, arguments that the user could add to their own calls."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, replace

from lossbisect.evidence import shown
from lossbisect.explanation.settings import settings_to_try
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding
from lossbisect_probes.recorder.arguments import VARIABLE

MOST_SETTINGS = 8


def with_setting(tester: CureTester, sources: Mapping[str, str], found: Finding) -> Finding:
    if not (found.proof and found.proof.bad and sources):
        return found
    (run,) = tester.judge.oracle.observe([found.good], tester.judge.experiment)
    guesses = settings_to_try(found.proof.swaps, found.proof.bad, sources, "cuda" in run.devices)
    tried = []
    for setting in guesses[:MOST_SETTINGS]:
        described = json.dumps(asdict(setting), default=sorted, sort_keys=True)
        label = f"{found.bad.label} with {setting}"
        trial = tester.trial(replace(found.bad, label=label, variables=((VARIABLE, described),)))
        if trial.blocked:
            break
        if trial.outcome == "good":
            facts = {"setting": setting, "release": found.bad.label, "how": trial.how}
            return found.changed(setting=str(setting)).advising(
                shown("setting", trial.covered, **facts)
            )
        tried.append(f"{setting.name}={setting.value}")
    return found.advising(shown("no setting", tried=tried)) if tried else found
