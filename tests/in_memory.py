"""The real commands on made-up runs: nothing is installed, and no process is started.

done = memory.run([1.0, 1.0, 2.0])  # Releases 1.0, 1.1 and 1.2, whose losses have these scales.
"""

from dataclasses import dataclass, field

import lossbisect
from lossbisect.environments.build import Builder, Virtualenv
from lossbisect.environments.model import Candidate, Environment, Pin
from lossbisect.environments.pythons import own_python
from lossbisect.investigation.spaces import Line, Space
from lossbisect.investigation.stages import resolve
from lossbisect.runs.machine import Machine
from lossbisect.runs.model import Failure, Run
from lossbisect.trace import Series, Trace

METRICS = ("loss", "grad_norm")
BROKEN = Failure("crash", "TypeError: this release is broken")


@dataclass
class Releases(Space):
    """From toy 1.N to toy 1.M."""

    minors: range

    @classmethod
    def between(cls, reader, good, bad):
        first, last = (int(word.removeprefix("1.")) for word in (good, bad))
        return cls(range(first, last + 1))

    def planned(self):
        versions = [f"1.{minor}" for minor in self.minors]
        python = own_python()
        return Line(
            [Candidate(v, Environment(python, (Pin("toy", v),)), ("toy",)) for v in versions], "toy"
        )


@dataclass
class InMemory:
    """An executor. A release is a scale, a `Failure`, or a function from a step to its loss."""

    releases: list = field(default_factory=list)
    steps: int = 5
    seconds_per_step: float = 0.0
    # Each run that was made: its release, its mode and its last step.
    made: list = field(default_factory=list)
    # The run at which Ctrl-C is pressed, counted from 0.
    interrupted_at: int | None = None

    machine = Machine("made-up", "", threads=1)
    slots = 1

    def install(self, monkeypatch):
        monkeypatch.setattr("lossbisect.commands.session._executor", lambda *_: self)
        monkeypatch.setattr(resolve, "SPACES", [Releases])
        monkeypatch.setattr(Builder, "build", lambda *_: Virtualenv(None, (), ()))

    def run(self, releases, command=lossbisect.run, **options):
        self.releases = list(releases)
        options = lossbisect.Options(
            package="toy", probe="train.py", **{"explain": False, **options}
        )
        return command("1.0", f"1.{len(self.releases) - 1}", options).result

    def scan(self, releases, **options):
        return self.run(releases, lossbisect.scan, **options)

    def execute(self, task, folder, alone=False):
        if len(self.made) == self.interrupted_at:
            raise KeyboardInterrupt
        version, last = task.environment.versions["toy"], self._last_step(task.experiment)
        self.made.append((version, task.experiment.mode, last))
        release = self.releases[int(version.removeprefix("1."))]
        if isinstance(release, Failure):
            return Run(failure=release)
        loss = release if callable(release) else lambda step: release / (step + 0.3)
        steps = tuple(range(1, last + 1))
        series = [Series(name, steps, tuple(map(loss, steps))) for name in METRICS]
        return Run(
            Trace(tuple(series), complete=last == self.steps),
            stopped_at=last if last < self.steps else None,
            seconds=last * self.seconds_per_step,
            seconds_per_step=self.seconds_per_step,
        )

    def prepare(self, environment):
        pass

    def close(self):
        pass

    def _last_step(self, experiment):
        """As the recorder stops a probe."""
        last = experiment.steps or self.steps
        while last < self.steps and (last - 1) * self.seconds_per_step < experiment.patience:
            last *= 10
        return min(last, self.steps)


def boundaries(result):
    return [(change.last_good, change.first_bad) for change in result.changes]
