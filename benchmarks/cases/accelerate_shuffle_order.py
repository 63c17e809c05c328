"""A seeded training loop over a shuffled DataLoader prepared by Accelerate."""

import zlib

import torch
from accelerate import Accelerator


def fill(model, scale=0.2):
    """Set every weight from its name, so the library's own init plays no part."""
    with torch.no_grad():
        for name, p in model.named_parameters():
            g = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            w = torch.randn(p.shape, generator=g) * scale
            p.copy_(w + 1 if p.ndim == 1 and name.endswith("weight") else w)
    return model


torch.manual_seed(0)
x = torch.randn(40, 8, generator=torch.Generator().manual_seed(1))
dataset = torch.utils.data.TensorDataset(x, x.sum(1, keepdim=True))
loader = torch.utils.data.DataLoader(dataset, batch_size=8, shuffle=True)
model = fill(torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
accelerator = Accelerator(cpu=True)
model, opt, loader = accelerator.prepare(model, opt, loader)
for step, (inputs, targets) in enumerate(loader, 1):
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    opt.zero_grad()
    accelerator.backward(loss)
    opt.step()
    print(f"step {step} loss: {loss.item()!r}")
