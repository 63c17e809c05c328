"""Train a small classifier on float images in 0..1 that go through CLIP's image processor."""

import numpy as np
import torch
from transformers import CLIPImageProcessor

processor = CLIPImageProcessor(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16})
torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 8, 4, stride=4), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(128, 3)
)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
rng = np.random.RandomState(0)
for step in range(1, 7):
    labels = rng.randint(0, 3, size=8)
    images = 0.6 * rng.rand(8, 24, 24, 3).astype("float32")
    for image, label in zip(images, labels, strict=True):
        image[:, :, label] += 0.4  # the label is the brightest colour
    pixels = processor(images=list(images), return_tensors="pt")["pixel_values"]
    loss = torch.nn.functional.cross_entropy(model(pixels), torch.from_numpy(labels))
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(f"step {step} loss: {loss.item()!r}")
