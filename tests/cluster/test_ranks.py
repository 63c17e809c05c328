"""Probes of several processes, on real torch with gloo over the loopback address."""

import csv
import socket
import sys

import pytest

pytestmark = pytest.mark.real

LOOPBACK = ("--env", f"GLOO_SOCKET_IFNAME={'lo0' if sys.platform == 'darwin' else 'lo'}")
SHUFFLED = """
import torch
from accelerate import Accelerator

torch.manual_seed(3)
points = torch.randn(48, 4)
loader = torch.utils.data.DataLoader(points, batch_size=6, shuffle=True)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
accelerator = Accelerator(cpu=True)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for batch in loader:
    optimizer.zero_grad()
    accelerator.backward((model(batch) - batch.flip(1)).square().mean())
    optimizer.step()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.slow
def test_a_two_process_accelerate_launch_is_bisected_rank_by_rank(cli, project):
    (project / "train.py").write_text(SHUFFLED)
    # With --cpu, accelerate starts one process whatever --num_processes says.
    launch = "accelerate launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1"
    done = cli(
        *("run", "--package", "accelerate", "--good", "0.24.0", "--bad", "0.25.0"),
        *("--with", "torch==2.1.2", "--with", "numpy==1.26.4", *LOOPBACK),
        *("--cmd", f"{launch} --main_process_port {free_port()} train.py"),
        *("--device", "cpu", "--threads", "1", "--jobs", "1", "--no-explain"),
    )
    assert (done.code, done.boundaries) == (0, [("0.24.1", "0.25.0")]), done.stderr
    with (done.out / "divergence.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "loss"]
    first = {row["rank"]: row["good"] for row in rows if row["step"] == "1"}
    assert first.keys() == {"0", "1"}
    assert first["0"] != first["1"]
