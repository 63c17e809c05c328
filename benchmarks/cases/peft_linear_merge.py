"""Blend two LoRA adapters with combination_type="linear" and score the result."""

import zlib

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM


def fill(model, scale=0.2):
    """Set every weight from its name, so the library's own init plays no part."""
    with torch.no_grad():
        for name, p in model.named_parameters():
            name = name.replace(".base_layer", "")  # newer peft wraps the original layer
            g = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            w = torch.randn(p.shape, generator=g) * scale
            p.copy_(w + 1 if p.ndim == 1 and name.endswith("weight") else w)
    return model


torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=4,
    max_position_embeddings=1024,
    use_cache=False,
)


def lora():
    return LoraConfig(r=4, lora_alpha=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")


model = get_peft_model(LlamaForCausalLM(config), lora(), adapter_name="first")
model.add_adapter("second", lora())
fill(model)
model.add_weighted_adapter(["first", "second"], [0.7, 0.3], "blend", combination_type="linear")
model.set_adapter("blend")
model.eval()
data = torch.Generator().manual_seed(1)
for step in range(1, 6):
    with torch.no_grad():
        ids = torch.randint(3, 64, (4, 24), generator=data)
        loss = model(input_ids=ids, labels=ids).loss
    print(f"step {step} loss: {loss.item()!r}")
