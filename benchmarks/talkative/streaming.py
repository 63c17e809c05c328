"""Generation that the library prints as it goes."""

import datetime

from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

name = "distilbert/distilgpt2"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
print(f"[{datetime.datetime.now():%H:%M}] Prompt: On the first day")
prompt = tokenizer("On the first day", return_tensors="pt")
model.generate(**prompt, max_new_tokens=8, streamer=TextStreamer(tokenizer))
