"""A process that imports torch once, and forks a probe for each request.

It reports every top-level module that the import loaded or looked for in vain. The orchestrator
sends it only runs whose own `import torch` would have come out the same.
"""

from __future__ import annotations

import builtins
import contextlib
import gc
import importlib
import importlib.util
import json
import os
import runpy
import signal
import site
import socket
import sys
from typing import Any

from lossbisect_probes.recorder import imports
from lossbisect_probes.shield import kernel

# The script changed a variable before importing torch, so it must be started afresh.
NEEDS_COLD_START = 213
# Read long after torch is imported, or not by torch at all.
_HARMLESS = ("CUBLAS_", "HF_", "TOKENIZERS_", "TRANSFORMERS_", "WANDB_", "KINETO_")


class _Misses:
    """Last among the finders, so it hears only of modules that no other could find."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if path is None:
            self.names.add(name)


def serve(descriptor: int, bytecode: str, sites: list[str]) -> None:
    channel = socket.socket(fileno=descriptor)
    restore = imports.share_bytecode(bytecode, tuple(folder + os.sep for folder in sites))
    misses = _Misses()
    sys.meta_path.append(misses)
    before = dict(os.environ)
    gc.disable()
    importlib.import_module("torch")
    if importlib.util.find_spec("sympy"):  # Every optimizer pulls it in.
        importlib.import_module("sympy")
    gc.freeze()
    gc.enable()
    sys.meta_path.remove(misses)
    restore()
    set_by_torch = {name: value for name, value in os.environ.items() if name not in before}
    loaded = sorted({name.partition(".")[0] for name in sys.modules})
    channel.sendall(json.dumps({"loaded": loaded, "missed": sorted(misses.names)}).encode() + b"\n")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        path, descriptors, _, _ = socket.recv_fds(channel, 4096, 3)
        if not path:
            os._exit(0)
        if os.fork() == 0:
            channel.close()
            _supervise(*descriptors)
            with open(path, encoding="utf-8") as file:
                request = json.load(file)
            _become(request, sites, set_by_torch)
            return
        for passed in descriptors:
            os.close(passed)


def _supervise(status: int, stdout: int, stderr: int) -> None:
    """Returns only in the probe's process. Its parent stays behind to report how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = os.fork()
    if child == 0:
        os.setsid()
        os.write(status, f"{os.getpid()}\n".encode())
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        for passed in (status, stdout, stderr):
            os.close(passed)
        return
    os.close(stdout)
    os.close(stderr)
    _, outcome, usage = os.wait4(child, 0)
    with contextlib.suppress(OSError):
        os.write(status, f"{os.waitstatus_to_exitcode(outcome)} {usage.ru_maxrss}\n".encode())
    os._exit(0)


def _become(request: dict[str, Any], own_sites: list[str], set_by_torch: dict[str, str]) -> None:
    """Turn into what `python script.py` in the requested virtualenv would be, and run it."""
    kernel.enter(request["shield"])
    os.environ.clear()
    os.environ.update({**set_by_torch, **request["variables"]})
    sys.executable, *sys.argv = request["command"]
    sys.prefix = sys.exec_prefix = os.path.dirname(os.path.dirname(sys.executable))
    sys.path[:] = [entry for entry in sys.path if entry and entry not in own_sites]
    if spawn := sys.modules.get("multiprocessing.spawn"):
        spawn.set_executable(sys.executable)
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None  # type: ignore[attr-defined]
    # Forks would share their first random numbers, and an unseeded script seem repeatable.
    sys.modules["torch"].default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    site.addsitedir(request["site"])  # Its .pth files add the base and start the recorder.
    sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
    _watch_until_torch_is_imported()
    runpy.run_path(sys.argv[0], run_name="__main__")


def _watch_until_torch_is_imported() -> None:
    original = builtins.__import__
    variables = dict(os.environ)

    def checking(name: str, *args: Any, **kwargs: Any) -> Any:
        if name.partition(".")[0] == "torch" and builtins.__import__ is checking:
            builtins.__import__ = original
            changed = {key for key, _ in os.environ.items() ^ variables.items()}
            if any(not key.startswith(_HARMLESS) for key in changed):
                os._exit(NEEDS_COLD_START)
        return original(name, *args, **kwargs)

    builtins.__import__ = checking
