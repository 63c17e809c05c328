"""Keeping an experiment's torch function mode in force in backward passes too."""

from __future__ import annotations

from typing import Any


def enter_for_good(torch: Any, mode: Any) -> None:
    """torch suspends a mode during each call that it has handled, and `backward` is such a call.

    Without the mode, a checkpointed part would be computed again in another way than it was first.
    """
    variable = torch.autograd.Variable
    engine = variable._execution_engine

    class Engine:
        def __getattr__(self, name: str) -> Any:
            return getattr(engine, name)

        def run_backward(self, *args: Any, **kwargs: Any) -> Any:
            with type(mode)():
                return engine.run_backward(*args, **kwargs)

    variable._execution_engine = Engine()
    mode.__enter__()
