"""What a probe inherits."""

import contextlib
from dataclasses import replace

from lossbisect.cache import Cache
from lossbisect.candidates.sources import read_sources
from lossbisect.environments.build import Builder
from lossbisect.environments.model import Environment, Pin
from lossbisect.environments.pythons import own_python
from lossbisect.runs.local import LocalExecutor
from lossbisect.runs.machine import this_machine
from lossbisect.runs.model import WHOLE, Task
from lossbisect.runs.probe import Probe
from lossbisect.runs.variables import compiled_in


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


def test_no_release_or_patch_loads_the_kernel_that_another_compiled(tmp_path):
    old, new = (Environment(own_python(), (Pin("toy", version),)) for version in ("1.0", "1.1"))
    patched = replace(new, patch=(("toy/__init__.py", ""),))
    folders = [
        compiled_in(tmp_path, one)["TORCH_EXTENSIONS_DIR"] for one in (old, new, patched, new)
    ]
    assert (len(set(folders)), folders[1]) == (3, folders[3])
