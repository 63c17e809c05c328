"""flan-t5 with a few extra tokens answers nonsense."""

import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

torch.manual_seed(0)
name = "google/flan-t5-small"
tok = AutoTokenizer.from_pretrained(name)
model = T5ForConditionalGeneration.from_pretrained(name).eval()
tok.add_tokens([f"<pose_{i}>" for i in range(8)])
model.resize_token_embeddings(len(tok))

batch = tok("translate English to German: The house is small.", return_tensors="pt")
labels = tok("Das Haus ist klein.", return_tensors="pt").input_ids
with torch.no_grad():
    print("loss:", model(**batch, labels=labels).loss.item())
    print(tok.decode(model.generate(**batch, max_new_tokens=8)[0], skip_special_tokens=True))
