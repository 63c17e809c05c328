"""Experiments on dtypes: compute in a wider one, or record each operation's dtype."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from lossbisect_probes.hooks import wrap
from lossbisect_probes.recorder import compiling
from lossbisect_probes.recorder.journal import Journal
from lossbisect_probes.recorder.modes import enter_for_good
from lossbisect_probes.recorder.modules import ModuleWatcher, dtype_name, tensors_in
from lossbisect_probes.recorder.randomness import DRAWS

_CASTS = ("float", "half", "bfloat16")
# These reinterpret or describe a tensor, so a dtype among their arguments is no computation's.
_UNTOUCHED = (
    "view",
    "frombuffer",
    "__get__",
    "__set__",
    "set_",
    "_has_compatible_shallow_copy_type",
)
# These compute nothing. On a wider copy they would give another answer, or a view of that copy.
_VIEWS = ("size", "dim", "numel", "element_size", "data_ptr", "detach", "__getitem__")
# Their own counters and scales must stay float32: kernels refuse another dtype, or misread it.
_BOOKKEEPERS = ("torch.optim.", "torch.amp.grad_scaler", "torch.cuda.amp.grad_scaler")
# Operations that round, as opposed to those that only move or cast values.
_ARITHMETIC = frozenset(
    """add sub rsub mul div truediv rtruediv rdiv pow rpow outer sum mean var std norm cumsum exp
    log log1p sqrt rsqrt sin cos tanh erf sigmoid silu gelu softmax log_softmax logsigmoid
    log_sigmoid logsumexp layer_norm rms_norm group_norm batch_norm cross_entropy nll_loss
    mse_loss""".split()  # noqa: SIM905
)
# These round too, and each of the two kinds has its own switch for TF32.
_PRODUCTS = frozenset(
    """matmul rmatmul mm bmm addmm baddbmm einsum linear
    scaled_dot_product_attention""".split()  # noqa: SIM905
)
_CONVOLUTIONS = frozenset(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in "123")


def widen(torch: Any, journal: Journal) -> None:
    """Compute in float64, or in float32, whatever the code asks for, on the same random numbers.

    A difference that survives this is in the mathematics.
    """
    target = getattr(torch, journal.settings.precision)

    def without_autocast(original: Any, context: Any) -> Any:
        context._enabled = False
        return original(context)

    torch.set_default_dtype(target)
    wrap(torch, "set_default_dtype", lambda original, dtype: None)
    if target == torch.float32:  # Autocast and a CPU's coarse products leave only float64 alone.
        wrap(torch.autocast, "__enter__", without_autocast)
        wrap(torch, "set_float32_matmul_precision", lambda original, precision: None)
    enter_for_good(torch, _widening(torch, journal, lambda *call: True))


def widen_passes(torch: Any, journal: Journal, watcher: ModuleWatcher) -> None:
    """The same for the forward and backward passes alone, in about the memory of a plain run.

    Weights, gradients and the optimizer keep their dtypes. Each operation takes wider copies, and
    what it saves for the backward pass waits in the CPU's memory.
    """
    target = getattr(torch, journal.settings.precision)

    def is_in_a_pass(name: str, caller: str, arguments: Any) -> bool:
        if name in _VIEWS or caller.startswith("torch.distributed."):  # It fills given tensors.
            return False
        return bool(watcher.running) or any(t.dtype == target for t in tensors_in(torch, arguments))

    torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: (tensor.detach().cpu(), tensor.device), lambda kept: kept[0].to(kept[1])
    ).__enter__()
    enter_for_good(torch, _widening(torch, journal, is_in_a_pass))


def _widening(torch: Any, journal: Journal, applies: Callable[[str, str, Any], bool]) -> Any:
    """A mode that widens a call if `applies` says so of its name, its caller and its arguments."""
    target = getattr(torch, journal.settings.precision)
    narrow = [d for d in (torch.float32, torch.float16, torch.bfloat16) if d != target]

    def wider(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return target if value in narrow else value
        if isinstance(value, torch.Tensor) and value.dtype in narrow:
            return value.to(target)
        if type(value) in (list, tuple):
            return type(value)(wider(element) for element in value)
        return value

    def draw(name: str, function: Any, args: Any, kwargs: Any) -> Any:
        # The same seed gives other numbers in float64, so draw in float32 and widen those.
        if name.endswith("_"):
            filled = args[0] if args else kwargs.pop("tensor")
            if filled.dtype != target:
                return function(filled, *args[1:], **kwargs)
            with torch.no_grad():
                drawn = torch.empty_like(filled, dtype=torch.float32)
                return filled.copy_(function(drawn, *args[1:], **kwargs))
        return function(*args, **{**kwargs, "dtype": torch.float32}).to(target)

    class Wider(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            name = getattr(function, "__name__", "")
            kwargs = dict(kwargs or {})
            traced = compiling.is_tracing()
            caller = "" if traced else sys._getframe(1).f_globals.get("__name__", "")
            exempt = journal.busy or name in _UNTOUCHED or caller.startswith(_BOOKKEEPERS)
            if exempt or not applies(name, caller, (args, kwargs)):
                return function(*args, **kwargs)
            if name in _CASTS:
                return args[0].to(target)
            if name in ("rand", "randn", "rand_like", "randn_like") or (
                name in DRAWS and name.endswith("_")
            ):
                return draw(name, function, args, kwargs)
            # A tensor that is written in place must stay the same object.
            in_place = name.endswith("_") and not name.endswith("__")
            kept = 1 if in_place or name == "__setitem__" or name.startswith("__i") else 0
            result = function(
                *args[:kept],
                *wider(tuple(args[kept:])),
                **{key: v if key == "out" else wider(v) for key, v in kwargs.items()},
            )
            # With no tensor to go by, such as in `torch.zeros(3)`, it has the default dtype.
            made = journal.settings.passes_only and not (kept or "out" in kwargs)
            return wider(result) if made else result

    return Wider()


def computed_in(torch: Any, name: str, result: Any) -> str:
    """The dtype of an operation's arithmetic. Under TF32 it is narrower than its result's."""
    if not (result.is_cuda and result.dtype == torch.float32 and name in _PRODUCTS | _CONVOLUTIONS):
        return dtype_name(result.dtype)
    cudnn = torch.backends.cudnn
    switch = torch.backends.cuda.matmul if name in _PRODUCTS else getattr(cudnn, "conv", cudnn)
    # From torch 2.9, reading the older flag raises once a script has set the newer one.
    newer = hasattr(torch.backends, "fp32_precision")
    allowed = switch.fp32_precision == "tf32" if newer else switch.allow_tf32
    able = torch.cuda.get_device_capability(result.device) >= (8, 0)
    return "tf32" if allowed and able and os.getenv("NVIDIA_TF32_OVERRIDE") != "0" else "float32"


def record_operations(torch: Any, journal: Journal, watcher: ModuleWatcher) -> None:
    """Record the dtypes that each module or function computes in, which its output may not show."""
    seen: dict[str, dict[str, Counter[str]]] = {}
    rounding = _ARITHMETIC | _PRODUCTS | _CONVOLUTIONS
    libraries = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)

    def place() -> str:
        """The module that is running, or else the function that called torch."""
        if watcher.running:
            return type(watcher.running[-1]).__name__
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(libraries):
            frame = frame.f_back
        return f"{frame.f_code.co_name}()"

    class Operations(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = function(*args, **(kwargs or {}))
            name = getattr(function, "__name__", "").strip("_")
            floating = isinstance(result, torch.Tensor) and result.is_floating_point()
            if floating and not journal.busy:
                cast = name in (*_CASTS, "to", "type", "type_as") and args[0].is_floating_point()
                if name in rounding or (cast and args[0].dtype != result.dtype):
                    module = seen.setdefault(place(), {})
                    touched = (
                        t for t in tensors_in(torch, (args, result)) if t.is_floating_point()
                    )
                    module.setdefault("held", Counter()).update(
                        dtype_name(t.dtype) for t in touched
                    )
                    if not cast:
                        module.setdefault(name, Counter())[computed_in(torch, name, result)] += 1
            return result

    def report() -> None:
        journal.write("operations", operations=seen)

    Operations().__enter__()
    journal.summaries.append(report)
