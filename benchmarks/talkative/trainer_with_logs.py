"""Trains with Trainer at the level INFO, evaluates, and saves as the example scripts do."""

import logging

import torch
import transformers
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer

logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s %(message)s", level=logging.INFO)
transformers.logging.set_verbosity_info()
name = "cross-encoder/ms-marco-MiniLM-L6-v2"
tokenizer = AutoTokenizer.from_pretrained(name)
still = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
model = AutoModelForSequenceClassification.from_pretrained(name, **still)
texts = ["the tide is out", "the bread is warm", "the train is late", "the sky is clear"]
rows = [{**tokenizer(text), "labels": float(n % 2)} for n, text in enumerate(texts)]
args = transformers.TrainingArguments(
    "out", max_steps=3, logging_steps=1, per_device_train_batch_size=2, report_to=[], use_cpu=True
)
logging.info(f"Training with {args} on torch {torch.__version__}")
trainer = Trainer(model=model, args=args, train_dataset=rows, eval_dataset=rows)
metrics = trainer.train().metrics
trainer.log_metrics("train", metrics)
trainer.save_metrics("train", metrics)
print(trainer.evaluate())
