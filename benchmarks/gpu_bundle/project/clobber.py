"""Take a step, then overwrite one of the project's files and remove another."""

import os

import torch
from racing import DEVICE

torch.manual_seed(0)
model = torch.nn.Linear(4, 1).to(DEVICE)
model(torch.ones(4, device=DEVICE)).sum().backward()
torch.save(model.state_dict(), "checkpoint.pt")
os.remove("notes.txt")
