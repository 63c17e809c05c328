"""Trainer whose epoch ends on an incomplete gradient-accumulation window."""

import tempfile
import zlib

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments


def fill(model, scale=0.2):
    """Set every weight from its name, so the library's own init plays no part."""
    with torch.no_grad():
        for name, p in model.named_parameters():
            g = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            w = torch.randn(p.shape, generator=g) * scale
            p.copy_(w + 1 if p.ndim == 1 and name.endswith("weight") else w)
    return model


torch.manual_seed(0)


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 1)

    def forward(self, x, labels):
        return {"loss": torch.nn.functional.mse_loss(self.linear(x).squeeze(-1), labels)}


model = fill(Regressor())
x = torch.randn(20, 8, generator=torch.Generator().manual_seed(1))
rows = [{"x": row, "labels": row.sum()} for row in x]
held_out = {"x": x, "labels": x.sum(1)}


class InOrder(Trainer):
    def _get_train_sampler(self, *args, **kwargs):
        return torch.utils.data.SequentialSampler(self.train_dataset)


class Report(TrainerCallback):
    """Trainer rounds the loss it logs, so score a fixed batch after each update."""

    def on_step_end(self, args, state, control, **kwargs):
        with torch.no_grad():
            print(f"step {state.global_step} loss: {model(**held_out)['loss'].item()!r}")


with tempfile.TemporaryDirectory() as out:
    args = TrainingArguments(
        output_dir=out,
        use_cpu=True,
        seed=0,
        report_to=[],
        save_strategy="no",
        logging_steps=1,
        disable_tqdm=True,
        lr_scheduler_type="constant",
        optim="sgd",
        learning_rate=0.05,
        max_grad_norm=0.0,
        max_steps=5,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
    )
    InOrder(model=model, args=args, train_dataset=rows, callbacks=[Report()]).train()
