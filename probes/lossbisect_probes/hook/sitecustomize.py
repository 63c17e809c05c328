"""This folder is on a run's PYTHONPATH, so that every Python that it starts is protected."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if folder != _here]
if sys.version_info >= (3, 9):  # noqa: UP036 (a system's own Python may be older)
    _probes = os.path.dirname(os.path.dirname(_here))
    sys.path += [_probes] * (_probes not in sys.path)
    from lossbisect_probes import protection

    protection.start()
# The file of this name that Python would have found otherwise.
_hidden = PathFinder.find_spec("sitecustomize")
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(module_from_spec(_hidden))
