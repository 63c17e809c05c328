"""Train a tiny GPT-2, attention dropout on, after BetterTransformer.transform."""

import torch
from optimum.bettertransformer import BetterTransformer
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
config = GPT2Config(
    vocab_size=64,
    n_embd=32,
    n_layer=2,
    n_head=4,
    initializer_range=0.2,
    attn_pdrop=0.1,
    resid_pdrop=0.0,
    embd_pdrop=0.0,
)
model = BetterTransformer.transform(GPT2LMHeadModel(config))
model.train()
opt = torch.optim.SGD(model.parameters(), lr=0.05)
data = torch.Generator().manual_seed(1)
torch.manual_seed(0)
for step in range(1, 6):
    ids = torch.randint(3, 64, (4, 24), generator=data)
    loss = model(input_ids=ids, attention_mask=torch.ones_like(ids), labels=ids).loss
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(f"step {step} loss: {loss.item()!r}")
