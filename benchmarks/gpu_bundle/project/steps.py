"""Training steps for lockstep.py to time, of a model that suits the device."""

import sys

import torch
from racing import DEVICE

width, depth, batch = (768, 12, 32) if DEVICE == "cuda" else (128, 4, 4)
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True)
model = torch.nn.TransformerEncoder(layer, depth).to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
inputs = torch.randn(batch, 128, width).to(DEVICE)
for _ in range(int(sys.argv[2])):
    loss = model(inputs)[..., 0].square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())  # It waits for the GPU.
