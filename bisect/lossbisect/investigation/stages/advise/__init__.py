"""What the user can do about a change. Only what was run is offered as working."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lossbisect.errors import LossbisectError
from lossbisect.evidence import shown
from lossbisect.explanation.announced import warning_from
from lossbisect.investigation.catalog import Catalog
from lossbisect.investigation.cures import CureTester
from lossbisect.investigation.finding import Finding, choose_answer, main_of
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.stages.advise import later
from lossbisect.investigation.stages.advise.gap import Gap
from lossbisect.investigation.stages.advise.patch import with_patch, with_patch_on
from lossbisect.investigation.stages.advise.pin import with_good_pin
from lossbisect.investigation.stages.advise.setting import with_setting
from lossbisect.investigation.stages.ends import Ends
from lossbisect.progress import log


@dataclass(frozen=True)
class Adviser:
    catalog: Catalog
    # Takes secrets out of a patch, as happens when it is written.
    scrub_patch: Callable[[str], str]
    enabled: bool = True

    @property
    def likely_runs(self) -> int:
        return 15 if self.enabled else 0

    def __call__(
        self, ends: Ends, by_release: Sequence[Finding], findings: Sequence[Finding]
    ) -> list[Finding]:
        """The findings, with advice on the releases of the answer and of the main change."""
        advised = list(findings)
        if not self.enabled or ends.judge.oracle.halted:
            return advised
        releases = {found.arrives_at: found for found in by_release}
        for position in (choose_answer(findings, ends.judge.target), main_of(findings)):
            if position is not None and (
                found := releases.pop(findings[position].arrives_at, None)
            ):
                advice = self._advised(ends, by_release, found)
                advised[position] = findings[position].advised_as(advice)
        return advised

    def _advised(self, ends: Ends, findings: Sequence[Finding], found: Finding) -> Finding:
        """A part that fails is noted, and the rest go on."""
        if found.status != "found" or found.one_release:
            return found
        release, runs = found.change.first_bad, ends.judge.oracle.runs_started
        log.info("Looking for what to do about %s, after %d runs", release, runs)
        judge = ends.judge.running(found.experiment).targeting(found.verdict)
        tester = CureTester(judge, found.good, found.bad, found.change.packages[0])
        # A patch or a setting is about this change. Another release has to be free of them all.
        gap = Gap.around(found, ends, findings)
        parts: dict[str, Callable[[Finding], Finding]] = {}
        if gap:
            parts["A pin"] = partial(with_good_pin, self.catalog, gap)
        if found.blames_its_package:
            parts["A patch"] = partial(with_patch, self.catalog.builder, self.scrub_patch, tester)
            # Behind a further change, no patch of this one could give the good results.
            if gap and len(gap.changes) == 1 and (end := ends.line.ends[1]) != found.bad:
                on_the_end = partial(with_patch_on, self.catalog.builder, tester, end)
                parts[f"Whether the patch helps on {end.label}"] = on_the_end
            parts["A setting"] = partial(with_setting, tester)
            parts["Whether it was meant"] = partial(_with_intent, judge)
        if found.blames_its_package and found.stands and gap:
            parts[later.WHAT] = partial(later.with_later_releases, self.catalog, gap)
        for what, part in parts.items():
            try:
                found = part(found)
            except LossbisectError as error:
                found = found.advising(shown("no advice", what=what, cause=error.message))
            except Exception as error:  # The finding is worth more than any advice.
                log.exception("")
                cause = f"this is a bug in lossbisect. Please report it: {error!r}"
                found = found.advising(shown("no advice", what=what, cause=cause))
        return found


def _with_intent(judge: Judge, found: Finding) -> Finding:
    (run,) = judge.oracle.observe([found.good], judge.experiment)
    proved = found.proof.swaps if found.proof and found.proof.functions else ()
    if warning := warning_from(proved, run.log):
        return found.advising(shown("announced", version=found.good.label, warning=warning))
    may_be_a_fix = found.change.kind in ("behaviour", "unknown") and not judge.symptom.bad_is_worse
    return found.advising(shown("may be a fix")) if may_be_a_fix else found
