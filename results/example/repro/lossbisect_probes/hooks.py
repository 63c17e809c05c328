"""Getting between a library and its callers, as soon as it is imported."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace `owner.name` by `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


class _AfterImport:
    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self.name = name
        self.action = action
        self.searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: Any) -> None:
            # A large import makes only objects that last, so collecting during it is wasted.
            collecting = gc.isenabled()
            gc.disable()
            try:
                execute(module)
            finally:
                if name == "torch":  # Any later, it would keep a model from ever being freed.
                    gc.freeze()
                if collecting:
                    gc.enable()
            sys.meta_path.remove(self)
            self.action(module)

        spec.loader.exec_module = execute_then_act  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Callable[[Any], None]) -> None:
    """Call `action` with the module once the probe has imported it, if it ever does."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, action))
