"""Greedy generation, with the model's settings and its speed."""

import time

from transformers import AutoModelForCausalLM, AutoTokenizer

name = "distilbert/distilgpt2"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
print(model.config)
print(model.generation_config)
start = time.time()
tokens = model.generate(**tokenizer("The ferry leaves", return_tensors="pt"), max_new_tokens=8)
print(tokenizer.decode(tokens[0]))
print(f"{8 / (time.time() - start):.0f} tokens/s")
