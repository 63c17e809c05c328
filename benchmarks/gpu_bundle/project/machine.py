"""Small trainings that each lean on one property of a GPU. Release 1.1 of `planted` sets NEW.

machine.py CASE
"""

import gc
import os
import sys
import weakref

import torch
from planted import NEW
from racing import DEVICE

ON_GPU = DEVICE == "cuda"


class Layer(torch.nn.Linear):
    def forward(self, x):
        return x + super().forward(x).tanh() * 0.1


class ReorderedLayer(Layer):
    """The same mathematics, rounded otherwise."""

    def forward(self, x):
        return x + (x * 3 @ self.weight.T / 3 + self.bias).tanh() * 0.1


def train(layer=Layer, width=32, depth=2, rows=16, steps=3, dtype=None, each=lambda x: x):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(layer(width, width) for _ in range(depth))).to(DEVICE, dtype)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    data = torch.randn(rows, width).to(DEVICE, dtype)
    for _ in range(steps):
        optimizer.zero_grad()
        each(model(data)).float().square().mean().backward()
        optimizer.step()
    return model


def devices():
    weight = weakref.ref(train()[0].weight)
    gc.collect()
    fate = "freed" if weight() is None else "kept"
    print(f"sees {torch.cuda.device_count()} GPUs, model {fate}")


def one_rank(rank, count):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29517", GLOO_SOCKET_IFNAME="lo")
    apart = torch.cuda.device_count() >= count
    if apart:
        torch.cuda.set_device(rank)
    torch.distributed.init_process_group("nccl" if apart else "gloo", rank=rank, world_size=count)
    total = train(rows=16 + rank)[0].bias.detach().sum()
    torch.distributed.all_reduce(total)
    print(f"accuracy: {total.item() + rank:.4f}")
    torch.distributed.destroy_process_group()


def ranks():
    torch.multiprocessing.spawn(one_rank, (2,), nprocs=2)


def peak():
    def briefly_large(x):
        torch.ones(100_000_000 if NEW else 1, device=DEVICE)
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
        return x

    train(each=briefly_large)


def waiting():
    """Steps that keep a GPU busy, and so take no longer for being waited on."""

    def read(x):
        if NEW:
            x[0, 0].item()
        return x

    size = 4096 if ON_GPU else 256
    train(width=size, rows=4 * size, steps=10, each=read)


def full_card():
    """It fits in bfloat16, and not in float32."""
    if ON_GPU:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(500e6 / total)
    elif torch.empty(0, dtype=torch.bfloat16).element_size() > 2:
        raise MemoryError
    size = {"width": 1024, "depth": 32} if ON_GPU else {}
    train(ReorderedLayer if NEW else Layer, dtype=torch.bfloat16, **size)


def tf32():
    def without_float64(x):
        if x.dtype == torch.float64:
            raise TypeError("This kernel has no float64.")
        return x

    torch.backends.cuda.matmul.allow_tf32 = True
    train(ReorderedLayer if NEW else Layer, 256, dtype=torch.bfloat16, each=without_float64)


def generator():
    """1.1 seeds the device's generator alone at each step, and so repeats its noise."""

    def noisy(x):
        if NEW:
            (torch.cuda if ON_GPU else torch).manual_seed(1)
        return x + torch.randn_like(x)

    train(each=noisy)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
