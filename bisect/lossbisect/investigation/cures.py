"""Trying a cure: whether some third candidate gives a change's good result."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.comparison.observations import Observations
from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.build import Builder
from lossbisect.environments.installed import find_installed
from lossbisect.environments.model import Candidate
from lossbisect.explanation.functions.contract import Patch, Trial
from lossbisect.investigation.guide import Guide
from lossbisect.investigation.judge import Judge
from lossbisect.progress import passing
from lossbisect.symptoms.numbers import Results


@dataclass(frozen=True)
class CureTester:
    """The judge must be targeting the difference between `good` and `bad`."""

    judge: Judge
    good: Candidate
    bad: Candidate
    package: str

    @property
    def short_runs(self) -> Judge:
        return self.judge.shortened(
            self.good, self.judge.target.step if self.judge.target else None
        )

    @property
    def guide(self) -> Guide | None:
        """The job's, unless it was cut down to show another change."""
        guide = self.judge.guide
        return guide if guide and guide.proved_at in (None, (self.good, self.bad)) else None

    def unguided(self) -> CureTester:
        return replace(self, judge=replace(self.judge, guide=None))

    def is_likely_cure(self, candidate: Candidate) -> bool:
        """By the guide alone, where there is one. So it is never enough to offer it."""
        trials = self.guide.trials(self.good, self.bad, [candidate]) if self.guide else None
        return (trials[0] if trials else self.cure(candidate, proving=False)).is_cure

    def patched(self, patch: Patch) -> Candidate:
        release = traced(self.bad if patch.into_bad else self.good, self.package)
        return release.patched(f"{release.label} with {patch.what}", patch.files)

    def cure(self, candidate: Candidate, proving: bool = True) -> Trial:
        """A trial of what may be offered to the user, which has to give the good results too."""
        trial = self.trial(candidate, proving)
        if trial.outcome != "good" or isinstance(self.judge.symptom, Results):
            return trial
        results = Results()
        judge = Judge(self.judge.oracle, results, results.experiment)
        kept = judge.evaluate(results.agrees_in_full, (self.good, candidate))
        if isinstance(kept, Blocked):
            if kept.out_of_runs:
                return Trial("blocked", blocked=kept)
            kept = None if kept.candidate == self.good else False
        return replace(trial, results="unknown" if kept is None else "kept" if kept else "changed")

    def trial(self, candidate: Candidate, proving: bool = False) -> Trial:
        def judged(seen: Observations) -> Trial:
            return self.judge.symptom.judge_cure(replace(seen, proving=proving))

        answer = self.judge.evaluate(judged, (self.good, self.bad, candidate), quick=True)
        if not isinstance(answer, Blocked):
            if answer.outcome == "good" and not proving:
                passing(f"  {candidate.label} is like {self.good.label}.")
            return answer
        if answer.out_of_runs:
            return Trial("blocked", blocked=answer)
        (run,) = self.judge.oracle.observe([candidate], self.short_runs.experiment)
        return Trial("crashed", run.log[-8000:])


def traced(candidate: Candidate, package: str) -> Candidate:
    """Only this package's calls are traced, and it is the one that a patch goes into."""
    return replace(candidate, packages=(package,))


def root_of(builder: Builder, candidate: Candidate, package: str) -> Path | None:
    """The folder that the package is installed in."""
    environment = candidate.environment()
    if environment.layer and environment.layer.name == package:
        return environment.layer.folder
    installed = find_installed(builder.build(environment).sites, package)
    return installed.site if installed else None
