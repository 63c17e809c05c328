"""A GPT-NeoX checkpoint that needs no hub, and is the same whichever release reads it."""

from __future__ import annotations

import importlib.util
import json
from pathlib import Path
from typing import Any

import numpy
import torch

_WIDTH, _LAYERS, _VOCABULARY = 64, 2, 256
_CONFIG = {
    "architectures": ["GPTNeoXForCausalLM"],
    "model_type": "gpt_neox",
    "vocab_size": _VOCABULARY,
    "hidden_size": _WIDTH,
    "intermediate_size": 4 * _WIDTH,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "rotary_pct": 0.25,
    "rotary_emb_base": 10000,
    "hidden_act": "gelu",
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def write_tiny(folder: Path) -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers

    (folder / "config.json").write_text(json.dumps(_CONFIG))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    if importlib.util.find_spec("safetensors"):
        # Not through torch, whose tensors the recorder may be widening.
        from safetensors.numpy import save_file

        save_file(_weights(), str(folder / "model.safetensors"), metadata={"format": "pt"})
    else:  # transformers 4.29 doesn't bring safetensors.
        weights = {name: torch.from_numpy(values) for name, values in _weights().items()}
        torch.save(weights, folder / "pytorch_model.bin")


def _weights() -> dict[str, Any]:
    # numpy promises never to change this generator's stream.
    generator = numpy.random.RandomState(0)

    def draw(*shape: int, around: float = 0.0) -> Any:
        values = around + generator.uniform(-0.15, 0.15, shape)
        return values.astype(numpy.float32)

    weights = {
        "gpt_neox.embed_in.weight": draw(_VOCABULARY, _WIDTH),
        "embed_out.weight": draw(_VOCABULARY, _WIDTH),
    }
    shapes: dict[str, tuple[int, ...]] = {"final_layer_norm": (_WIDTH,)}
    for layer in range(_LAYERS):
        shapes[f"layers.{layer}.input_layernorm"] = (_WIDTH,)
        shapes[f"layers.{layer}.post_attention_layernorm"] = (_WIDTH,)
        shapes[f"layers.{layer}.attention.query_key_value"] = (3 * _WIDTH, _WIDTH)
        shapes[f"layers.{layer}.attention.dense"] = (_WIDTH, _WIDTH)
        shapes[f"layers.{layer}.mlp.dense_h_to_4h"] = (4 * _WIDTH, _WIDTH)
        shapes[f"layers.{layer}.mlp.dense_4h_to_h"] = (_WIDTH, 4 * _WIDTH)
    for module, shape in shapes.items():
        weights[f"gpt_neox.{module}.weight"] = draw(*shape, around=float("norm" in module))
        weights[f"gpt_neox.{module}.bias"] = draw(shape[0])
    return weights
