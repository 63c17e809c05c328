"""What a draft says about models: tiny configurations, tiny checkpoints and what to print."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

from lossbisect_probes.draft import data, sizes

# A checkpoint's own settings for where it is.
_LOCATING = ("revision", "cache_dir", "subfolder")


def is_module(thing: Any) -> bool:
    return "torch" in sys.modules and isinstance(thing, sys.modules["torch"].nn.Module)


def is_config(thing: Any) -> bool:
    return not is_module(thing) and hasattr(type(thing), "get_config_dict")


def stored_fields(config: Any, source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """As the checkpoint has them, since a loaded configuration has one release's defaults too."""
    where = {name: options[name] for name in _LOCATING if name in options}
    with contextlib.suppress(Exception):
        return dict(type(config).get_config_dict(source, local_files_only=True, **where)[0])
    return dict(config.to_diff_dict())


def tiny_fields(config: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, and each size and special token that `config` has. `Values` makes them small."""
    implied = {
        name: value
        for name, value in vars(config).items()
        if isinstance(value, int) and (sizes.is_size(name) or name.endswith("token_id"))
        if name != "max_length"
    }
    fields = {**implied, **given}
    if "id2label" in fields:
        fields["num_labels"] = len(fields["id2label"])
    if 1 < (fields.get("num_key_value_heads") or 0) < fields.get("num_attention_heads", 0):
        fields["num_key_value_heads"] = 2  # Still fewer than the heads.
    layers = getattr(config, "num_hidden_layers", 0) or 0
    for name, value in fields.items():
        if isinstance(value, list) and len(value) == layers > 2:  # One entry for each layer.
            fields[name] = [value[0], value[-1]]
        elif name.endswith("window") and isinstance(value, int) and value > sizes.WINDOW:
            fields[name] = sizes.WINDOW
    return fields


def plain_settings(model: Any) -> dict[str, Any]:
    """The part of its configuration that a job may set after loading it."""
    config = getattr(model, "config", None)
    settings = vars(config).items() if is_config(config) else ()
    return {k: v for k, v in settings if v is None or isinstance(v, (int, float, str))}


def writes_to(model: Any) -> int:
    """A count that grows whenever one of its weights is changed in place."""
    return sum(weight._version for weight in model.parameters())


def under_autocast() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and (torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled()))


def printing(label: str, expression: str, value: Any) -> str | None:
    """A statement that prints the gist of a value. None for one that holds no numbers."""
    if data.is_array(value) or type(value).__module__ == "numpy":
        if "float" not in data.dtype_of(value):
            expression += ".tolist()"
        elif type(value).__name__ == "Tensor":
            expression += ".double().sum().item()" if value.ndim else ".item()"
        else:
            expression = f"float({expression}.sum())"
    elif not isinstance(value, float):
        return None
    return f'print("{label}:", {expression})'


def printing_gradients(model: str, output: str, value: Any) -> list[str]:
    if not getattr(value, "requires_grad", False):
        return []
    gradients = f"weight.grad for weight in {model}.parameters() if weight.grad is not None"
    return [
        f"{output}.square().mean().backward()" if value.ndim else f"{output}.backward()",
        f"gradients = [{gradients}]",
        'print("gradients:", sum(grad.double().abs().sum().item() for grad in gradients))',
    ]


def printing_a_training(trainer: str, model: str) -> list[str]:
    total = f"sum(weight.double().abs().sum().item() for weight in {model}.parameters())"
    return [
        f'print("loss:", {trainer}.state.log_history[-1]["train_loss"])',
        f'print("weights:", {total})',
    ]
