"""Asking for repeatable kernels whatever the script asks for, and naming those that aren't."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable
from typing import Any

from lossbisect_probes.builtin.kernels import avoid_cudnn_attention, make_attention_repeat
from lossbisect_probes.hooks import wrap

# The two settings under which cuBLAS promises the same results.
_WORKSPACES = (":4096:8", ":16:8")
_UNREPEATABLE = re.compile(
    r"(.+?) (?:does not have a deterministic implementation"
    r"|defaults to a non-deterministic algorithm)"
)


def ask_for(torch: Any, note: Callable[[str], None]) -> None:
    if os.environ.get("CUBLAS_WORKSPACE_CONFIG") not in _WORKSPACES:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = _WORKSPACES[0]
    # What `torch.use_deterministic_algorithms` also sets, by importing the whole compiler.
    os.environ["TORCHINDUCTOR_DETERMINISTIC"] = "1"

    def algorithms(original: Any, mode: bool, warn_only: bool = False) -> None:
        """An operation with no deterministic form should make a run noisy, not impossible."""
        original(True, warn_only=warn_only or not mode)

    def backward(original: Any, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("tensors", kwargs.get("outputs"))
        roots = given if isinstance(given, (list, tuple)) else [given]
        make_attention_repeat(*(root for root in roots if isinstance(root, torch.Tensor)))
        return original(*args, **kwargs)

    wrap(torch._C, "_set_deterministic_algorithms", algorithms)
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    _hold_cudnn_flag(torch, "benchmark", False)
    _hold_cudnn_flag(torch, "deterministic", True)
    avoid_cudnn_attention()
    for name in ("backward", "grad"):
        wrap(torch.autograd, name, backward)
    _note_warnings(note)


def _hold_cudnn_flag(torch: Any, name: str, value: bool) -> None:
    """Against `cudnn.flags()` and against an assignment, which keeps a setter of its own."""
    private = f"_set_cudnn_{name}"
    wrap(torch._C, private, lambda original, _: original(value))
    vars(type(torch.backends.cudnn))[name].setter = held = getattr(torch._C, private)
    held(value)


def _note_warnings(note: Callable[[str], None]) -> None:
    """torch names each such operation in a warning, and many scripts turn all warnings off."""
    add_filter = warnings.filterwarnings

    def keep_ours_first(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        add_filter("always", _UNREPEATABLE.pattern)

    def show(original: Any, warning: Any) -> None:
        if found := _UNREPEATABLE.match(str(warning.message)):
            note(f"`{found[1]}` ran with no repeatable kernel, so runs may still differ.")
        else:
            original(warning)

    add_filter("always", _UNREPEATABLE.pattern)
    for name in ("filterwarnings", "simplefilter", "resetwarnings"):
        wrap(warnings, name, keep_ours_first)
    # Unlike `showwarning`, which logging replaces, this hears of every warning that passes.
    wrap(warnings, "_showwarnmsg", show)
