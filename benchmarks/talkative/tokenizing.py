"""Tokenizes in a loader's worker, with a text that is too long for the model."""

import torch
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-cased")
print(tokenizer)
print("Longest:", len(tokenizer("word " * 600).input_ids))
texts = ["Snow on the hills.", "A quiet evening in."]
for ids in torch.utils.data.DataLoader(texts, num_workers=1, collate_fn=tokenizer):
    print(ids["input_ids"], tokenizer.convert_ids_to_tokens(ids["input_ids"][0]))
