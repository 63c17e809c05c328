"""An evaluation that logs to a file and to the console, the library's records among its own."""

import logging

import torch
import transformers

handlers = [logging.StreamHandler(), logging.FileHandler("evaluation.log")]
logging.basicConfig(format="%(asctime)s | %(message)s", level=logging.INFO, handlers=handlers)
transformers.logging.enable_propagation()
transformers.logging.set_verbosity_info()
name = "distilbert/distilgpt2"
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name)
logging.info("Tokenizer: %s", tokenizer)
ids = tokenizer("Rain fell on the harbour all night.", return_tensors="pt").input_ids
with torch.no_grad():
    logging.info("perplexity %.3f", model(ids, labels=ids).loss.exp())
