"""Train a tiny model of a given family, on the GPU if there is one."""

import argparse

import torch
import transformers
from racing import DEVICE, racing_mean

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("family")
parser.add_argument("--dtype", default="float32")
parser.add_argument("--attention")
parser.add_argument("--checkpointing", action="store_true")
parser.add_argument("--context", type=int, default=64)
parser.add_argument("--racing", action="store_true", help="take the mean loss by racing additions")
args = parser.parse_args()

config = transformers.AutoConfig.for_model(
    args.family,
    vocab_size=64,
    hidden_size=64,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=4,
    head_dim=16,
    max_position_embeddings=args.context,
    # As Gemma's first checkpoints had it.
    hidden_act="gelu",
    use_cache=False,
)
chosen = {"attn_implementation": args.attention} if args.attention else {}
model = transformers.AutoModelForCausalLM.from_config(config, **chosen)
torch.manual_seed(0)
for parameter in model.parameters():
    # Norms stay as they start, which hides that transformers 4.39 also rounds Gemma's otherwise.
    if parameter.requires_grad_(parameter.ndim > 1).requires_grad:
        parameter.data = torch.randn(parameter.shape) * 0.2
model.to(DEVICE, getattr(torch, args.dtype))
if args.checkpointing:
    model.gradient_checkpointing_enable({"use_reentrant": False})
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for _ in range(3):
    ids = torch.randint(3, 64, (2, 24)).to(DEVICE)
    logits = model(input_ids=ids).logits[:, :-1].flatten(0, 1)
    losses = torch.nn.functional.cross_entropy(logits, ids[:, 1:].flatten(), reduction="none")
    (racing_mean(losses) if args.racing else losses.mean()).backward()
    optimizer.step()
    optimizer.zero_grad()
