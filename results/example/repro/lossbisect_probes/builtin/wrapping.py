"""What `--wrap` does to a model."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Collection
from typing import Any, Callable

import torch

from lossbisect_probes.builtin.exits import BadInput, CannotRun
from lossbisect_probes.builtin.switches import Switches


def check_wrap(switches: Switches, device: torch.device, *, backward: bool) -> None:
    """Refuse before the model is loaded, where that can be known."""
    name = switches.wrap
    if name == "deepspeed-kernels":
        if device.type != "cuda":
            raise CannotRun("DeepSpeed's kernel injection needs CUDA, and this run is on the CPU.")
        if backward:
            raise CannotRun("DeepSpeed's injected kernels have no backward; use --probe logits.")
    if name in ("deepspeed", "deepspeed-kernels"):
        if not importlib.util.find_spec("deepspeed"):
            raise CannotRun("DeepSpeed is missing; add --with deepspeed --build deepspeed.")
        if switches.dtype == "float64":
            raise CannotRun("DeepSpeed doesn't run in float64.")
        # Read on import, which transformers may be the first to do.
        os.environ.setdefault("DS_ACCELERATOR", device.type)
    if name == "bettertransformer" and not importlib.util.find_spec("optimum"):
        raise CannotRun("optimum is missing; add --with 'optimum<2'.")
    if name == "compile" and not hasattr(torch, "compile"):
        raise CannotRun(f"torch {torch.__version__} has no torch.compile.")


def wrap(model: Any, switches: Switches, device: torch.device, *, backward: bool) -> Any:
    """The model to call. Training under DeepSpeed takes an optimizer: see `deepspeed_engine`."""
    name = switches.wrap
    if name == "none" or (name == "deepspeed" and backward):
        return model
    if name == "compile":
        return torch.compile(model)
    if name == "bettertransformer":
        wrapped = _better_transformer(model)
    elif name in ("deepspeed", "deepspeed-kernels"):
        wrapped = _deepspeed_inference(model, switches, device)
    else:
        returned = _users_function(name)(model)
        wrapped = model if returned is None else returned
        if not isinstance(wrapped, torch.nn.Module):
            raise BadInput(f"--wrap {name} must return a torch module, or None to keep the model.")
        return wrapped
    wrapped.train(switches.mode == "train")
    return wrapped


def plain_name(name: str, plain: Collection[str]) -> str:
    """A wrapped model's name for a part, without the levels that wrappers put around it."""
    known = {part for each in plain for part in each.split(".")}
    parts = [part for part in name.split(".") if part in known]
    tails = (".".join(parts[start:]) for start in range(len(parts)))
    found = next((tail for tail in tails if tail in plain), name)
    # Something that a wrapper added must not pass for the module that holds it.
    return found if found.rpartition(".")[2] == name.rpartition(".")[2] else name


def deepspeed_engine(
    model: Any, optimizer: Any, switches: Switches, device: torch.device, grad_accum: int = 1
) -> Any:
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": grad_accum,
        "gradient_clipping": 0.0,
        "bf16": {"enabled": switches.dtype == "bfloat16"},
        "fp16": {"enabled": switches.dtype == "float16", "loss_scale": 1.0},
    }
    engine, *_ = _deepspeed(device).initialize(model=model, optimizer=optimizer, config=config)
    engine.train(switches.mode == "train")
    return engine


def _deepspeed(device: torch.device) -> Any:
    # A group of one, made here so that DeepSpeed needs no launcher, MPI or fixed port.
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_SIZE="1")
    if not torch.distributed.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    return importlib.import_module("deepspeed")


def _deepspeed_inference(model: Any, switches: Switches, device: torch.device) -> Any:
    inject = switches.wrap == "deepspeed-kernels"
    engine = _deepspeed(device).init_inference(
        model, dtype=getattr(torch, switches.dtype), replace_with_kernel_inject=inject
    )
    if inject and not any(
        type(module).__module__.startswith("deepspeed.") for module in engine.module.modules()
    ):
        raise CannotRun(f"DeepSpeed injected no kernel into {type(model).__name__}.")
    return engine


def _better_transformer(model: Any) -> Any:
    try:
        from optimum.bettertransformer import BetterTransformer

        return BetterTransformer.transform(model)
    except (ImportError, RuntimeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise CannotRun(f"this optimum can't apply BetterTransformer: {reason}") from error


def _users_function(name: str) -> Callable[[Any], Any]:
    module_name, _, function_name = name.partition(":")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if f"{module_name}.".startswith(f"{error.name}."):
            raise BadInput(f"--wrap {name}: no {module_name} in the working directory.") from error
        raise CannotRun(f"{module_name} needs {error.name}; add it with --with.") from error
    function: Callable[[Any], Any] | None = getattr(module, function_name, None)
    if not callable(function):
        raise BadInput(f"--wrap {name}: {module_name} has no function {function_name}.")
    return function
