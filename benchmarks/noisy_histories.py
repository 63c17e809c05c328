"""How often the real judge and search accuse wrongly, over simulated noisy histories.

python benchmarks/noisy_histories.py [COUNT]

Each history has 4 to 60 releases, a tenth of them untestable, and no, one or two changes. A change
is 0.3 to 300 times the noise, and starts at a random step. The noise is Gaussian or heavy-tailed,
and either fresh at each step or accumulating.
"""

import random
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lossbisect.comparison.verdict import Overrides
from lossbisect.environments.model import Candidate, Environment
from lossbisect.environments.pythons import own_python
from lossbisect.investigation.finding import choose_answer
from lossbisect.investigation.judge import Judge
from lossbisect.investigation.oracle import Oracle
from lossbisect.investigation.spaces import Line
from lossbisect.investigation.stages.bisect import bisect
from lossbisect.investigation.stages.confirm import confirm
from lossbisect.runs.model import WHOLE, Failure, Run
from lossbisect.runs.runner import Job
from lossbisect.symptoms.numbers import Results
from lossbisect.trace import Series, Trace

STEPS = tuple(range(1, 9))
NOISE = 1e-3


class History:
    """Stands in for the runner."""

    max_runs = None
    typical_seconds = 0.0

    def __init__(self, seed: int) -> None:
        self.random = chance = random.Random(seed)
        self.count = chance.randint(4, 60)
        self.changes = {
            release: (chance.choice((-1, 1)) * 0.3 * 1000 ** chance.random(), chance.choice(STEPS))
            for release in chance.sample(range(1, self.count), chance.choice((0, 1, 1, 1, 2)))
        }
        self.broken = {n for n in range(1, self.count - 1) if chance.random() < 0.1}
        self.heavy, self.accumulating = chance.random() < 0.3, chance.random() < 0.5
        self.made: dict[Job, Run] = {}

    def start(self, jobs: Iterable[Any]) -> None: ...

    prepare = start

    def is_fresh(self, run: Run) -> bool:
        return True

    def rerun(self, jobs: Iterable[Job]) -> list[Run]:
        return []

    def has_started(self, job: Job) -> bool:
        return job in self.made

    @property
    def started(self) -> int:
        return len(self.made)

    def run(self, job: Job) -> Run:
        if job not in self.made:
            self.made[job] = self._simulate(int(job.candidate.label))
        return self.made[job]

    def _simulate(self, release: int) -> Run:
        if release in self.broken:
            return Run(failure=Failure("crash", "broken"))
        values, noise = [], 0.0
        for step in STEPS:
            outlier = 5 if self.heavy and self.random.random() < 0.1 else 1
            noise = noise * self.accumulating + self.random.gauss(0, outlier)
            shift = sum(
                by for at, (by, since) in self.changes.items() if at <= release and since <= step
            )
            values.append(1 + 1 / step + NOISE * (noise + shift))
        trace = Trace((Series("loss", STEPS, tuple(values)),))
        return Run(trace, folder=Path(str(len(self.made))))


def play(seed: int) -> tuple[str, int]:
    history = History(seed)
    empty = Environment(own_python(), ())
    candidates = [Candidate(str(n), empty) for n in range(history.count)]
    runner: Any = history
    judge = Judge(Oracle(runner, Overrides(), print), Results(), WHOLE)
    ends = judge.compare(candidates[0], candidates[-1])
    if ends.agrees:
        return "false no change" if history.changes else "right", history.started
    if ends.relation == "unsure":
        return "inconclusive" if history.changes else "inconclusive, nothing there", history.started
    judge, line = judge.targeting(ends), Line(candidates, "toy")
    findings = confirm(judge, line, bisect(judge, line))
    for found in findings:
        span = range(int(found.change.last_good) + 1, int(found.change.first_bad) + 1)
        if not set(span) & set(history.changes):
            return "wrong accusation", history.started
    status = findings[choose_answer(findings, ends) or 0].status
    return "right" if status == "found" else status, history.started


def simulate(count: int) -> tuple[Counter[str], float]:
    played = [play(seed) for seed in range(count)]
    return Counter(outcome for outcome, _ in played), sum(runs for _, runs in played) / count


if __name__ == "__main__":
    total = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    outcomes, mean_runs = simulate(total)
    for name in dict.fromkeys(["right", "wrong accusation", "false no change", *outcomes]):
        print(f"{name:<30}{outcomes[name]:>6}{outcomes[name] / total:>8.1%}")
    print(f"{mean_runs:.0f} runs a history, on average")
