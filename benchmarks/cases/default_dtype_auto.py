"""Save a bf16 checkpoint, load it without naming a dtype, and fine-tune it."""

import tempfile
import zlib

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM


def fill(model, scale=0.2):
    """Set every weight from its name, so the library's own init plays no part."""
    with torch.no_grad():
        for name, p in model.named_parameters():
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
with tempfile.TemporaryDirectory() as folder:
    fill(LlamaForCausalLM(config)).to(torch.bfloat16).save_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").train()
opt = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.05)
data = torch.Generator().manual_seed(1)
for step in range(1, 6):
    ids = torch.randint(3, 64, (4, 24), generator=data)
    loss = model(input_ids=ids, labels=ids).loss
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(f"step {step} loss: {loss.item()!r}")
