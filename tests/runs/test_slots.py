"""Which runs may be under way together."""

import threading

from lossbisect.runs.machine import Gpu, Machine
from lossbisect.runs.slots import Slots

TWO_GPUS = Machine("x", "avx", 1, tuple(Gpu(f"GPU-{n}", "A100", "535", "8.0", n) for n in (0, 1)))


class Run:
    def __init__(self, slots, alone=False):
        self.began, self.end = threading.Event(), threading.Event()

        def hold():
            with slots.take(alone) as self.slot:
                self.began.set()
                self.end.wait(30)

        threading.Thread(target=hold, daemon=True).start()

    def begins(self):
        return self.began.wait(30)

    def waits(self):
        return not self.began.wait(0.1)


def test_a_run_alone_shares_with_none_and_leaves_later_runs_parallel():
    slots = Slots(TWO_GPUS, jobs=2)
    with slots.take(False):
        lone = Run(slots, alone=True)
        assert lone.waits()
        later = [Run(slots), Run(slots)]
        assert later[0].waits()
    assert lone.begins()
    assert all(run.waits() for run in later)
    lone.end.set()
    assert all(run.begins() for run in later)
    assert sorted(run.slot.gpus for run in later) == [("0",), ("1",)]
    for run in later:
        run.end.set()
