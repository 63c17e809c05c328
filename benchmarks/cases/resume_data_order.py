"""Stop a shuffled training run partway through its second epoch, and resume from a checkpoint."""

import tempfile

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, TensorDataset

BATCHES = 4  # per epoch


def train(checkpoint, start, stop):
    torch.manual_seed(0)
    x = torch.randn(8 * BATCHES, 4)
    y = x.sum(dim=1, keepdim=True) + 0.3 * torch.randn(len(x), 1)
    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True)
    )
    model = torch.nn.Linear(4, 1)
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    loader = DataLoader(TensorDataset(x, y), batch_size=8, shuffle=True)
    model, opt, loader = accelerator.prepare(model, opt, loader)
    if start:
        accelerator.load_state(checkpoint)
    step = start
    while step < stop:
        epoch, done = divmod(step, BATCHES)
        loader.set_epoch(epoch)
        for inputs, targets in accelerator.skip_first_batches(loader, done) if done else loader:
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            opt.zero_grad()
            accelerator.backward(loss)
            opt.step()
            step += 1
            print(f"step {step} loss: {loss.item()!r}")
            if step == stop:
                break
    accelerator.save_state(checkpoint)


with tempfile.TemporaryDirectory() as folder:
    train(folder, 0, 6)
    train(folder, 6, 12)
