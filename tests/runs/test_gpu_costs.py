"""Time and memory on a made-up GPU, which runs behind Python."""

import sys
from types import SimpleNamespace

import pytest

from lossbisect_probes.recorder import costs


class Cuda:
    def __init__(self):
        self.peak = self.queued_ms = self.waits = 0

    def Event(self, enable_timing):
        event = SimpleNamespace(at=self.queued_ms, record=lambda stream: None)
        event.elapsed_time = lambda later: later.at - event.at
        event.synchronize = lambda: setattr(self, "waits", self.waits + 1)
        return event

    def reset_peak_memory_stats(self):
        self.peak = 0

    def max_memory_allocated(self, number):
        return self.peak

    is_initialized = device_count = current_stream = staticmethod(lambda *_: 1)
    is_current_stream_capturing = staticmethod(lambda: False)


@pytest.fixture
def cuda(monkeypatch):
    made_up = Cuda()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=made_up))
    monkeypatch.setitem(sys.modules, "torch.cuda", made_up)
    monkeypatch.setattr(costs, "_gpu_peaks", {})
    return made_up


def test_the_peak_survives_a_trainer_that_resets_it(cuda):
    costs._keep_gpu_peaks(sys.modules["torch"])
    for cuda.peak in (30, 70, 50):
        cuda.reset_peak_memory_stats()
    assert (cuda.peak, costs._gpu()) == (0, 70)


def test_steps_are_timed_by_the_device_with_no_wait_between_them(cuda):
    clock = costs._StepClock()
    for _ in range(6):
        cuda.queued_ms += 400
        clock.tick(SimpleNamespace(type="cuda"), is_timed=True)
    assert cuda.waits == 1
    first, last = clock.first_and_last()
    assert (clock.steps, last - first) == (6, pytest.approx(2.0))
