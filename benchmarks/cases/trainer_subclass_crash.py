"""A Trainer with a loss of its own."""

import torch
from transformers import Trainer, TrainingArguments


class Regression(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False):
        return (model(inputs["input"]) - inputs["labels"]).pow(2).mean()


torch.manual_seed(0)
rows = [{"input": x, "labels": x[:1] * 2} for x in torch.randn(16, 4)]
arguments = TrainingArguments(
    "out",
    max_steps=3,
    remove_unused_columns=False,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
Regression(torch.nn.Linear(4, 1), arguments, train_dataset=rows).train()
