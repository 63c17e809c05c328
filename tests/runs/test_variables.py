"""What a probe inherits."""

import contextlib

from lossbisect.cache import Cache
from lossbisect.candidates.sources import read_sources
from lossbisect.environments.build import Builder
from lossbisect.environments.model import Environment
from lossbisect.environments.pythons import own_python
from lossbisect.runs.local import LocalExecutor
from lossbisect.runs.machine import this_machine
from lossbisect.runs.model import WHOLE, Task
from lossbisect.runs.probe import Probe


def test_variables_that_ask_for_a_package_do_not_reach_an_environment(
    index, project, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_HUB_ENABLE_HF_TRANSFER", "1")
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    monkeypatch.setenv("MY_OWN", "kept")
    command = 'echo "seen: ${HF_HUB_ENABLE_HF_TRANSFER-unset} $MPLBACKEND $MY_OWN"'
    probe = Probe.named(None, command, (), {}, None, None, project)
    task = Task(Environment(own_python(), ()), probe, (), False, WHOLE)
    builder = Builder(Cache(), read_sources())
    with contextlib.closing(LocalExecutor(builder, this_machine("cpu"))) as executor:
        executor.execute(task, tmp_path / "run")
    assert "seen: unset agg kept" in (tmp_path / "run" / "log.txt").read_text()
