"""Trying a cure: whether some third candidate gives a change's good result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lossbisect.environments.build import Builder
from lossbisect.environments.installed import find_installed
from lossbisect.environments.model import Candidate
from lossbisect.explanation import swapped
from lossbisect.explanation.functions import Trial
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Blocked
from lossbisect.storage import digest


@dataclass(frozen=True)
class Cures:
    """The judge must be seeking the difference between `good` and `bad`."""

    judge: Judge
    good: Candidate
    bad: Candidate
    package: str

    @property
    def brief(self) -> Judge:
        return self.judge.shortened(
            self.good, self.judge.sought.step if self.judge.sought else None
        )

    def patched(self, files: Mapping[str, str]) -> Candidate:
        name, bad = digest(files)[:6], traced(self.bad, self.package)
        return bad.patched(f"{bad.label} patch {name}", files)

    def trial(self, candidate: Candidate) -> Trial:
        judged = partial(swapped.judge_patch, criterion=self.judge.criterion)
        answer = self.judge.ask(judged, (self.good, self.bad, candidate), screening=True)
        if not isinstance(answer, Blocked):
            return answer
        if answer.spent:
            return Trial("spent")
        (run,) = self.judge.oracle.observe([candidate], self.brief.experiment)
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
