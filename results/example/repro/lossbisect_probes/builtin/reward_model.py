"""Train a scalar reward head and its backbone on preference pairs."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from lossbisect_probes.builtin.exits import BadInput, run
from lossbisect_probes.builtin.pairs import SHIPPED_PAIRS, read_pairs
from lossbisect_probes.builtin.switches import Parser, on_or_off, read_switches, whole_number


def parse_arguments() -> argparse.Namespace:
    parser = Parser(__doc__, mode="train")
    add = parser.add_argument
    add("--steps", type=whole_number(1), default=10, help="optimizer steps")
    add("--batch-size", type=whole_number(1), default=2, help="pairs in a micro-batch")
    add("--grad-accum", type=whole_number(1), default=1, help="micro-batches in a step")
    add("--seq-len", type=whole_number(1), default=256, help="keep this many last tokens of a text")
    add("--lr", type=float, default=1e-5)
    add("--gradient-checkpointing", type=on_or_off, nargs="?", const=True, default=False)
    add("--data", type=Path, default=SHIPPED_PAIRS, help="JSONL or CSV of chosen and rejected text")
    arguments = parser.parse_args()
    if not 0 <= arguments.lr < math.inf:
        raise BadInput(f"argument --lr: {arguments.lr} is not a finite number from 0 up")
    if arguments.gradient_checkpointing and arguments.mode == "eval":
        raise BadInput("--gradient-checkpointing has no effect with --mode eval; drop one.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    switches = read_switches(arguments)
    pairs = read_pairs(arguments.data)

    from lossbisect_probes.builtin.reward_training import Schedule, train

    schedule = Schedule(*(getattr(arguments, name) for name in Schedule._fields))
    for step, loss in enumerate(train(switches, schedule, pairs), 1):
        print(f"step {step} loss: {loss!r}", flush=True)


if __name__ == "__main__":
    run(main)
