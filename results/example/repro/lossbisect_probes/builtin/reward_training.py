"""The reward-model probe's training loop."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import torch

from lossbisect_probes.builtin.attention import watch_attention
from lossbisect_probes.builtin.exits import BadInput, CannotRun
from lossbisect_probes.builtin.kernels import avoid_cudnn_attention, make_attention_repeat
from lossbisect_probes.builtin.loading import Loaded, load, precision, widen
from lossbisect_probes.builtin.pairs import Pair
from lossbisect_probes.builtin.switches import Switches
from lossbisect_probes.builtin.wrapping import deepspeed_engine, wrap

# Given a micro-batch's forward pass: runs it, goes backward, and steps the optimizer when due.
_Stepper = Callable[[Callable[[], "torch.Tensor"]], "torch.Tensor"]


class Schedule(NamedTuple):
    steps: int
    batch_size: int
    grad_accum: int
    seq_len: int
    lr: float
    gradient_checkpointing: bool


class RewardModel(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, backbone: Any, width: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = torch.nn.Linear(width, 1)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        output = self.backbone(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        last = output.hidden_states[-1][torch.arange(len(ids), device=ids.device), mask.sum(1) - 1]
        return widen(self.head(last)[:, 0])


def train(switches: Switches, schedule: Schedule, pairs: list[Pair]) -> Iterator[float]:
    """Each optimizer step's loss."""
    loaded = load(switches, "AutoModel", backward=True)
    if switches.sdpa_kernel == "default":
        avoid_cudnn_attention()
    if schedule.gradient_checkpointing:
        if not loaded.model.supports_gradient_checkpointing:
            raise CannotRun(f"{type(loaded.model).__name__} has no gradient checkpointing.")
        loaded.model.gradient_checkpointing_enable()
    # Made after loading, and without seeding again, as users' scripts do.
    model = RewardModel(loaded.model, loaded.model.config.hidden_size)
    model.head.to(loaded.device, loaded.model.dtype)
    model.backbone = wrap(loaded.model, switches, loaded.device, backward=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=schedule.lr)
    prepare = _with_deepspeed if switches.wrap == "deepspeed" else _with_accelerate
    model, stepper = prepare(model, optimizer, switches, loaded.device, schedule.grad_accum)

    def forward(ids: torch.Tensor, mask: torch.Tensor, check: bool) -> torch.Tensor:
        with precision(switches, loaded.device):
            if check and (switches.attention, switches.sdpa_kernel) != ("default", "default"):
                rewards, _ = watch_attention(lambda: model(ids, mask), switches)
            else:
                rewards = model(ids, mask)
        chosen, rejected = rewards.chunk(2)
        loss = -torch.nn.functional.logsigmoid(chosen - rejected).mean()
        make_attention_repeat(loss)
        return loss

    batches = _batches(pairs, loaded, schedule)
    for step in range(schedule.steps):
        losses = [
            stepper(functools.partial(forward, *next(batches), check=step == micro == 0))
            for micro in range(schedule.grad_accum)
        ]
        yield sum((loss.detach() / schedule.grad_accum).item() for loss in losses)


def _batches(
    pairs: list[Pair], loaded: Loaded, schedule: Schedule
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Ids and masks, in the file's order: the chosen texts and then the rejected, right-padded."""
    endless, longest = itertools.cycle(pairs), min(schedule.seq_len, loaded.longest_input)
    while True:
        batch = list(itertools.islice(endless, schedule.batch_size))
        texts = [pair.chosen for pair in batch] + [pair.rejected for pair in batch]
        # The two texts of a pair start alike, so it is the start that can be spared.
        rows = [loaded.encode(text)[-longest:] for text in texts]
        if not all(rows):
            raise BadInput(f"--data: {texts[rows.index([])][:40]!r} makes no tokens.")
        width = max(map(len, rows))
        ids = [row + [0] * (width - len(row)) for row in rows]
        mask = [[1] * len(row) + [0] * (width - len(row)) for row in rows]
        yield torch.tensor(ids, device=loaded.device), torch.tensor(mask, device=loaded.device)


def _with_accelerate(
    model: Any, optimizer: Any, switches: Switches, device: torch.device, grad_accum: int
) -> tuple[Any, _Stepper]:
    try:
        from accelerate import Accelerator
    except ModuleNotFoundError as error:
        raise CannotRun(f"{error.name} is missing; add it with --with.") from error

    accelerator = Accelerator(
        cpu=device.type == "cpu", mixed_precision="no", gradient_accumulation_steps=grad_accum
    )
    model, optimizer = accelerator.prepare(model, optimizer)

    def stepper(forward: Callable[[], torch.Tensor]) -> torch.Tensor:
        with accelerator.accumulate(model):
            loss = forward()
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        return loss

    return model, stepper


def _with_deepspeed(
    model: Any, optimizer: Any, switches: Switches, device: torch.device, grad_accum: int
) -> tuple[Any, _Stepper]:
    engine = deepspeed_engine(model, optimizer, switches, device, grad_accum)

    def stepper(forward: Callable[[], torch.Tensor]) -> torch.Tensor:
        loss = forward()
        engine.backward(loss)
        engine.step()
        return loss

    return engine, stepper
