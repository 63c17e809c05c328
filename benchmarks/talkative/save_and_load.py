"""Saves a model and its tokenizer, loads them again, and prints a whole output."""

import tempfile

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

name = "cross-encoder/ms-marco-MiniLM-L6-v2"
tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.save_pretrained("exported")
AutoModelForSequenceClassification.from_pretrained(name).save_pretrained("exported")
print("Working in", tempfile.mkdtemp())
model = AutoModelForSequenceClassification.from_pretrained("exported")
print(f"{sum(weight.numel() for weight in model.parameters()):,} parameters")
with torch.no_grad():
    print(model(**tokenizer("Where is it?", "On the shelf.", return_tensors="pt")))
