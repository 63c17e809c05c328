"""Trying a cure: whether some third candidate gives a change's good result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from lossbisect.comparison.verdict import Blocked
from lossbisect.environments.build import Builder
from lossbisect.environments.installed import find_installed
from lossbisect.environments.model import Candidate
from lossbisect.explanation.functions.contract import Trial
from lossbisect.investigation.judge import Judge
from lossbisect.storage import digest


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

    def patched(self, files: Mapping[str, str]) -> Candidate:
        name, bad = digest(files)[:6], traced(self.bad, self.package)
        return bad.patched(f"{bad.label} patch {name}", files)

    def trial(self, candidate: Candidate) -> Trial:
        sides = self.good, self.bad, candidate
        answer = self.judge.evaluate(self.judge.symptom.judge_cure, sides, quick=True)
        if not isinstance(answer, Blocked):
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
