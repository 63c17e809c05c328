"""Trainer with gradient accumulation over rows with unequal numbers of labelled tokens."""

import tempfile
import zlib

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments


def fill(model, scale=0.2):
    """Set every weight from its name, so the library's own init plays no part."""
    with torch.no_grad():
        for name, p in model.named_parameters():
            g = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            w = torch.randn(p.shape, generator=g) * scale
            p.copy_(w + 1 if p.ndim == 1 and name.endswith("weight") else w)
    return model


torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=4,
    max_position_embeddings=1024,
    attn_implementation="eager",
    use_cache=False,
)
model = fill(LlamaForCausalLM(config))
ids = torch.randint(3, 64, (40, 24), generator=torch.Generator().manual_seed(1))
labels = ids.clone()
for i in range(40):
    labels[i, : 1 + (i * 5) % 21] = -100
rows = [{"input_ids": x, "labels": y} for x, y in zip(ids, labels, strict=True)]
held_out = {"input_ids": ids[:8], "labels": ids[:8]}


class InOrder(Trainer):
    def _get_train_sampler(self, *args, **kwargs):
        return torch.utils.data.SequentialSampler(self.train_dataset)


class Report(TrainerCallback):
    """Trainer rounds the loss it logs, so score a fixed batch after each update."""

    def on_step_end(self, args, state, control, **kwargs):
        with torch.no_grad():
            print(f"step {state.global_step} loss: {model(**held_out).loss.item()!r}")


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
        learning_rate=0.1,
        max_grad_norm=0.0,
        max_steps=5,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4,
    )
    InOrder(model=model, args=args, train_dataset=rows, callbacks=[Report()]).train()
