"""Restating what a run read on a node, so that this machine can tell when it is stale."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

from lossbisect.runs import inputs, variables

# They describe the machine or the run's place on it, so ours would be wrong there.
_NODES_OWN = tuple(
    """HOME PATH PWD OLDPWD USER LOGNAME HOSTNAME SHELL TMPDIR VIRTUAL_ENV CONDA_ LD_ PYTHONPATH
    CUDA_VISIBLE_DEVICES CUDA_HOME HF_HOME HF_HUB_CACHE XDG_ LOSSBISECT_ RAY_ UV_ RANK LOCAL_RANK
    WORLD_SIZE OMP_NUM_THREADS""".split()  # noqa: SIM905
)


def is_nodes_own(name: str) -> bool:
    return any(name.startswith(own) if own[-1] == "_" else name == own for own in _NODES_OWN)


def portable(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that can change a number, less those that name a place on one machine."""
    numeric = variables.numeric(environ)
    return {n: v for n, v in numeric.items() if not v.startswith("/") and not is_nodes_own(n)}


def unsent(read: Mapping[str, str], given: Collection[str]) -> dict[str, str]:
    """The variables that a probe read which are set here, and were otherwise on the node."""
    ours = inputs.sign_variables(read, os.environ)
    differing = (name for name in read if read[name] != ours[name] and name not in given)
    return {n: os.environ[n] for n in differing if n in os.environ and not is_nodes_own(n)}


def restate_variables(read: Mapping[str, str], given: Collection[str]) -> dict[str, str]:
    """One that only the node has keeps its signature, so the run is never taken as current."""
    ours = inputs.sign_variables(read, os.environ)
    return {n: ours[n] if n in given or is_nodes_own(n) else read[n] for n in read}


def restate_inputs(read: Mapping[str, str], shipped: Mapping[str, str]) -> dict[str, str]:
    """A node's own data keeps its signature, which holds only if this machine has it too."""
    restated = {}
    for path, signature in read.items():
        if path in shipped:
            restated[path] = shipped[path]
        # Each node has a hub cache of its own. `Run.models` checks that they agree.
        elif "/huggingface/" not in path or inputs.signature(path) == signature:
            restated[path] = signature
    return restated
