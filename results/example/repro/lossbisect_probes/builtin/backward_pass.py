"""The gradients probe's pass, and the tensors that it leaves for comparison."""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path
from typing import Any

import numpy
import torch

import lossbisect_probes
from lossbisect_probes.builtin.attention import watch_attention
from lossbisect_probes.builtin.exits import CannotRun
from lossbisect_probes.builtin.language_model import cross_entropy, logits_of, read_text
from lossbisect_probes.builtin.loading import load, widen
from lossbisect_probes.builtin.projections import log_projections
from lossbisect_probes.builtin.switches import Switches, artifacts_folder
from lossbisect_probes.builtin.wrapping import deepspeed_engine, plain_name, wrap


def measure(switches: Switches, loss_name: str, batch_size: int, seq_len: int) -> None:
    loaded = load(switches, "AutoModelForCausalLM", backward=True)
    ids, following = read_text(loaded, batch_size, seq_len)
    plain = dict(loaded.model.named_parameters())
    head = getattr(loaded.model.get_output_embeddings(), "weight", None)
    # Releases rename the head, which must not change the signs that it is projected on.
    keys = {name: "head" for name, parameter in plain.items() if parameter is head}
    model = wrap(loaded.model, switches, loaded.device, backward=True)
    if switches.wrap == "deepspeed":
        # The engine won't go backward without an optimizer, though this one never steps.
        optimizer = torch.optim.AdamW(model.parameters())
        model = deepspeed_engine(model, optimizer, switches, loaded.device)
    parameters = _by_plain_name(model, plain)
    finished: dict[str, None] = {}
    for name, parameter in parameters.items():
        parameter.register_hook(functools.partial(_note, finished, name))

    logits, ran = watch_attention(lambda: logits_of(model, ids, switches), switches)
    loss = cross_entropy(logits, following) if loss_name == "cross-entropy" else logits.mean()
    if not loss.requires_grad:
        raise CannotRun(f"--wrap {switches.wrap} leaves no backward pass; use --probe logits.")
    if switches.wrap == "deepspeed":
        model.backward(loss)
    else:
        loss.backward()
    gradients = {name: _gradient(parameters[name], switches) for name in {**finished, **parameters}}

    print(f"step 1 loss: {loss.item()!r}")
    keyed = [(keys.get(name, name), gradient) for name, gradient in gradients.items()]
    print(f"step 1 grad_norm: {log_projections('grad', keyed, step=1)!r}")
    lossbisect_probes.log("logits_norm", log_projections("logits", [("", logits)], step=1), step=1)
    if os.environ.get("LOSSBISECT_KEEP_TENSORS") == "1" and (folder := artifacts_folder()):
        largest = max(parameters.values(), key=lambda parameter: int(parameter.numel()))
        manifest = {
            "format": 1,
            "model": switches.model,
            "device": loaded.device.type,
            "dtype": str(largest.dtype).removeprefix("torch."),
            "autocast": None if switches.autocast == "off" else switches.autocast,
            "attention": ran.attention,
            "sdpa_kernel": ran.sdpa_kernel,
            "wrap": switches.wrap,
            "loss": repr(loss.item()),
            "logits": _save(folder, "logits.npy", "logits", logits),
            # In the order that the backward pass finished them.
            "parameters": [
                _save(folder, f"gradient-{order:05}.npy", name, gradient)
                for order, (name, gradient) in enumerate(gradients.items())
            ],
        }
        # Last, so that a manifest vouches for its tensors.
        (folder / "gradients.json").write_text(json.dumps(manifest, indent=1))


def _by_plain_name(model: Any, plain: dict[str, Any]) -> dict[str, Any]:
    names = {id(parameter): name for name, parameter in plain.items()}
    found: dict[str, Any] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            known = names.get(id(parameter)) or plain_name(name, plain)
            found[name if known in found else known] = parameter
    return found


def _note(finished: dict[str, None], name: str, _gradient: torch.Tensor) -> None:
    finished[name] = None


def _gradient(parameter: Any, switches: Switches) -> torch.Tensor:
    gradient = parameter.grad
    if gradient is None and switches.wrap == "deepspeed":
        from deepspeed.utils import safe_get_full_grad

        gradient = safe_get_full_grad(parameter)
    if gradient is None:
        return torch.zeros_like(parameter)
    return gradient.to_dense() if gradient.is_sparse else gradient


def _save(folder: Path, file: str, name: str, tensor: torch.Tensor) -> dict[str, object]:
    numpy.save(folder / file, widen(tensor.detach().cpu()).contiguous().numpy(), allow_pickle=False)
    return {"name": name, "file": file, "shape": list(tensor.shape)}
