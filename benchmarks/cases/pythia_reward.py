"""Train a scalar reward head on Pythia's hidden_states[-1], as a user's own script would."""

import argparse

import torch
from transformers import AutoModel

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--autocast", action="store_true", help="run the forward pass in bfloat16")
parser.add_argument("--reseed", action="store_true", help="seed again just before making the head")
args = parser.parse_args()

torch.manual_seed(0)
backbone = AutoModel.from_pretrained("EleutherAI/pythia-14m", torch_dtype=torch.float32).train()
if args.reseed:
    torch.manual_seed(0)
head = torch.nn.Linear(backbone.config.hidden_size, 1)
opt = torch.optim.AdamW([*backbone.parameters(), *head.parameters()], lr=1e-5)
data = torch.Generator().manual_seed(1)
for update in range(1, args.steps + 1):
    ids = torch.randint(2, 5000, (4, 32), generator=data)
    with torch.autocast("cpu", dtype=torch.bfloat16, enabled=args.autocast):
        hidden = backbone(input_ids=ids, output_hidden_states=True).hidden_states[-1]
        reward = head(hidden)[:, -1, 0].float()
    loss = -torch.nn.functional.logsigmoid(reward[:2] - reward[2:]).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(f"update: {update}, loss: {loss.item()!r}")
