"""The sixth stage: what the user can do about a change. Only what was run is offered as working."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from lossbisect.errors import LossbisectError
from lossbisect.evidence import shown
from lossbisect.explanation.announced import warning_from
from lossbisect.investigation.advise.later import with_later_releases
from lossbisect.investigation.advise.patch import with_patch
from lossbisect.investigation.advise.pin import with_pin
from lossbisect.investigation.advise.setting import with_setting
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.finding import Finding
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.trials import Cures
from lossbisect.progress import log
from lossbisect.report.scrub import scrub_text


def advised(catalog: Catalog, judge: Judge, found: Finding, sources: Mapping[str, str]) -> Finding:
    """`sources` are the user's own files. A part that fails is noted, and the rest go on."""
    if found.status != "found" or found.one_release:
        return found
    judge = replace(judge, experiment=found.experiment, sought=found.verdict)
    cures = Cures(judge, found.good, found.bad, found.change.packages[0])
    parts: dict[str, Callable[[Finding], Finding]] = {"A pin": partial(with_pin, good=found.good)}
    if found.blames_its_package:
        parts |= {
            "A patch": partial(with_patch, catalog.builder, cures),
            "A setting": partial(with_setting, cures, sources),
            "Whether a later release undoes it": partial(with_later_releases, catalog, cures),
            "Whether it was meant": partial(_with_intent, judge),
        }
    for what, part in parts.items():
        try:
            found = part(found)
        except LossbisectError as error:
            found = found.advising(shown("no advice", what=what, cause=error.message))
        except Exception as error:  # The finding is worth more than any advice.
            log.error("%s", scrub_text(traceback.format_exc()))
            cause = f"this is a bug in lossbisect. Please report it: {error!r}"
            found = found.advising(shown("no advice", what=what, cause=cause))
    return found


def _with_intent(judge: Judge, found: Finding) -> Finding:
    (run,) = judge.oracle.observe([found.good], judge.experiment)
    proved = found.proof.swaps if found.proof and found.proof.functions else ()
    if warning := warning_from(proved, run.log):
        return found.advising(shown("announced", version=found.good.label, warning=warning))
    may_be_a_fix = found.change.kind in ("behaviour", "unknown") and judge.on_numbers
    return found.advising(shown("may be a fix")) if may_be_a_fix else found
