"""Train a small five-way classifier and report macro F1 on a validation set that lacks a class."""

import torch
from torchmetrics.classification import MulticlassF1Score

torch.manual_seed(0)
centres = torch.randn(5, 8)


def sample(count, classes):
    labels = torch.randint(0, classes, (count,))
    return centres[labels] + 0.8 * torch.randn(count, 8), labels


train_x, train_y = sample(96, 4)  # nobody has collected examples of the fifth class yet
val_x, val_y = sample(64, 4)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 5))
opt = torch.optim.SGD(model.parameters(), lr=0.2)
f1 = MulticlassF1Score(num_classes=5, average="macro")
step = 0
for _epoch in range(3):
    for x, y in zip(train_x.split(16), train_y.split(16), strict=True):
        loss = torch.nn.functional.cross_entropy(model(x), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        step += 1
        print(f"step {step} loss: {loss.item()!r}")
    with torch.no_grad():
        f1.update(model(val_x).argmax(dim=1), val_y)
    print(f"val_f1: {f1.compute().item()!r}")
    f1.reset()
