"""Fit a linear model on a seeded mix of two streamed datasets, read by two loader workers."""

import torch
from datasets import Dataset, interleave_datasets
from torch.utils.data import DataLoader


def stream(seed, offset):
    g = torch.Generator().manual_seed(seed)
    x = torch.randn(128, 4, generator=g)
    y = x @ torch.tensor([1.0, -2.0, 0.5, 0.0]) + offset
    return Dataset.from_dict({"x": x.tolist(), "y": y.tolist()}).to_iterable_dataset(num_shards=4)


def collate(rows):
    return torch.tensor([r["x"] for r in rows]), torch.tensor([r["y"] for r in rows])


def main():
    torch.manual_seed(0)
    mix = interleave_datasets([stream(1, 1.0), stream(2, -1.0)], probabilities=[0.7, 0.3], seed=7)
    loader = DataLoader(mix, batch_size=8, num_workers=2, collate_fn=collate)
    model = torch.nn.Linear(4, 1)
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    for step, (x, y) in zip(range(1, 9), loader, strict=False):
        loss = torch.nn.functional.mse_loss(model(x).squeeze(1), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        print(f"step {step} loss: {loss.item()!r}")


if __name__ == "__main__":
    main()
