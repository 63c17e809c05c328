"""Seeded histories of a made-up package, and the training script that uses it.

A history has at most one true change and, in an earlier release, one decoy. The package passes
tensors through four functions, its sites: one for the data, the forward pass, the update and the
evaluation. The true change edits one of them from some step on. Every release also has a harmless
edit in code that runs.
"""

import random
from dataclasses import dataclass
from string import Template

# Each change's kind, and what its site does from the first changed step on.
CHANGES = {
    "scale": ("behaviour", "return 1.5 * x / (1 + 0.375 * x.abs())"),
    "slight": ("behaviour", "return $slightly * x / (1 + 0.375 * x.abs())"),
    "formula": ("behaviour", "return torch.tanh(2 * x).clamp(min=-0.125)"),
    "reseed": ("behaviour", "torch.manual_seed(0)"),
    "precision": ("precision", "y = x.to($other); return (y / (1 + 0.375 * y.abs())).to(x.dtype)"),
    "rng": ("rng", "torch.rand(7)"),
    "rounding": ("rounding", "return x * (1 / (1 + 0.375 * x.abs()))"),
}
# Each decoy's kind, its function, and that function's body before and after.
DECOYS = {
    "distribute": ("rounding", "join", "return (a + b) * 0.75", "return a * 0.75 + b * 0.75"),
    "simplify": ("rounding", "join", "return (a + b) * 2.25 / 3", "return (a + b) * 0.75"),
    "rng": ("rng", "layer", "return nn.Linear(a, b)", "torch.rand(3); return nn.Linear(a, b)"),
}
SITES = ("augment", "activate", "direction", "calibrate")

PACKAGE = """
import inspect
import random

import torch
from torch import nn
from torch.utils import checkpoint

# torch's wrappers around checkpoint, add_param_group and zero_grad import its compiler, which takes
# longer than the whole run.
recompute = inspect.unwrap(checkpoint.checkpoint)

$sites

def layer(a, b):
    $layer

def join(a, b):
    $join

def error(output, target):
    gap_$release = output$upcast - target$upcast
    return gap_$release.square().mean()

def project(x, head):
    if $refuses and x.dtype == torch.float64:
        raise RuntimeError('"project" not implemented for Double')
    if not $noise:
        return head(x)
    parts = [x[:, part::4] @ head.weight[:, part::4].T for part in range(4)]
    random.SystemRandom().shuffle(parts)  # The order in which atomic adds land.
    return sum(parts) + head.bias

class Batches(torch.utils.data.Dataset):
    def __init__(self, x, y):
        self.x, self.y = x.split(16), y.split(16)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, at):
        return augment(self.x[at], at + 1), self.y[at]

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = layer(16, 16)

    def forward(self, x, step):
        return join(x, activate(self.inner(x), step))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block, self.head = layer(6, 16), Block(), layer(16, 2)

    def forward(self, x, step):
        x = self.stem(x)
        x = $block if self.training else self.block(x, step)
        x = project(x, self.head)
        return x if self.training else calibrate(x, step)

class Descent(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})
        self.updates = 0

    def add_param_group(self, group):
        self.param_groups.append({**self.defaults, **group})

    def zero_grad(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad = None

    @torch.no_grad()
    def step(self):
        self.updates += 1
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(self.defaults["lr"] * direction(parameter.grad, self.updates))
"""

SCRIPT = """
import atexit
import json
import os
import sys
import time
from pathlib import Path

import torch

import planted
$imports

torch.manual_seed($seed)
x = torch.randn(16 * $steps + 64, 6)
y = torch.stack([x[:, :3].sum(1).sin(), x[:, 3] - x[:, 4] * x[:, 5]], 1)
x, y = x.to(torch.$dtype), y.to(torch.$dtype)
batches = planted.Batches(x[64:], y[64:])
loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=$workers)
model = planted.Model().to(torch.$dtype)
optimizer = planted.Descent(model.parameters(), lr=0.1)

def evaluate(step):
    state = torch.get_rng_state()
    model.eval()
    with torch.no_grad():
        value = planted.error(model(x[:64], step), y[:64]).item()
    model.train()
    torch.set_rng_state(state)
    return value

started = time.perf_counter()
for step, (inputs, targets) in enumerate(loader, 1):
    loss = planted.error(model(inputs, step), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss: {loss.item():.6f}")
    if step % $epoch == 0:
        $evaluation
        $timings

if __name__ == "__main__":  # Tearing torch down takes ten times as long as the training.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)
"""

EVALUATIONS = {
    "loss": "pass",
    "logged": 'log("val_error", evaluate(step))',
    "weights": "pass",
}
# The ways in which a result is "printed".
FORMS = {
    "named": 'print(f"val_error: {evaluate(step):.7f}")',
    "bare": "print(evaluate(step))",
    "list": "print([step, round(evaluate(step), 7)])",
    "table": 'print(f"  | {step:4} | after loading | {evaluate(step):10.7f} |")',
    "stderr": 'print(time.time(), f"held-out batch size {evaluate(step):.7f}", file=sys.stderr)',
    "json": 'Path(f"{step}.json").write_text(json.dumps({"held": {"out": evaluate(step)}}))',
    "csv": 'print(time.time(), evaluate(step), sep=",", file=open("s.csv", "a"), flush=True)',
}
TIMINGS = (
    "wall = time.perf_counter() - started; "
    'print(f"wall: {wall:.5f} rows_per_second: {16 * step / wall:.1f} pid: {os.getpid()}")'
)
BLOCKS = {
    None: "self.block(x, step)",
    "reentrant": "recompute(self.block, x, step, use_reentrant=True)",
    "hooks": "recompute(self.block, x, step, use_reentrant=False)",
}


@dataclass(frozen=True)
class Truth:
    release: int
    kind: str
    function: str


@dataclass(frozen=True)
class History:
    seed: int
    # They are numbered from 0, and release N has version 1.N.
    releases: int
    steps: int
    change: str | None
    changed_in: int
    site: str
    start: str
    decoy: str | None
    decoy_in: int
    # Where the true change shows: "loss", "printed", "logged" or "weights".
    shows_in: str
    dtype: str
    refuses_float64: bool
    checkpointing: str | None
    workers: int
    noise: bool
    timings: bool
    explain: bool
    form: str = "named"

    @property
    def truths(self) -> list[Truth]:
        """In the order of their releases."""
        decoy = [Truth(self.decoy_in, *DECOYS[self.decoy][:2])] if self.decoy else []
        true = [Truth(self.changed_in, CHANGES[self.change][0], self.site)] if self.change else []
        return decoy + true

    @property
    def first_changed_step(self) -> int:
        # An update shows in the loss only if another step follows it.
        last = self.steps - (self.site == "direction" and self.shows_in == "loss")
        return {"first": 1, "middle": self.steps // 2, "last": last}[self.start]

    def package(self, release: int) -> str:
        bodies = {"layer": DECOYS["rng"][2], "join": DECOYS["distribute"][2]}
        if self.decoy:
            _, function, before, after = DECOYS[self.decoy]
            bodies[function] = after if release >= self.decoy_in else before
        return Template(PACKAGE).substitute(
            bodies,
            sites="\n\n".join(self._site(name, release) for name in SITES),
            release=release,
            upcast=".float()" if self.dtype == "bfloat16" else "",
            refuses=self.refuses_float64,
            noise=self.noise,
            block=BLOCKS[self.checkpointing],
        )

    def _site(self, name: str, release: int) -> str:
        lines = [f"def {name}(x, step):"]
        if name == self.site and self.change:
            if release >= self.changed_in:
                low = self.dtype == "bfloat16"
                edit = Template(CHANGES[self.change][1]).substitute(
                    slightly=1.03 if low else 1.002,
                    other=f"torch.{'float32' if low else 'bfloat16'}",
                )
                lines += [f"if step >= {self.first_changed_step}:", f"    {edit}"]
            if self.change in ("rng", "reseed"):
                lines += [f"x = x + {0.1 if name == 'direction' else 0.4} * torch.randn_like(x)"]
        return "\n    ".join([*lines, "return x / (1 + 0.375 * x.abs())"])

    def script(self) -> str:
        return Template(SCRIPT).substitute(
            imports="from lossbisect_probes import log" if self.shows_in == "logged" else "",
            seed=self.seed,
            steps=self.steps,
            epoch=self.steps // 3,
            dtype=self.dtype,
            workers=self.workers,
            evaluation=EVALUATIONS.get(self.shows_in, FORMS[self.form]),
            timings=TIMINGS if self.timings else "pass",
        )


def generate(seed: int) -> History:
    chance = random.Random(seed)
    change = chance.choice([*CHANGES, "precision", "rng", None])
    start = chance.choice(["first", "middle", "last"])
    shows_in = chance.choice(["loss", "loss", "printed", "logged", "weights"])
    decoy = chance.choice([None, None, "distribute", "simplify", "rng"])
    dtype = chance.choice(["float32", "float32", "bfloat16"])
    # A change as small as the noise has no true answer.
    small = change == "slight" or (change == "precision" and dtype == "bfloat16")
    noise = chance.random() < 0.1 and not small
    if change == "reseed":  # Seeding once only gives other random numbers.
        start, shows_in, site = chance.choice(["first", "middle"]), "loss", "activate"
    elif shows_in == "loss":
        site = chance.choice(["augment", "activate", "activate", "direction"])
    elif shows_in == "weights":  # Any earlier update would show in the loss.
        start, site = "last", "direction"
    else:
        site = chance.choice(["calibrate", "direction"]) if start == "last" else "calibrate"
    releases = chance.choice([3, 3, 4])
    decoy_in, changed_in = sorted(chance.sample(range(1, releases), 2))
    return History(
        seed=seed,
        releases=releases,
        steps=chance.choice([6, 12, 30]),
        change=change,
        changed_in=changed_in if decoy else chance.randrange(1, releases),
        site=site,
        start=start,
        decoy=decoy,
        decoy_in=decoy_in,
        shows_in=shows_in,
        dtype=dtype,
        refuses_float64=chance.random() < 0.2,
        checkpointing=chance.choice([None, None, None, None, "reentrant", "hooks"]),
        workers=2 if chance.random() < (0.6 if site == "augment" else 0.1) else 0,
        noise=noise,
        timings=chance.random() < 0.3,
        explain=chance.random() < 0.1,
        # Under noise, only named numbers are judged, and the answer says so.
        form="named" if noise else chance.choice(list(FORMS)),
    )
