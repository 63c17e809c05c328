import random

import pytest

from lossbisect_probes.builtin.repeatability import OTHER_TOKENS, TOKEN, Output, examine


class Simulated:
    """A model of three modules, with the chosen faults in the middle one."""

    def __init__(self, faults):
        self.faults = faults
        self.hardware = random.Random(1)
        self.reload()

    def reload(self):
        self.seeded, self.previous, self.calls = random.Random(0), "", 0

    def call(self, name, *, reseed, trace):
        if reseed:
            self.seeded.seed(0)
        self.calls += 1
        effects = {
            "leak": len(self.previous) if name in (TOKEN, *OTHER_TOKENS) else 0,
            "drift": self.calls,
            "dropout": self.seeded.random(),
            "race": self.hardware.random() * 1e-3,
            "rare race": self.hardware.random() < 0.1,
        }
        self.previous = name
        value = len(name) + sum(effects[fault] for fault in self.faults)
        modules = [("embed", name), ("middle", repr(value)), ("head", repr(value))]
        return Output(repr(value), [value], "dropout" in self.faults, modules if trace else ())


@pytest.mark.parametrize(
    ("faults", "verdict"),
    [
        ([], "repeatable"),
        (["dropout"], "unseeded"),
        (["race"], "noisy"),
        (["rare race"], "noisy"),
        (["race", "dropout"], "noisy"),
        (["leak"], "carried state"),
        (["drift"], "carried state"),
        (["leak", "race"], "carried state"),
        (["leak", "dropout"], "carried state"),
    ],
)
def test_each_cause_is_told_from_the_others_and_placed(faults, verdict):
    finding = examine(Simulated(faults))
    assert (finding.verdict, finding.module) == (verdict, "middle" if faults else None)
